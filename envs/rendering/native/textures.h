// The colours of a floor's pattern and of the sky.
#pragma once
#include "lanes.h"

namespace tracer {

struct Texture {  // As TEXTURE in tracer.py.
  const unsigned char* rgb;  // Null for none.
  int width, height;

  // Between the four nearest texels. `u` goes across and `v` down, each from 0 to 1.
  INLINE Points at(Real u, Real v) const {
    const Real x = within(u * float(width) - 0.5f, 0, width - 1);
    const Real y = within(v * float(height) - 0.5f, 0, height - 1);
    const Whole left = whole(x), right = left < width - 1 ? left + 1 : left;
    const Whole top = whole(y), bottom = top < height - 1 ? top + 1 : top;
    const Real across = x - real(left), down = y - real(top);
    const auto along = [&](Whole row) __attribute__((always_inline)) {
      return texel(row * width + left) * (1 - across) + texel(row * width + right) * across;
    };
    return along(top) * (1 - down) + along(bottom) * down;
  }

  // As a cube around the scene, whose faces lie one below another: +x, -x, +z, -z, -y and +y.
  INLINE Points toward(Points heading) const {
    const Real x = heading.x, up = heading.z, back = -heading.y;
    const Mask by_x = (size_of(x) >= size_of(up)) & (size_of(x) >= size_of(back));
    const Mask by_up = ~by_x & (size_of(up) >= size_of(back));
    const Real depth = by_x ? x : by_up ? up : back;
    const Real sign = depth > 0 ? each(1) : each(-1);
    const Real face = (by_x ? each(0.5f) : by_up ? each(2.5f) : each(4.5f)) - 0.5f * sign;
    const Real across = by_x ? -sign * back : by_up ? x : sign * x;
    const Real down = by_up ? sign * back : -up;
    const float edge = 0.5f * (1.f / width);  // Or a face would blend with the one below it.
    const Real in_face = within((down / size_of(depth) + 1) * 0.5f, edge, 1 - edge);
    return at((across / size_of(depth) + 1) * 0.5f, (face + in_face) * float(1. / 6));
  }

 private:
  INLINE Points texel(Whole number) const {
    const int last = 3 * width * height - 4;  // Four bytes are read, and none past the end.
    const Whole wanted = 3 * number, read = wanted < last ? wanted : Whole{} + last;
    int words[kRays];
    for (int ray = 0; ray < kRays; ray++) __builtin_memcpy(words + ray, rgb + read[ray], 4);
    Whole word;
    __builtin_memcpy(&word, words, sizeof word);
    word >>= 8 * (wanted - read);
    return Points{real(word & 255), real(word >> 8 & 255), real(word >> 16 & 255)} * float(1. / 255);
  }
};

}  // namespace tracer
