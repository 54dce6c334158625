// Stacking and shifting images, which XLA does one byte at a time.
#pragma once
#include "call.h"

namespace drqv2 {

// Takes images and int32 places for each, and gives images [B, H, W, C].
struct PixelKernel : Kernel {
  const uint8_t* from;
  const int32_t* places;
  uint8_t* to;
  long batch, height, width, channels, group;

  void read(const Call& call) {
    const Array result = call.output(0);
    from = call.input(0).bytes(), places = static_cast<int32_t*>(call.input(1).data),
    to = result.bytes();
    batch = result.shape[0], height = result.shape[1], width = result.shape[2],
    channels = result.shape[3];
    group = divide_up(1 << 20, height * width * channels);  // Less is not worth another thread.
    parts = divide_up(batch, group);
  }

  static long clamp(long value, long last) { return most(least(value, last), 0); }
};

// Inputs: frames [B, F, H, W, C], and the first of each stack [B].
struct Stack : PixelKernel {
  long frames, colours;

  void read(const Call& call) {
    PixelKernel::read(call);
    frames = call.input(0).shape[1], colours = call.input(0).shape[4];
  }

  void work(long part, float*) const {
    const long pixels = height * width, step = colours, depth = channels / step,
               frame = pixels * step;
    for (long image = part * group; image < least(batch, (part + 1) * group); image++) {
      const long first = places[image] + (places[image] < 0 ? frames : 0);  // As JAX slices.
      const uint8_t* in = from + (image * frames + clamp(first, frames - depth)) * frame;
      uint8_t* out = to + image * depth * frame;
      long pixel = 0;
      if (step <= 4 && depth == 3)  // Moves four bytes at once. The next move mends any too many.
        for (; pixel + 4 < pixels; pixel++, in += step)
          UNROLLED_FOR (int age = 0; age < 3; age++, out += step)
            __builtin_memcpy(out, in + age * frame, 4);
      for (; pixel < pixels; pixel++, in += step)
        for (long age = 0; age < depth; age++)
          ROLLED_FOR (long c = 0; c < step; c++) *out++ = in[age * frame + c];
    }
  }
};

// Inputs: images, and how far down and across each crop starts [B, 2]. The edges are repeated.
struct Shift : PixelKernel {
  void work(long part, float*) const {
    const long pixel = channels, row = width * pixel;
    for (long image = part * group; image < least(batch, (part + 1) * group); image++) {
      const long down = places[2 * image], across = places[2 * image + 1];
      const long first = clamp(-across, width), end = clamp(width - across, width);
      for (long y = 0; y < height; y++) {
        const uint8_t* in = from + (image * height + clamp(y + down, height - 1)) * row;
        uint8_t* out = to + (image * height + y) * row;
        for (long x = 0; x < first; x++) __builtin_memcpy(out + x * pixel, in, pixel);
        if (first < end)
          __builtin_memcpy(out + first * pixel, in + (first + across) * pixel,
                           (end - first) * pixel);
        for (long x = end; x < width; x++)
          __builtin_memcpy(out + x * pixel, in + row - pixel, pixel);
      }
    }
  }
};

}  // namespace drqv2
