// Sixteen rays' numbers at a time, and points in space that are made of those or of plain floats.
#pragma once

#define INLINE __attribute__((always_inline)) inline

namespace tracer {

constexpr int kRays = 16;
typedef float Real __attribute__((vector_size(4 * kRays)));
typedef int Whole __attribute__((vector_size(4 * kRays)));
typedef Whole Mask;  // -1 where a comparison holds, and otherwise 0.

INLINE Real each(float x) { return Real{} + x; }
INLINE bool any(Mask mask) { return __builtin_reduce_or(mask >> 31); }
INLINE Real root(Real x) { return __builtin_elementwise_sqrt(x); }
INLINE Real size_of(Real x) { return __builtin_elementwise_abs(x); }
INLINE Real fraction(Real x) { return x - __builtin_elementwise_floor(x); }
INLINE Real at_least(Real x, float low) { return x > low ? x : each(low); }  // NaN becomes `low`.
INLINE Real within(Real x, float low, float high) { return x > high ? each(high) : at_least(x, low); }
INLINE Real real(Whole x) { return __builtin_convertvector(x, Real); }
INLINE Whole whole(Real x) { return __builtin_convertvector(x, Whole); }

// By the C library, ray by ray, since any other power would round otherwise. Elsewhere it is 0.
INLINE Real power(Real base, Real exponent, Mask where) {
  Real result = {};
  if (any(where))
    for (int ray = 0; ray < kRays; ray++)
      if (where[ray]) result[ray] = __builtin_powf(base[ray], exponent[ray]);
  return result;
}

template <class T>
struct Triple {
  T x, y, z;
  INLINE T operator[](int axis) const { return axis == 0 ? x : axis == 1 ? y : z; }
  INLINE Triple operator-() const { return {-x, -y, -z}; }
};
typedef Triple<float> Point;  // Also a direction or a colour.
typedef Triple<Real> Points;

#define FOR_EACH_AXIS(op)                                                      \
  template <class A, class B>                                                  \
  INLINE auto operator op(Triple<A> a, Triple<B> b) {                          \
    return Triple<decltype(a.x op b.x)>{a.x op b.x, a.y op b.y, a.z op b.z};   \
  }                                                                            \
  template <class A, class B>                                                  \
  INLINE auto operator op(Triple<A> a, B b) {                                  \
    return Triple<decltype(a.x op b)>{a.x op b, a.y op b, a.z op b};           \
  }
FOR_EACH_AXIS(+) FOR_EACH_AXIS(-) FOR_EACH_AXIS(*) FOR_EACH_AXIS(/)
#undef FOR_EACH_AXIS

template <class A, class B>
INLINE auto dot(Triple<A> a, Triple<B> b) {
  return a.x * b.x + a.y * b.y + a.z * b.z;
}
INLINE Points each(Point p) { return {each(p.x), each(p.y), each(p.z)}; }
INLINE Points unit(Points p) { return p / root(dot(p, p)); }
INLINE Points choose(Mask mask, Points a, Points b) {
  return {mask ? a.x : b.x, mask ? a.y : b.y, mask ? a.z : b.z};
}

struct Turn {  // A rotation matrix, by its rows.
  Point first, second, third;

  static Turn of_quaternion(const float* q) {
    const float w = q[0], x = q[1], y = q[2], z = q[3];
    return {{w * w + x * x - y * y - z * z, 2 * (x * y - w * z), 2 * (x * z + w * y)},
            {2 * (x * y + w * z), w * w - x * x + y * y - z * z, 2 * (y * z - w * x)},
            {2 * (x * z - w * y), 2 * (y * z + w * x), w * w - x * x - y * y + z * z}};
  }

  INLINE Point z_axis() const { return {first.z, second.z, third.z}; }
  INLINE Points to_world(Points p) const { return {dot(first, p), dot(second, p), dot(third, p)}; }
  INLINE Points to_own(Points p) const { return first * p.x + second * p.y + third * p.z; }
};

}  // namespace tracer
