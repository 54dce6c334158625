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
  static constexpr long kNarrow = 256;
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

  // Whether a block is worth no copy: its lines then spread over enough sets of the cache.
  static bool is_narrow(const Matrix matrix) { return most(matrix.row, matrix.column) <= kNarrow; }

  APART void work(long part, float* scratch) const {
    const Block block = block_of(part);
    const auto [top, left, height, width, slice, first, end] = block;
    const Matrix all =
        slices > 1 ? Matrix{shared + slice * rows * columns, out.row, out.column} : out;
    const Matrix to = all.from(top, left);
    const bool whole = width % kBlock == 0;
    const bool sums_in_place = whole && to.column == 1 && (is_narrow(to) || end - first <= kDepth);
    const Matrix sums = sums_in_place ? to : Matrix{scratch + sums_at, kBRow, 1};
    if (!whole) clear(scratch + b_at, least(kDepth, depth) * kBRow);
    for (long k = first; k < end; k += kDepth) {
      const long steps = least(kDepth, end - k);
      Matrix x = a.from(top, k), y = b.from(k, left);
      if (x.column != 1 && !is_narrow(x)) x = copied(x, {scratch + a_at, kARow, 1}, height, steps);
      if (!(whole && y.column == 1 && is_narrow(y)))
        y = copied(y, {scratch + b_at, kBRow, 1}, steps, width);
      Lookahead ahead;
      if (k + steps < end) {
        add_inputs(ahead, block, k + steps);
      } else {
        if (!sums_in_place) add(ahead, to, height, width);
        if (part + 1 < parts) add_inputs(ahead, block_of(part + 1), block_of(part + 1).first);
      }
      add_product(x, y, sums, height, steps, width, k > first, ahead);
    }
    if (!sums_in_place) copy(sums, to, height, width);
  }

  static Matrix copied(const Matrix from, const Matrix to, long height, long width) {
    copy(from, to, height, width);
    return to;
  }

  APART static void add_product(const Matrix x, const Matrix y, const Matrix sums, long height,
                                long steps, long width, bool goes_on, Lookahead& ahead) {
    constexpr int kBlocks = kPair * kPair, kFewRows = kRows / kPair;
    ahead.spread_over(divide_up(height, kFewRows) * divide_up(width, kBlocks * kBlock));
    by_blocks<kBlocks>(width, [&](auto blocks, long j) INLINE {
      multiply<blocks.value == kBlocks ? kFewRows : kLooseRows, blocks.value>(
          {height,
           steps,
           1,
           {x.at, x.row, x.column, 0},
           {y.at + j, y.row, 0},
           {sums.at + j, sums.row},
           {goes_on ? sums.at + j : nullptr, sums.row}},
          [&]() INLINE { ahead.step(); });
    });
  }

  void finish() const {
    const long size = rows * columns;
    for (long slice = 0; slices > 1 && slice < slices; slice++)
      for (long i = 0; i < size; i++)
        out.at[i] = (slice ? out.at[i] : 0) + shared[slice * size + i];
  }
};

}  // namespace drqv2
