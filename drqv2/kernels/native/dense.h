// The matrix products of a linear layer and of its gradients.
#pragma once
#include "call.h"
#include "copy.h"
#include "lookahead.h"

namespace drqv2 {

// Inputs: two matrices. Output: their product. Attribute: whether each is to be transposed.
struct Dense : Kernel {
  static constexpr long kHeight = 256, kWidth = 128, kDepth = 128;  // Of the blocks in the cache.
  static constexpr long kARow = kDepth + 16, kBRow = kWidth + 16;   // Not all in one cache set.
  Matrix a, b, out;
  long rows, columns, depth, across, blocks, slices;
  long a_at, b_at, sums_at;  // In `scratch`.

  void read(const Call& call) {
    const int64_t* flipped = call.attribute<int64_t>(0);
    const Array left = call.input(0), right = call.input(1), result = call.output(0);
    a = {left.floats(), left.shape[1], 1}, b = {right.floats(), right.shape[1], 1};
    if (flipped[0]) a = a.transposed();
    if (flipped[1]) b = b.transposed();
    out = {result.floats(), result.shape[1], 1};
    rows = result.shape[0], columns = result.shape[1], depth = left.shape[!flipped[0]];
    // Columns come in whole blocks, so a trunk's 50 outputs do better as rows.
    if (9 * rows * divide_up(columns, kBlock) > 10 * columns * divide_up(rows, kBlock)) {
      const Matrix first = b.transposed();
      b = a.transposed(), a = first, out = out.transposed();
      rows = result.shape[1], columns = result.shape[0];
    }
    across = divide_up(columns, kWidth), blocks = divide_up(rows, kHeight) * across;
    slices = most(least(16 / blocks, depth / 2048), 1);  // Of the depth, if there are few blocks.
    parts = blocks * slices;
    if (slices > 1) shared_layout.reserve(slices * rows * columns);
    const long height = least(rows, kHeight);
    a_at = scratch_layout.reserve(height * kARow), sums_at = scratch_layout.reserve(height * kBRow);
    b_at = scratch_layout.reserve(kDepth * kBRow);
  }

  // The block of the result that a part computes, and its slice of the depth.
  struct Block {
    long top, left, height, width, slice, first, end;
  };

  Block block_of(long part) const {
    const long slice = part / blocks, top = part % blocks / across * kHeight,
               left = part % across * kWidth;
    return {top,
            left,
            least(kHeight, rows - top),
            least(kWidth, columns - left),
            slice,
            slice * depth / slices,
            (slice + 1) * depth / slices};
  }

  static void add(Lookahead& ahead, const Matrix matrix, long height, long width) {
    if (matrix.column == 1)
      ahead.add(matrix.at, 4 * width, height, 4 * matrix.row);
    else
      ahead.add(matrix.at, 4 * height, width, 4 * matrix.column);
  }

  void add_inputs(Lookahead& ahead, const Block& block, long k) const {
    add(ahead, a.from(block.top, k), block.height, least(kDepth, block.end - k));
    add(ahead, b.from(k, block.left), least(kDepth, block.end - k), block.width);
  }

  APART void work(long part, float* scratch) const {
    const Block block = block_of(part);
    const auto [top, left, height, width, slice, first, end] = block;
    const Matrix to =
        slices > 1 ? Matrix{shared + slice * rows * columns, out.row, out.column} : out;
    float *a_block = scratch + a_at, *b_block = scratch + b_at, *sums = scratch + sums_at;
    if (width % kBlock) clear(b_block, least(kDepth, depth) * kBRow);
    for (long k = first; k < end; k += kDepth) {
      const long steps = least(kDepth, end - k);
      copy(a.from(top, k), {a_block, kARow, 1}, height, steps);
      copy(b.from(k, left), {b_block, kBRow, 1}, steps, width);
      Lookahead ahead;
      if (k + steps < end) {
        add_inputs(ahead, block, k + steps);
      } else {
        add(ahead, to.from(top, left), height, width);
        if (part + 1 < parts) add_inputs(ahead, block_of(part + 1), block_of(part + 1).first);
      }
      ahead.spread_over(divide_up(height, kRows) * divide_up(width, kBlock));
      for (long j = 0; j < width; j += kBlock)
        multiply({height,
                  steps,
                  1,
                  {a_block, kARow, 1, 0},
                  {b_block + j, kBRow, 0},
                  {sums + j, kBRow},
                  {k > first ? sums + j : nullptr, kBRow}},
                 [&]() INLINE { ahead.step(); });
    }
    copy({sums, kBRow, 1}, to.from(top, left), height, width);
  }

  void finish() const {
    const long size = rows * columns;
    for (long slice = 0; slices > 1 && slice < slices; slice++)
      for (long i = 0; i < size; i++)
        out.at[i] = (slice ? out.at[i] : 0) + shared[slice * size + i];
  }
};

}  // namespace drqv2
