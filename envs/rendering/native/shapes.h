// Where rays meet a plane, a sphere, a capsule, an ellipsoid, a cylinder or a box.
#pragma once
#include "lanes.h"

namespace tracer {

enum Kind { kHidden = -1, kPlane = 0, kSphere = 2, kCapsule, kEllipsoid, kCylinder, kBox };  // mjtGeom
constexpr float kTiny = 1e-15f;

struct Rays {
  Points start, heading;
  INLINE Points at(Real distance) const { return start + heading * distance; }
};

struct Shape {
  int kind;
  Point centre, size;
  Turn turn;

  INLINE Rays own(const Rays& rays) const {
    return {turn.to_own(rays.start - centre), turn.to_own(rays.heading)};
  }
};

// The nearest of the surfaces that it has been offered. A distance below 0 is a miss.
struct Meeting {
  Real distance = each(-1);
  Points normal = {};

  INLINE Mask found() const { return distance >= 0; }
  INLINE void offer(Real other, Mask on_surface, Points its_normal) {
    const Mask nearer = on_surface & (other >= 0) & (~found() | (other < distance));
    distance = nearer ? other : distance, normal = choose(nearer, its_normal, normal);
  }
};

// The two distances t at which a t^2 + 2 b t + c = 0.
struct Crossings {
  Real entry = each(-1), exit = each(-1);

  INLINE Crossings(Real a, Real b, Real c) {
    const Real square = b * b - a * c;
    const Mask crosses = square >= kTiny;
    if (!any(crosses)) return;
    const Real half = root(square), scale = 1 / (a != 0 ? a : each(kTiny));
    entry = crosses ? (-b - half) * scale : entry, exit = crosses ? (-b + half) * scale : exit;
  }
  INLINE Real first() const { return entry >= 0 ? entry : exit; }
};

// `from` is measured from the ball's centre.
INLINE Crossings through_ball(Points from, Points heading, float radius_squared) {
  return {dot(heading, heading), dot(heading, from), dot(from, from) - radius_squared};
}

// The round side of a capsule or a cylinder, which stand along their own z.
INLINE void offer_tube(Meeting& meeting, const Rays& own, Point size) {
  const Points p = own.start, v = own.heading;
  const Real distance = Crossings(v.x * v.x + v.y * v.y, v.x * p.x + v.y * p.y,
                                  p.x * p.x + p.y * p.y - size.x * size.x)
                            .first();
  const Points place = own.at(distance);
  meeting.offer(distance, size_of(place.z) <= size.y, {place.x, place.y, {}});
}

INLINE Meeting meet_plane(const Rays& own, Point size) {
  Meeting meeting;
  const Real distance = -own.start.z / own.heading.z;
  const Points place = own.at(distance);
  const Mask inside = (size_of(place.x) <= size.x) & (size_of(place.y) <= size.y);
  meeting.offer(distance, inside & (own.heading.z <= -kTiny), each({0, 0, 1}));
  return meeting;
}

INLINE Meeting meet_capsule(const Rays& own, Point size) {
  Meeting meeting;
  offer_tube(meeting, own, size);
  for (float end = 1; end >= -1; end -= 2) {
    const Point middle = {0, 0, end * size.y};
    const Crossings ball = through_ball(own.start - middle, own.heading, size.x * size.x);
    for (int far = 0; far < 2; far++) {
      const Real distance = far ? ball.exit : ball.entry;
      const Points place = own.at(distance);
      meeting.offer(distance, end * place.z >= size.y, place - middle);
    }
  }
  return meeting;
}

INLINE Meeting meet_ellipsoid(const Rays& own, Point size) {
  const Point weights = Point{1, 1, 1} / (size * size);
  const Points pull = weights * own.heading;
  const Real outside = dot(weights * own.start, own.start) - 1;
  const Real distance = Crossings(dot(pull, own.heading), dot(pull, own.start), outside).first();
  return {distance, weights * own.at(distance)};
}

INLINE Meeting meet_cylinder(const Rays& own, Point size) {
  Meeting meeting;
  for (float end = -1; end <= 1; end += 2) {
    const Real distance = (end * size.y - own.start.z) / own.heading.z;
    const Points place = own.at(distance);
    const Mask on_lid = place.x * place.x + place.y * place.y <= size.x * size.x;
    meeting.offer(distance, on_lid & (size_of(own.heading.z) > kTiny), each({0, 0, end}));
  }
  offer_tube(meeting, own, size);
  return meeting;
}

INLINE Meeting meet_box(const Rays& own, Point size) {
  Meeting meeting;
#pragma unroll
  for (int axis = 0; axis < 3; axis++)
    for (float side = -1; side <= 1; side += 2) {
      const int one = (axis + 1) % 3, other = (axis + 2) % 3;
      const Real distance = (side * size[axis] - own.start[axis]) / own.heading[axis];
      const Points place = own.at(distance);
      const Mask on_face = (size_of(place[one]) <= size[one]) & (size_of(place[other]) <= size[other]);
      const Point outward = Point{float(axis == 0), float(axis == 1), float(axis == 2)} * side;
      meeting.offer(distance, on_face & (size_of(own.heading[axis]) > kTiny), each(outward));
    }
  return meeting;
}

// The squared radius of a ball that holds the shape. Most rays pass it by, and cost no more.
INLINE float reach_squared(int kind, Point size) {
  if (kind == kSphere) return size.x * size.x;
  if (kind == kCapsule) return (size.x + size.y) * (size.x + size.y);
  return kind == kCylinder ? size.x * size.x + size.y * size.y : dot(size, size);
}

// Calls found(distance, normal, mask) if any of the `wanted` rays meets the shape from outside.
template <class Found>
INLINE void meet(const Shape& shape, const Rays& rays, Mask wanted, Found found) {
  const int kind = shape.kind;
  Meeting meeting;
  if (kind != kPlane) {
    const float reach = reach_squared(kind, shape.size);
    meeting.distance = through_ball(rays.start - shape.centre, rays.heading, reach).first();
    if (!any(wanted &= meeting.found())) return;
  }
  if (kind != kSphere) {
    const Rays own = shape.own(rays);
    meeting = kind == kPlane       ? meet_plane(own, shape.size)
              : kind == kCapsule   ? meet_capsule(own, shape.size)
              : kind == kEllipsoid ? meet_ellipsoid(own, shape.size)
              : kind == kCylinder  ? meet_cylinder(own, shape.size)
                                   : meet_box(own, shape.size);
    if (!any(wanted &= meeting.found())) return;
  }
  const Points normal = kind == kSphere  ? unit(rays.at(meeting.distance) - shape.centre)
                        : kind == kPlane ? each(shape.turn.z_axis())
                                         : shape.turn.to_world(unit(meeting.normal));
  found(meeting.distance, normal, wanted & ~(dot(rays.heading, normal) > 0));
}

}  // namespace tracer
