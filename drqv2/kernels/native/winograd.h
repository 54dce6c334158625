// A 3x3 convolution of stride 1 by Winograd's F(4x4, 3x3) (Lavin and Gray, arXiv 1509.09308).
//
// A 6x6 tile d of the input gives 4x4 outputs, A' [(G w G') * (B' d B)] A, where ' transposes. That
// takes 36 multiplications for each pair of channels, and not 144. Summed over the channels, they
// are 36 matrix products. The gradients take the same steps backwards, each transposed.
#pragma once
#include "direct.h"
#include "lookahead.h"

namespace drqv2::winograd {

// The points are 0, +-a, +-b and infinity. These round less than the usual a = 1 and b = 2.
constexpr float a = 0.70710678f, b = 1.41421356f;
constexpr int kPoints = 36;
constexpr long kTiles = 2 * kRows;  // Transformed at a time, so that they stay in the second cache.

struct Weights {  // G
  static constexpr int kIn = 3, kOut = 6;
  INLINE static void line(const Vector* w, Vector* u) {
    Vector even_a = w[0] + 0.5f * w[2], even_b = w[0] + 2.f * w[2];
    u[0] = w[0];
    u[1] = (even_a + a * w[1]) * (-2.f / 3), u[2] = (even_a - a * w[1]) * (-2.f / 3);
    u[3] = (even_b + b * w[1]) * (1.f / 6), u[4] = (even_b - b * w[1]) * (1.f / 6);
    u[5] = w[2];
  }
};

struct WeightsBack {  // G'
  static constexpr int kIn = 6, kOut = 3;
  INLINE static void line(const Vector* u, Vector* w) {
    Vector sum_a = (u[1] + u[2]) * (-2.f / 3), sum_b = (u[3] + u[4]) * (1.f / 6);
    w[0] = u[0] + sum_a + sum_b;
    w[1] = (u[1] - u[2]) * (a * -2 / 3) + (u[3] - u[4]) * (b / 6);
    w[2] = u[5] + 0.5f * sum_a + 2.f * sum_b;
  }
};

struct Input {  // B'
  static constexpr int kIn = 6, kOut = 6;
  INLINE static void line(const Vector* d, Vector* v) {
    Vector even_a = d[4] - 2.f * d[2], odd_a = d[3] - 2.f * d[1];
    Vector even_b = d[4] - 0.5f * d[2], odd_b = d[3] - 0.5f * d[1];
    v[0] = d[0] + d[4] - 2.5f * d[2];
    v[1] = even_a + a * odd_a, v[2] = even_a - a * odd_a;
    v[3] = even_b + b * odd_b, v[4] = even_b - b * odd_b;
    v[5] = d[1] + d[5] - 2.5f * d[3];
  }
};

struct InputBack {  // B
  static constexpr int kIn = 6, kOut = 6;
  INLINE static void line(const Vector* v, Vector* d) {
    Vector sum_a = v[1] + v[2], gap_a = v[1] - v[2], sum_b = v[3] + v[4], gap_b = v[3] - v[4];
    d[0] = v[0];
    d[1] = v[5] - b * gap_a - a * gap_b;
    d[2] = -2.5f * v[0] - 2.f * sum_a - 0.5f * sum_b;
    d[3] = -2.5f * v[5] + a * gap_a + b * gap_b;
    d[4] = v[0] + sum_a + sum_b;
    d[5] = v[5];
  }
};

struct Output {  // A'
  static constexpr int kIn = 6, kOut = 4;
  INLINE static void line(const Vector* m, Vector* y) {
    Vector sum_a = m[1] + m[2], gap_a = m[1] - m[2], sum_b = m[3] + m[4], gap_b = m[3] - m[4];
    y[0] = m[0] + sum_a + sum_b;
    y[1] = a * gap_a + b * gap_b;
    y[2] = 0.5f * sum_a + 2.f * sum_b;
    y[3] = m[5] + a / 2 * gap_a + 2 * b * gap_b;
  }
};

struct OutputBack {  // A
  static constexpr int kIn = 4, kOut = 6;
  INLINE static void line(const Vector* y, Vector* m) {
    Vector even_a = y[0] + 0.5f * y[2], odd_a = y[1] + 0.5f * y[3];
    Vector even_b = y[0] + 2.f * y[2], odd_b = y[1] + 2.f * y[3];
    m[0] = y[0];
    m[1] = even_a + a * odd_a, m[2] = even_a - a * odd_a;
    m[3] = even_b + b * odd_b, m[4] = even_b - b * odd_b;
    m[5] = y[3];
  }
};

// Applies a matrix to the columns of a square, and then to its rows, for kLanes channels at once.
template <class Matrix, class Read, class Write>
INLINE inline void transform(Read read, Write write) {
  Vector half[Matrix::kOut][Matrix::kIn], in[Matrix::kIn], out[Matrix::kOut];
  ROLLED_FOR (int j = 0; j < Matrix::kIn; j++) {
    UNROLLED_FOR (int i = 0; i < Matrix::kIn; i++) in[i] = read(i, j);
    Matrix::line(in, out);
    UNROLLED_FOR (int i = 0; i < Matrix::kOut; i++) half[i][j] = out[i];
  }
  ROLLED_FOR (int i = 0; i < Matrix::kOut; i++) {
    Matrix::line(half[i], out);
    UNROLLED_FOR (int j = 0; j < Matrix::kOut; j++) write(i, j, out[j]);
  }
}

// Transformed weights are [36, out / kBlock, in, kBlock]. Calls visit(place in a tap, in a point).
template <class Visit>
INLINE inline void each_weight(const Layer& layer, Visit visit) {
  const long in = layer.in.channels, out = layer.out.channels;
  for (long i = 0; i < in; i++)
    for (long o = 0; o < out; o += kLanes)
      visit(i * out + o, (o / kBlock * in + i) * kBlock + o % kBlock);
}

APART inline void transform_weights(const Layer layer, float* u) {
  const long pairs = layer.pairs();
  each_weight(layer, [&](long from, long to) INLINE {
    transform<Weights>(
        [&](int i, int j) INLINE { return load(layer.weights + (3 * i + j) * pairs + from); },
        [&](int i, int j, Vector v) INLINE { store(u + (6 * i + j) * pairs + to, v); });
  });
}

APART inline void restore_weight_gradient(const Layer layer, const float* du, float* dw) {
  const long pairs = layer.pairs();
  each_weight(layer, [&](long to, long from) INLINE {
    transform<WeightsBack>(
        [&](int i, int j) INLINE { return load(du + (6 * i + j) * pairs + from); },
        [&](int i, int j, Vector v) INLINE { store(dw + (3 * i + j) * pairs + to, v); });
  });
}

// To [36, in / kBlock, out, kBlock].
inline void transpose_weights(const Layer& layer, float* u, float* transposed) {
  const long in = layer.in.channels, out = layer.out.channels;
  for (long point = 0; point < kPoints * in * out; point += in * out)
    for (long i = 0; i < in; i += kBlock)
      for (long o = 0; o < out; o += kBlock)
        copy({u + point + o * in + i * kBlock, kBlock, 1},
             {transposed + point + i * out + o * kBlock, 1, kBlock}, kBlock, kBlock);
}

// Transformed tiles are [channels / kBlock, 36, kTiles + 1, kBlock]. The spare tile keeps the
// points out of one cache set.
constexpr long kPoint = (kTiles + 1) * kBlock, kPlane = kPoints * kPoint;

// Some of the tiles of several images, which are numbered along their rows.
struct Tiles {
  long first, count, down, across;

