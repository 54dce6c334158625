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

inline void transpose_4x4(const float* from, long from_row, float* to, long to_row) {
  typedef float Four __attribute__((vector_size(16), aligned(4), may_alias));
  Four v[4], w[4];
  UNROLLED_FOR (int i = 0; i < 4; i++) v[i] = *reinterpret_cast<const Four*>(from + i * from_row);
  UNROLLED_FOR (int round = 0; round < 2; round++) {
    UNROLLED_FOR (int i = 0; i < 2; i++) {
      w[2 * i] = __builtin_shufflevector(v[i], v[i + 2], 0, 4, 1, 5);
      w[2 * i + 1] = __builtin_shufflevector(v[i], v[i + 2], 2, 6, 3, 7);
    }
    UNROLLED_FOR (int i = 0; i < 4; i++) v[i] = w[i];
  }
  UNROLLED_FOR (int i = 0; i < 4; i++) *reinterpret_cast<Four*>(to + i * to_row) = v[i];
}

inline void copy(const Matrix from, const Matrix to, long rows, long columns) {
  if (from.column != 1) return copy(from.transposed(), to.transposed(), columns, rows);
  for (long i = 0; i < rows; i += 4) {
    long done = 0;
    if (i + 4 <= rows && to.column == 1)
      for (; done + kLanes <= columns; done += kLanes)
        UNROLLED_FOR (int k = 0; k < 4; k++)
          store(to.at + (i + k) * to.row + done, load(from.at + (i + k) * from.row + done));
    else if (i + 4 <= rows)
      for (; done + 4 <= columns; done += 4)
        transpose_4x4(from.at + i * from.row + done, from.row, to.at + done * to.column + i,
                      to.column);
    for (long k = i; k < least(i + 4, rows); k++)
      for (long j = done; j < columns; j++) *to.from(k, j).at = from.at[k * from.row + j];
  }
}

}  // namespace drqv2
