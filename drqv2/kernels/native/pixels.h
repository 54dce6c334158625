// Stacking and shifting images, which XLA does one byte at a time.
#pragma once
#include "call.h"

namespace drqv2 {

#ifdef __AVX512VBMI__
constexpr int kBytes = 64;  // The most that the processor can put in any order at once.
#else
constexpr int kBytes = 16;
#endif
typedef uint8_t Bytes __attribute__((vector_size(kBytes), aligned(1), may_alias));
INLINE inline Bytes bytes_at(const uint8_t* from) { return *reinterpret_cast<const Bytes*>(from); }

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

  static constexpr int kJoined = kBytes / 9;  // Pixels of three frames in colour, in one move.

  template <int... I>
  INLINE static void join(const uint8_t* in, long frame, uint8_t* out, Numbers<I...>) {
    const Bytes two = __builtin_shufflevector(bytes_at(in), bytes_at(in + frame),
                                              (I / 9 * 3 + I % 3 + (I % 9 >= 3) * kBytes)...);
    *reinterpret_cast<Bytes*>(out) = __builtin_shufflevector(
        two, bytes_at(in + 2 * frame), (I % 9 < 6 ? I : kBytes + I / 9 * 3 + I % 3)...);
  }

  void work(long part, float*) const {
    const long pixels = height * width, step = colours, depth = channels / step,
               frame = pixels * step;
    for (long image = part * group; image < least(batch, (part + 1) * group); image++) {
      const long first = places[image] + (places[image] < 0 ? frames : 0);  // As JAX slices.
      const uint8_t* in = from + (image * frames + clamp(first, frames - depth)) * frame;
      uint8_t* out = to + image * depth * frame;
      long pixel = 0;
      if (step == 3 && depth == 3)  // Each move passes its pixels' end, and the next mends that.
        for (; 3 * (pixels - pixel) >= kBytes; pixel += kJoined, in += 3 * kJoined)
          join(in, frame, out, UpTo<kBytes>{}), out += 9 * kJoined;
      for (; pixel < pixels; pixel++, in += step)
        for (long age = 0; age < depth; age++)
          ROLLED_FOR (long c = 0; c < step; c++) *out++ = in[age * frame + c];
    }
  }
};

// Inputs: images, and how far down and across each crop starts [B, 2]. The edges are repeated.
struct Shift : PixelKernel {
  void work(long part, float*) const {
    for (long image = part * group; image < least(batch, (part + 1) * group); image++)
      channels == 9 ? shift(image, 9) : shift(image, channels);  // A constant needs no memcpy.
  }

  INLINE void shift(long image, long pixel) const {
    const long row = width * pixel;
    const long down = clamp(places[2 * image] + height - 1, 2 * height - 2) - height + 1;
    const long across = clamp(places[2 * image + 1] + width - 1, 2 * width - 2) - width + 1;
    const long top = most(-down, 0), bottom = least(height - down, height);
    const long left = most(-across, 0), right = least(width - across, width);
    const uint8_t* in = from + image * height * row;
    uint8_t* out = to + image * height * row;
    // All in one piece. What wraps from one row into the next is then covered by the edges.
    const long first = top * row + left * pixel, end = (bottom - 1) * row + right * pixel;
    __builtin_memcpy(out + first, in + first + down * row + across * pixel, end - first);
    for (long y = top; y < bottom; y++) {
      const uint8_t* source = in + (y + down) * row;
      for (long x = 0; x < left; x++) __builtin_memcpy(out + y * row + x * pixel, source, pixel);
      for (long x = right; x < width; x++)
        __builtin_memcpy(out + y * row + x * pixel, source + row - pixel, pixel);
    }
    for (long y = 0; y < top; y++) __builtin_memcpy(out + y * row, out + top * row, row);
    for (long y = bottom; y < height; y++)
      __builtin_memcpy(out + y * row, out + (bottom - 1) * row, row);
  }
};

}  // namespace drqv2
