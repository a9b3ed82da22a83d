// Each unit's greatest value over a sequence's tokens.
#pragma once

#include <algorithm>

#include "vector.h"

// `_Maxima` in library.py mirrors this. Every tensor is contiguous, and `width` is a multiple of kLanes.
struct Maxima {
  long rows, total_length, width;
  const long* lengths;  // (rows)
  float* values;        // (rows, total_length, width)
  float* maxima;        // (rows, width)
  float *d_maxima, *d_values;
};

// As in torch, a NaN is the greatest.
inline void find_maxima(const Maxima& m, long row) {
  float* const maxima = m.maxima + row * m.width;
  std::fill_n(maxima, m.width, -__builtin_inff());
  for (long time = 0; time < m.lengths[row]; time++)
    for (long unit = 0; unit < m.width; unit += kLanes) {
      const Vec value = at(m.values + (row * m.total_length + time) * m.width + unit), before = at(maxima + unit);
      at(maxima + unit) = (value > before) | (value != value) ? value : before;
    }
}

// As in torch, the tokens that tie for a maximum share its gradient evenly. `shares` is room for a row.
inline void spread_gradient(const Maxima& m, long row, float* shares) {
  auto each_vector = [&](auto work) {
    for (long time = 0; time < m.lengths[row]; time++)
      for (long unit = 0; unit < m.width; unit += kLanes) {
        const long place = (row * m.total_length + time) * m.width + unit;
        work(place, unit, at(m.values + place) == at(m.maxima + row * m.width + unit) ? all(1) : Vec{});
      }
  };
  std::fill_n(shares, m.width, 0.f);
  each_vector([&](long, long unit, Vec is_maximum) { at(shares + unit) += is_maximum; });
  for (long unit = 0; unit < m.width; unit += kLanes)
    at(shares + unit) = at(m.d_maxima + row * m.width + unit) / at(shares + unit);
  each_vector([&](long place, long unit, Vec is_maximum) { at(m.d_values + place) = at(shares + unit) * is_maximum; });
  float* const d_row = m.d_values + row * m.total_length * m.width;
  std::fill(d_row + m.lengths[row] * m.width, d_row + m.total_length * m.width, 0.f);
}