  // Calls visit(place in the images, place in a point, channel, rows, columns) for each vector.
  // A tile at the edge has fewer than `Side` rows or columns inside its image.
  template <int Side, class Visit>
  INLINE void each(const Shape shape, Visit visit) const {
    long image = first / (down * across), y = first / across % down, x = first % across;
    for (long tile = 0; tile < count; tile++) {
      const long corner = image * shape.size() + 4 * y * shape.row() + 4 * x * shape.channels;
      const long rows = shape.height - 4 * y, columns = shape.width - 4 * x;
      if (rows >= Side && columns >= Side)  // With constants, this copy checks no bounds.
        for (long c = 0; c < shape.channels; c += kLanes)
          visit(corner + c, c / kBlock * kPlane + tile * kBlock + c % kBlock, c, Side, Side);
      else
        for (long c = 0; c < shape.channels; c += kLanes)
          visit(corner + c, c / kBlock * kPlane + tile * kBlock + c % kBlock, c, rows, columns);
      if (++x == across) x = 0, y++;
      if (y == down) y = 0, image++;
    }
  }

  template <class Matrix>
  APART void gather(const Shape shape, const float* images, float* points) const {
    const long row = shape.row(), pixel = shape.channels;
    each<Matrix::kIn>(shape, [&](long from, long to, long, long rows, long columns) INLINE {
      transform<Matrix>(
          [&](int i, int j) INLINE {
            return i < rows && j < columns ? load(images + from + i * row + j * pixel) : Vector{};
          },
          [&](int i, int j, Vector v) INLINE { store(points + to + (6 * i + j) * kPoint, v); });
    });
  }

