// Matrix products whose right side is packed once and used often, and whose left side may have a single row.
// Each element is summed in one fixed order, so a row's result does not depend on the other rows.
#pragma once

#include <algorithm>
#include <memory>

#include "vector.h"

struct Matrix {
  float* data = nullptr;
  long row_stride = 0, column_stride = 1;

  float* operator[](long row) const { return data + row * row_stride; }
  Matrix from(long row, long column = 0) const {
    return {data ? (*this)[row] + column * column_stride : nullptr, row_stride, column_stride};
  }
  Matrix transposed() const { return {data, column_stride, row_stride}; }
};

// Rows lie a cache line further apart than they need to, or a column would fall into a few sets of the cache.
constexpr long kLine = 16;

class Scratch : public Matrix {
  struct alignas(4 * kLine) Line { float values[kLine]; };
  std::unique_ptr<Line[]> lines_;

 public:
  Scratch(long rows, long columns) : lines_(new Line[rows * (columns + kLine) / kLine + 1]) {
    data = (float*)lines_.get();
    row_stride = columns + kLine;
  }
};

// A tile of the result stays in registers while it is summed. A panel is the columns of one tile.
constexpr long kTileRows = 6;
constexpr long kTileVectors = kRegisters / 8;
constexpr long kPanel = kTileVectors * kLanes;

#if defined(__AVX512BF16__)
// The operands are rounded to bfloat16, so each 32 bits hold two terms of a sum. The sum stays in float32.
constexpr long kTerms = 2;
inline Vec multiply_add(Vec a, Vec b, Vec sum) { return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b); }
inline Vec paired(Vec first, Vec second) {
  auto widened = [](Vec x) { return (Bits)_mm512_cvtepu16_epi32((__m256i)_mm512_cvtneps_pbh(x)); };
  return (Vec)(widened(first) | widened(second) << 16);
}
#else
constexpr long kTerms = 1;
inline Vec multiply_add(Vec a, Vec b, Vec sum) { return a * b + sum; }
inline Vec paired(Vec only, Vec) { return only; }
#endif

// The right side of a product, panel by panel. Its columns are a multiple of kLine.
class Packed {
  Scratch memory_;

 public:
  long terms = 0, depth = 0, columns;

  Packed(long most_terms, long columns) : memory_(1, most_terms * columns), columns(columns) {}
  Packed(Matrix b, long terms, long columns) : Packed(terms, columns) { fill(b, terms); }

  long width(long column) const { return std::min(kPanel, columns - column); }
  float* panel(long column) const { return memory_.data + column * depth; }

  // `b` is a matrix as stored, or the transpose of one. Then its terms are a multiple of kLine.
  void fill(Matrix b, long new_terms) {
    terms = new_terms;
    depth = (terms + kTerms - 1) / kTerms;
    if (b.column_stride == 1) fill_by_rows(b);
    else fill_by_squares(b.transposed());
  }

  // The first kTerms rows of `b` as one, given how many rows it has.
  static Vec word(Matrix b, long rows) { return paired(at(b[0]), kTerms > 1 && rows > 1 ? at(b[1]) : Vec{}); }

 private:
  // Where the first term of these columns goes, and how far on the next.
  Matrix place(long column) const {
    const long first = column - column % kPanel;
    return {panel(first) + column - first, width(first)};
  }

  void fill_by_rows(Matrix b) {
    for (long first = 0; first < depth; first += kLanes)  // A few rows at a time, which stay in cache.
      for (long column = 0; column < columns; column += kLanes) {
        const Matrix to = place(column);
        for (long k = first; k < std::min(first + kLanes, depth); k++)
          at(to[k]) = word(b.from(k * kTerms, column), terms - k * kTerms);
      }
  }

  void fill_by_squares(Matrix by_columns) {
    for (long column = 0; column < columns; column += kLanes) {
      const Matrix to = place(column);
      for (long first = 0; first < terms; first += kLanes) {
        Vec square[kLanes];
        UNROLLED for (long i = 0; i < kLanes; i++) square[i] = at(by_columns[column + i] + first);
        transpose(square);
        UNROLLED for (long i = 0; i < kLanes; i += kTerms)
          at(to[(first + i) / kTerms]) = paired(square[i], square[i + kTerms - 1]);
      }
    }
  }
};

// c = start + a b, for `depth` terms of one panel.
struct Block {
  Matrix a, start, c;
  const float* b;
  long depth;
};

