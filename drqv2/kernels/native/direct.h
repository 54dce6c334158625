// A convolution of any size and stride, as products over the image where it lies.
#pragma once
#include "copy.h"

namespace drqv2 {

struct Shape {  // Of one image, channels last.
  long height, width, channels;
  long row() const { return width * channels; }
  long size() const { return height * row(); }
};

enum Activation { kNone, kRelu, kElu };  // As ACTIVATIONS in convolutions.py.

struct Layer {  // Unpadded, with a bias. `out.channels` is a multiple of kBlock.
  Shape in, out;
  long side, stride, activation;  // `forward` applies a ReLU itself, and leaves an ELU.
  const float *weights, *bias;    // [side, side, in.channels, out.channels] and [out.channels]
  long pairs() const { return in.channels * out.channels; }
  long taps() const { return side * side; }
};

namespace direct {

// Neighbouring pixels lie together in memory, so each row of the kernel is one run.
template <int Rows>
INLINE inline void forward_by(long pixel_distance, const Layer& layer, const float* x, float* y) {
  const Shape in = layer.in, out = layer.out;
  for (long row = 0; row < out.height; row++)
    by_blocks<kPair>(out.channels, [&](auto blocks, long c) INLINE {
      multiply<blocks.value == 1 ? Rows : least(Rows, kRows), blocks.value>(
          {out.width,
           layer.side * in.channels,
           layer.side,
           {x + row * layer.stride * in.row(), pixel_distance, 1, in.row()},
           {layer.weights + c, out.channels, layer.side * layer.pairs()},
           {y + row * out.row() + c, out.channels},
           {layer.bias + c, 0},
           layer.activation == kRelu});
    });
}

APART inline void forward(const Layer layer, const float* x, float* y) {
  constexpr long kUsual = 2 * 9;  // Every second pixel of three frames in colour.
  const long distance = layer.stride * layer.in.channels;
  if (distance == kUsual) return forward_by<kPair == 2 ? 15 : kRows>(kUsual, layer, x, y);
  forward_by<kLooseRows>(distance, layer, x, y);
}

// Adds to `sums`, which has the weights' shape. `dy` is the gradient before the activation.
APART inline void add_weight_gradient(const Layer layer, const float* x, const float* dy,
                                      float* sums) {
  const Shape in = layer.in, out = layer.out;
  const long band = divide_up(2048, out.row()), down = layer.stride * in.row();  // Fits in L1.
  for (long row = 0; row < out.height; row += band)
    for (long i = 0; i < layer.side; i++)
      by_blocks<kPair>(out.channels, [&](auto blocks, long c) INLINE {
        float* to = sums + i * layer.side * layer.pairs() + c;
        multiply<kPair == 2 && blocks.value == 1 ? 16 : kRows, blocks.value>(
            {layer.side * in.channels,
             out.width,
             least(band, out.height - row),
             {x + row * down + i * in.row(), 1, layer.stride * in.channels, down},
             {dy + row * out.row() + c, out.channels, out.row()},
             {to, out.channels},
             {to, out.channels}});
      });
}

// Adds to `dx`. `transposed` is the weights as [side, side, out.channels, in.channels].
APART inline void add_input_gradient(const Layer layer, const float* transposed, const float* dy,
                                     float* dx) {
  const Shape in = layer.in, out = layer.out;
  for (long row = 0; row < out.height; row++)
    for (long tap = 0; tap < layer.taps(); tap++)
      by_blocks<kPair>(in.channels, [&](auto blocks, long c) INLINE {
        const long down = row * layer.stride + tap / layer.side, across = tap % layer.side;
        float* to = dx + down * in.row() + across * in.channels + c;
        multiply<kLooseRows, blocks.value>({out.width,
                                            out.channels,
                                            1,
                                            {dy + row * out.row(), out.channels, 1, 0},
                                            {transposed + tap * layer.pairs() + c, in.channels, 0},
                                            {to, layer.stride * in.channels},
                                            {to, layer.stride * in.channels}});
      });
}

inline void transpose_weights(const Layer& layer, float* transposed) {
  const long in = layer.in.channels, out = layer.out.channels;
  for (long tap = 0; tap < layer.taps(); tap++)
    copy({const_cast<float*>(layer.weights) + tap * in * out, out, 1},
         {transposed + tap * in * out, 1, in}, in, out);
}

}  // namespace direct
}  // namespace drqv2