  // Calls write(address, channel, value) for each output inside its image.
  template <class Matrix, class Write>
  APART void scatter(const Shape shape, const float* points, float* images, Write write) const {
    const long row = shape.row(), pixel = shape.channels;
    each<Matrix::kOut>(
        shape, [&](long to, long from, long channel, long rows, long columns) INLINE {
          transform<Matrix>([&](int i, int j)
                                INLINE { return load(points + from + (6 * i + j) * kPoint); },
                            [&](int i, int j, Vector v) INLINE {
                              if (i < rows && j < columns)
                                write(images + to + i * row + j * pixel, channel, v);
                            });
        });
  }
};

template <class Visit>
INLINE inline void in_batches(const Layer& layer, long images, Visit visit) {
  const long down = divide_up(layer.out.height, 4), across = divide_up(layer.out.width, 4);
  const long tiles = images * down * across, size = divide_up(tiles, divide_up(tiles, kTiles));
  for (long first = 0; first < tiles; first += size)
    visit(Tiles{first, least(size, tiles - first), down, across});
}

// About how many steps `forward` gives a Lookahead. The gradients give twice as many.
inline long steps(const Layer& layer, long images) {
  return images * layer.out.height * layer.out.width / 16 * kPoints / kTiles;
}

inline long scratch_size(const Layer& layer) {
  return (layer.in.channels + layer.out.channels) / kBlock * kPlane;
}

// At each point, `to` = `from` @ `weights`.
APART inline void mix_channels(long tiles, long in, long out, const float* from,
                               const float* weights, float* to, Lookahead& ahead) {
  for (long point = 0; point < kPoints; point++, weights += in * out, ahead.step())
    by_blocks<kPair>(out, [&](auto blocks, long c) INLINE {
      multiply<kRows, blocks.value>({tiles,
                                     kBlock,
                                     in / kBlock,
                                     {from + point * kPoint, kBlock, 1, kPlane},
                                     {weights + c * in, kBlock, kBlock * kBlock, in * kBlock},
                                     {to + c / kBlock * kPlane + point * kPoint, kBlock, kPlane}});
    });
}

// At each point, `du` += the transpose of `v` @ `dm`.
APART inline void add_outer_products(long tiles, long in, long out, const float* v, const float* dm,
                                     float* du, Lookahead& ahead) {
  for (long point = 0; point < kPoints * kPoint; point += kPoint, du += in * out, ahead.step())
    by_blocks<kPair>(out, [&](auto blocks, long c) INLINE {
      for (long i = 0; i < in; i += kBlock) {
        float* to = du + c * in + i * kBlock;
        multiply<kPair == 2 ? kBlock / blocks.value : kRows, blocks.value>(
            {kBlock,
             tiles,
             1,
             {v + i / kBlock * kPlane + point, 1, kBlock, 0},
             {dm + c / kBlock * kPlane + point, kBlock, 0, kPlane},
             {to, kBlock, in * kBlock},
             {to, kBlock}});
      }
    });
}

// `u` is from transform_weights.
inline void forward(const Layer& layer, const float* u, long images, const float* x, float* y,
                    float* scratch, Lookahead& ahead) {
  const long in = layer.in.channels, out = layer.out.channels;
  float *v = scratch, *m = scratch + in / kBlock * kPlane;
  in_batches(layer, images, [&](const Tiles& tiles) {
    tiles.gather<Input>(layer.in, x, v);
    mix_channels(tiles.count, in, out, v, u, m, ahead);
    const float *bias = layer.bias, floor = layer.activation == kRelu ? 0 : -__builtin_inff();
    tiles.scatter<Output>(layer.out, m, y, [=](float* to, long channel, Vector value) INLINE {
      value += load(bias + channel);
      store(to, value < floor ? Vector{} : value);
    });
  });
}

// Adds to `du`, which has the shape of `u`, and to `dx`. `dy` is the gradient before the activation.
inline void add_gradients(const Layer& layer, const float* transposed, long images, const float* x,
                          const float* dy, float* du, float* dx, float* scratch, Lookahead& ahead) {
  const long in = layer.in.channels, out = layer.out.channels;
  float *v = scratch, *dm = scratch + in / kBlock * kPlane;
  in_batches(layer, images, [&](const Tiles& tiles) {
    tiles.gather<Input>(layer.in, x, v);
    tiles.gather<OutputBack>(layer.out, dy, dm);
    add_outer_products(tiles.count, in, out, v, dm, du, ahead);
    mix_channels(tiles.count, out, in, dm, transposed, v, ahead);  // `v` is free for its gradient.
    tiles.scatter<InputBack>(
        layer.in, v, dx, [](float* to, long, Vector value) INLINE { store(to, load(to) + value); });
  });
}

}  // namespace drqv2::winograd
