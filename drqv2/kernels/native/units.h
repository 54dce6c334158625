// What follows a linear layer. XLA would take half a dozen passes over its units, each a call.
#pragma once
#include "call.h"

namespace drqv2 {

// Takes a matrix first, and gives one of its shape first. A row has at least kBlock numbers.
struct RowKernel : Kernel {
  const float* from;
  float* to;
  long rows, width, group;

  void read(const Call& call) {
    from = call.input(0).floats(), to = call.output(0).floats();
    rows = call.input(0).shape[0], width = call.input(0).shape[1];
    group = divide_up(1 << 17, width), parts = divide_up(rows, group);
  }

  // Of term(column), in an order that does not depend on the vectors' width.
  template <class Term>
  INLINE float mean(Term term) const {
    float sums[kBlock] = {};
    long at = 0;
    for (; at + kBlock <= width; at += kBlock)
      UNROLLED_FOR (int k = 0; k < kBlock; k += kLanes) store(sums + k, load(sums + k) + term(at + k));
    if (at < width)
      UNROLLED_FOR (int k = 0; k < kBlock; k += kLanes) {
        const Vector is_new = load(kPlaces + k) >= float(kBlock - width % kBlock)
                                  ? term(width - kBlock + k)
                                  : Vector{};
        store(sums + k, load(sums + k) + is_new);
      }
    UNROLLED_FOR (int half = kBlock / 2; half; half /= 2)
      UNROLLED_FOR (int k = 0; k < half; k++) sums[k] += sums[k + half];
    return sums[0] / width;
  }

  template <class Value>
  INLINE void write(long row, Value value) const {
    for (long at = 0; at + kLanes < width; at += kLanes) store(to + row * width + at, value(at));
    store(to + (row + 1) * width - kLanes, value(width - kLanes));
  }

  static constexpr float kPlaces[kBlock] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
};

// Outputs: each row less its mean and times its scale, and those scales. Attribute: epsilon.
struct Standardize : RowKernel {
  float *scales, epsilon;

  void read(const Call& call) {
    RowKernel::read(call);
    scales = call.output(1).floats(), epsilon = call.attribute<float>(0)[0];
  }

  void work(long part, float*) const {
    for (long row = part * group; row < least(rows, (part + 1) * group); row++) {
      const float* x = from + row * width;
      const float centre = mean([&](long at) INLINE { return load(x + at); });
      const auto centred = [&](long at) INLINE { return load(x + at) - centre; };
      const float variance = mean([&](long at) INLINE { return centred(at) * centred(at); });
      const float scale = scales[row] = 1 / __builtin_sqrtf(variance + epsilon);
      write(row, [&](long at) INLINE { return centred(at) * scale; });
    }
  }
};

// Inputs: a change of Standardize's input, and its two outputs. Output: the change of the first.
struct StandardizeChange : RowKernel {
  const float *units, *scales;

  void read(const Call& call) {
    RowKernel::read(call);
    units = call.input(1).floats(), scales = call.input(2).floats();
  }

  void work(long part, float*) const {
    for (long row = part * group; row < least(rows, (part + 1) * group); row++) {
      const float *dx = from + row * width, *y = units + row * width, scale = scales[row];
      const float common = mean([&](long at) INLINE { return load(dx + at); });
      const float along = mean([&](long at) INLINE { return load(dx + at) * load(y + at); });
      write(row, [&](long at) INLINE { return (load(dx + at) - common - along * load(y + at)) * scale; });
    }
  }
};

struct Elu : RowKernel {
  void work(long part, float*) const {
    for (long row = part * group; row < least(rows, (part + 1) * group); row++)
      write(row, [&](long at) INLINE { return elu(load(from + row * width + at)); });
  }
};

}  // namespace drqv2