template <long kRows, long kVectors>
inline void tile(const Block& block, long row, const float* upcoming) {
  const Matrix start = block.start.from(row);
  const Matrix c = block.c.from(row);
  Matrix a = block.a.from(row);
  Vec sums[kRows][kVectors];
  UNROLLED for (long i = 0; i < kRows; i++)
    UNROLLED for (long j = 0; j < kVectors; j++) {
      sums[i][j] = start.data ? at(start[i] + j * kLanes) : Vec{};
      __builtin_prefetch(c[i + kRows] + j * kLanes, 1);  // For the next tile.
    }
  for (const float *b = block.b, *end = b + block.depth * kVectors * kLanes; b < end; b += kVectors * kLanes) {
    __builtin_prefetch(upcoming += kLine, 0, 2);
    Vec right[kVectors];
    UNROLLED for (long j = 0; j < kVectors; j++) right[j] = at(b + j * kLanes);
    UNROLLED for (long i = 0; i < kRows; i++) {
      Vec left = all(*a[i]);
      UNROLLED for (long j = 0; j < kVectors; j++) sums[i][j] = multiply_add(left, right[j], sums[i][j]);
    }
    a.data += a.column_stride;
  }
  UNROLLED for (long i = 0; i < kRows; i++)
    UNROLLED for (long j = 0; j < kVectors; j++) at(c[i] + j * kLanes) = sums[i][j];
}

// The rows from `row` on, in tiles as tall as will leave no very short one. Each fetches a part of the next block.
template <long kVectors, long kRows = kTileRows>
inline void tiles(const Block& block, long row, long rows, const float* upcoming) {
  const float* end = block.b + 2 * block.depth * kVectors * kLanes;
  for (; rows - row == kRows || rows - row >= kRows + std::min(kRows - 1, 4L); row += kRows) {
    tile<kRows, kVectors>(block, row, upcoming < end ? upcoming : block.b);
    upcoming += block.depth * kLine;
  }
  if constexpr (kRows > 1) tiles<kVectors, kRows - 1>(block, row, rows, upcoming);
}

template <long kVectors = kTileVectors>
void multiply_block(const Block& block, long rows, long width) {
  if (width == kVectors * kLanes) tiles<kVectors>(block, 0, rows, block.b + block.depth * width);
  else if constexpr (kVectors > 1) multiply_block<kVectors - 1>(block, rows, width);
}

// A tile of one or two rows has too few sums to keep the processor busy, since each waits for its last term. So this
// takes several panels side by side, for as long as there are enough. Returns the first column that it has left.
template <long kRows>
long multiply_few_rows(Matrix a, const Packed& b, Matrix start, Matrix c) {
  constexpr long kVectors = 8 / kRows;
  long column = 0;
  for (; column + kVectors * kLanes <= b.columns; column += kVectors * kLanes) {
    Vec sums[kRows][kVectors];
    UNROLLED for (long i = 0; i < kRows; i++)
      UNROLLED for (long j = 0; j < kVectors; j++) sums[i][j] = start.data ? at(start[i] + column + j * kLanes) : Vec{};
    for (long k = 0; k < b.depth; k++)
      UNROLLED for (long j = 0; j < kVectors; j++) {
        Vec right = at(b.panel(column + j / kTileVectors * kPanel) + k * kPanel + j % kTileVectors * kLanes);
        UNROLLED for (long i = 0; i < kRows; i++)
          sums[i][j] = multiply_add(all(a[i][k * a.column_stride]), right, sums[i][j]);
      }
    UNROLLED for (long i = 0; i < kRows; i++)
      UNROLLED for (long j = 0; j < kVectors; j++) at(c[i] + column + j * kLanes) = sums[i][j];
  }
  return column;
}

// c = start + a b. `start` may be empty, or `c` itself, or one row with a stride of 0.
inline void multiply(Matrix a, long rows, const Packed& b, Matrix start, Matrix c) {
#if defined(__AVX512BF16__)  // `a` is rounded here. It is a matrix as stored, or the transpose of one.
  const bool by_rows = a.column_stride == 1;
  Scratch words(by_rows ? rows : b.depth, by_rows ? b.terms : rows);
  if (by_rows)
    for (long row = 0; row < rows; row++)
      for (long k = 0; k < b.terms; k += kLanes)
        _mm256_storeu_si256((__m256i*)(words[row] + k / 2), (__m256i)_mm512_cvtneps_pbh(at(a[row] + k)));
  else
    for (long k = 0; k < b.depth; k++)
      for (long row = 0; row < rows; row += kLanes)
        at(words[k] + row) = Packed::word(a.transposed().from(2 * k, row), b.terms - 2 * k);
  a = by_rows ? Matrix(words) : words.transposed();
#endif
  constexpr long kDepth = 256;  // This much of a panel stays in cache while the rows pass by.
  long column = 0;
  if (rows == 1) column = multiply_few_rows<1>(a, b, start, c);
  if (rows == 2) column = multiply_few_rows<2>(a, b, start, c);
  for (; column < b.columns; column += kPanel)
    for (long k = 0, width = b.width(column); k < b.depth; k += kDepth) {
      const Matrix sum = c.from(0, column);
      const Matrix before = k ? sum : start.from(0, column);
      const Block block{a.from(0, k), before, sum, b.panel(column) + k * width, std::min(kDepth, b.depth - k)};
      multiply_block(block, rows, width);
    }
}
