// Copies a block of a matrix, and may transpose it on the way.
#pragma once
#include "product.h"

namespace drqv2 {

struct Matrix {  // One of the two distances is 1.
  float* at;
  long row, column;
  Matrix from(long i, long j) const { return {at + i * row + j * column, row, column}; }
  Matrix transposed() const { return {at, column, row}; }
};

// One half of `a`, with that of `b` in every second lane.
template <int Half, int... Lane>
INLINE inline Vector zipped(Vector a, Vector b, Numbers<Lane...>) {
  return __builtin_shufflevector(a, b, (Half * kLanes / 2 + Lane / 2 + Lane % 2 * kLanes)...);
}

// Of kLanes rows and columns.
INLINE inline void transpose_square(const float* from, long from_row, float* to, long to_row) {
  Vector v[kLanes], w[kLanes];
  UNROLLED_FOR (int i = 0; i < kLanes; i++) v[i] = load(from + i * from_row);
  UNROLLED_FOR (int round = 1; round < kLanes; round *= 2) {
    UNROLLED_FOR (int i = 0; i < kLanes / 2; i++) {
      w[2 * i] = zipped<0>(v[i], v[i + kLanes / 2], UpTo<kLanes>{});
      w[2 * i + 1] = zipped<1>(v[i], v[i + kLanes / 2], UpTo<kLanes>{});
    }
    UNROLLED_FOR (int i = 0; i < kLanes; i++) v[i] = w[i];
  }
  UNROLLED_FOR (int i = 0; i < kLanes; i++) store(to + i * to_row, v[i]);
}

// At an edge, the last vector or square overlaps the one before.
APART inline void copy(const Matrix from, const Matrix to, long rows, long columns) {
  if (from.column != 1) return copy(from.transposed(), to.transposed(), columns, rows);
  if (to.column == 1 && columns >= kLanes)
    for (long i = 0; i < rows; i++)
      ROLLED_FOR (long j = 0; j < columns; j += kLanes) {
        const long left = least(j, columns - kLanes);
        store(to.at + i * to.row + left, load(from.at + i * from.row + left));
      }
  else if (least(rows, columns) >= kLanes)
    for (long i = 0; i < rows; i += kLanes)
      for (long j = 0; j < columns; j += kLanes) {
        const long top = least(i, rows - kLanes), left = least(j, columns - kLanes);
        transpose_square(from.from(top, left).at, from.row, to.from(top, left).at, to.column);
      }
  else
    for (long i = 0; i < rows; i++)
      ROLLED_FOR (long j = 0; j < columns; j++) *to.from(i, j).at = *from.from(i, j).at;
}

}  // namespace drqv2
