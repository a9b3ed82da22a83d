// One register of floats, as wide as the instructions that this build may use, and the activations on it.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <utility>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#if defined(__AVX512F__)
constexpr long kLanes = 16, kRegisters = 32;
#elif defined(__AVX2__)
constexpr long kLanes = 8, kRegisters = 16;
#elif defined(__aarch64__)
constexpr long kLanes = 4, kRegisters = 32;
#else
constexpr long kLanes = 4, kRegisters = 16;
#endif

typedef float Vec __attribute__((vector_size(4 * kLanes), aligned(4)));
typedef uint32_t Bits __attribute__((vector_size(4 * kLanes)));

#define UNROLLED _Pragma("GCC unroll 16")

inline Vec& at(const float* address) { return *(Vec*)address; }

inline Vec all(float x) { return x - Vec{}; }

// One half of `a` and the same half of `b`, with their lanes in turn.
template <long kHalf, long... kLane>
inline Vec interleaved(Vec a, Vec b, std::integer_sequence<long, kLane...>) {
  return Vec{(kLane % 2 ? b : a)[kHalf * kLanes / 2 + kLane / 2]...};
}

// Each round moves one bit of an element's row number into its lane number, and one bit the other way.
inline void transpose(Vec (&square)[kLanes]) {
  constexpr auto lanes = std::make_integer_sequence<long, kLanes>();
  UNROLLED for (long round = 1; round < kLanes; round *= 2) {
    Vec next[kLanes];
    UNROLLED for (long i = 0; i < kLanes / 2; i++) {
      next[2 * i] = interleaved<0>(square[i], square[i + kLanes / 2], lanes);
      next[2 * i + 1] = interleaved<1>(square[i], square[i + kLanes / 2], lanes);
    }
    UNROLLED for (long i = 0; i < kLanes; i++) square[i] = next[i];
  }
}

// e^kLimit is near the largest float, and e^kOverflow is infinite.
constexpr float kLimit = 87, kOverflow = 89;

// e^x - 1, good to a few units in the last place, near zero too. A NaN stays one. Above kLimit, x counts as `beyond`.
inline Vec expm1(Vec x, float beyond) {
  constexpr float kRound = 0x1.8p23f;  // Adding it leaves a whole number in the low bits.
  x = x > kLimit ? all(beyond) : x;
  x = x < -kLimit ? all(-kLimit) : x;
  // x = n log 2 + r, with log 2 in two parts so that the first product is exact.
  Vec shifted = x * 1.44269504f + kRound;
  Vec n = shifted - kRound;
  Vec r = x - n * 0.693359375f + n * 2.12194440e-4f;
  Vec series = all(1.f / 5040);
  for (float term : {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 1.f / 2}) series = series * r + term;
  Vec power = (Vec)(((Bits)shifted + 127) << 23);
  return power * (series * r * r + r) + (power - 1);
}

// A closed gate is exactly 0, as torch's is. Its product with an infinity is then a NaN in both.
inline Vec sigmoid(Vec x) { return 1 / (2 + expm1(-x, kOverflow)); }

inline Vec tanh(Vec x) {
  Vec grown = expm1(x + x, kLimit);
  return grown / (grown + 2);
}

// While one lives, its thread takes denormal numbers for zero. A gradient fades into them on its way back through
// a long sequence, and Intel processors crawl there.
struct FlushDenormals {
#if defined(__x86_64__)
  const unsigned before = _mm_getcsr();
  FlushDenormals() { _mm_setcsr(before | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON); }
  ~FlushDenormals() { _mm_setcsr(before); }
#endif
};
