// A ray tracer for scenes of a few simple shapes, which draws what mujoco-warp draws.
//
// Its pictures must equal those bit for bit, so each sum and product keeps its order, and none is
// fused. The speed comes from tracing sixteen rays at a time, with no tree over the shapes.
#pragma once
#include "shapes.h"
#include "textures.h"

namespace tracer {

// These three are laid out as in tracer.py.
struct Surface {
  Texture texture;
  int kind, material, scales_texture;
  float repeat_x, repeat_y, emission, specular, shininess;
};

enum LightKind { kSpot, kDirectional };  // mjtLightType

struct Light {
  int kind, casts_shadow;
  float cutoff_degrees, exponent;
  Point ambient, diffuse, specular;
};

struct Scene {
  const Surface* surfaces;
  const Light* lights;
  const Point *geom_xpos, *geom_size, *cam_xpos, *light_xpos, *light_xdir;
  const float *geom_xquat, *geom_rgba, *mat_rgba;
  const Turn* cam_xmat;
  Texture sky;
  Light headlight;
  int geoms, light_count, camera;
  float fovy_degrees, near, far, depth;
};

constexpr int kMostGeoms = 256;
constexpr float kRadians = 3.14159265358979323846 / 180, kInShadow = 0.3f;

class Tracer {
 public:
  explicit Tracer(const Scene& scene) : scene_(scene), view_(scene.cam_xmat[scene.camera]) {
    half_view_ = __builtin_tanf(0.5f * (scene.fovy_degrees * kRadians));
    for (int geom = 0; geom < scene.geoms; geom++) {
      const Surface& surface = scene.surfaces[geom];
      const float* rgba = scene.geom_rgba + 4 * geom;
      const bool is_unset = rgba[0] == 0.5f && rgba[1] == 0.5f && rgba[2] == 0.5f && rgba[3] == 1;
      if (is_unset && surface.material >= 0) rgba = scene.mat_rgba + 4 * surface.material;
      colours_[geom] = {rgba[0], rgba[1], rgba[2]};
      shapes_[geom] = {rgba[3] != 0 ? surface.kind : kHidden, scene.geom_xpos[geom],
                       scene.geom_size[geom], Turn::of_quaternion(scene.geom_xquat + 4 * geom)};
    }
  }

  struct Sight {
    Rays rays;
    Whole geom;  // -1 for the sky.
    Real distance;
    Points normal;
  };

  // Through these cells of a square grid of `side` rays.
  INLINE Sight look(Whole column, Whole row, int side) const {
    const Real across = (real(column) + 0.5f) / float(side), down = (real(row) + 0.5f) * (1.f / side);
    const float width = half_view_ + half_view_;
    const Points own = unit({width * across - half_view_, half_view_ - width * down, each(-1)});
    const Real stretch = 1 / -own.z;
    Sight sight = {{{}, view_.to_world(own)}, Whole{} - 1, scene_.depth * stretch, {}};
    sight.rays.start = scene_.cam_xpos[scene_.camera] + sight.rays.heading * (scene_.near * stretch);
    for (int geom = 0; geom < scene_.geoms; geom++)
      if (shapes_[geom].kind != kHidden)
        meet(shapes_[geom], sight.rays, Mask{} - 1, [&](Real distance, Points normal, Mask met) {
          // Of two surfaces at one place, the later shows, as in OpenGL.
          const Real slack = 1e-6f * at_least(sight.distance, 1);
          met &= (distance < sight.distance - slack) | (size_of(distance - sight.distance) <= slack);
          sight.geom = met ? Whole{} + geom : sight.geom;
          sight.distance = met ? distance : sight.distance;
          sight.normal = choose(met, normal, sight.normal);
        });
    sight.geom |= sight.distance * -own.z > scene_.far - scene_.near;
    return sight;
  }

  // From 0 to 1.
  INLINE Points colour_of(const Sight& sight) const {
    const Mask sky = sight.geom < 0;
    Points colour = {};
    if (any(~sky)) colour = shaded(sight, ~sky);
    return any(sky) ? choose(sky, scene_.sky.toward(sight.rays.heading), colour) : colour;
  }

 private:
  struct Spots {  // Where rays have met surfaces.
    Points place, normal, to_eye, colour;
    Real emission, specular, shininess;
  };

  INLINE Spots spots_of(const Sight& sight, Mask left) const {
    Spots spots = {sight.rays.at(sight.distance), sight.normal, -sight.rays.heading};
    while (any(left)) {
      const int geom = __builtin_reduce_max(left & sight.geom);
      const Mask on_it = sight.geom == geom;
      const Surface& surface = scene_.surfaces[geom];
      Points colour = each(colours_[geom]);
      if (surface.texture.rgb) colour = colour * pattern(surface, shapes_[geom], spots.place);
      spots.colour = choose(on_it, colour, spots.colour);
      spots.emission = on_it ? each(surface.emission) : spots.emission;
      spots.specular = on_it ? each(surface.specular) : spots.specular;
      spots.shininess = on_it ? each(surface.shininess) : spots.shininess;
      left &= ~on_it;
    }
    return spots;
  }

  INLINE static Points pattern(const Surface& surface, const Shape& plane, Points place) {
    const Points own = plane.turn.to_own(place - plane.centre);
    const Point size = plane.size, scale = surface.scales_texture ? size : Point{1, 1, 1};
    const Real u = (own.x + size.x) / (2 * size.x) * (surface.repeat_x * scale.x);
    const Real v = (size.y - own.y) / (2 * size.y) * (surface.repeat_y * scale.y);
    return surface.texture.at(fraction(u), fraction(v));
  }

  // Blinn and Phong's model.
  INLINE Points shaded(const Sight& sight, Mask met) const {
    const Spots spots = spots_of(sight, met);
    Points sum = spots.colour * spots.emission + spots.colour * scene_.headlight.ambient;
    for (int i = 0; i < scene_.light_count; i++) sum = sum + spots.colour * scene_.lights[i].ambient;
    for (int i = 0; i < scene_.light_count; i++)
      add_light(sum, spots, met, scene_.lights[i], scene_.light_xpos[i], scene_.light_xdir[i]);
    add_light(sum, spots, met, scene_.headlight, {}, -view_.z_axis());
    return {within(sum.x, 0, 1), within(sum.y, 0, 1), within(sum.z, 0, 1)};
  }

  INLINE void add_light(Points& sum, const Spots& spots, Mask lit, const Light& light, Point place,
                        Point aim) const {
    Points to_light = each(-aim);
    Real strength = each(1), range = each(1e8f);
    if (light.kind == kSpot) {
      to_light = place - spots.place;
      const Real distance = root(dot(to_light, to_light));
      to_light = to_light / distance, range = distance - 1e-3f;
      const Real in_beam = dot(-to_light, aim);
      lit &= in_beam >= __builtin_cosf(light.cutoff_degrees * kRadians);
      strength = power(at_least(in_beam, 0), each(light.exponent), lit);
    }
    const Real facing = dot(spots.normal, to_light);
    if (!any(lit &= facing > 0)) return;
    if (light.casts_shadow) {
      const Mask dark = blocked({spots.place + spots.normal * 1e-4f, to_light}, range, lit);
      strength = dark ? strength * kInShadow : strength;
    }
    const Real mirrored = at_least(dot(spots.normal, unit(to_light + spots.to_eye)), 0);
    const Real gloss = spots.specular * power(mirrored, spots.shininess, lit & (spots.specular > 0));
    const Points diffuse = spots.colour * (light.diffuse * (facing * strength));
    sum = choose(lit, sum + diffuse + light.specular * (gloss * strength), sum);
  }

  INLINE Mask blocked(const Rays& rays, Real range, Mask wanted) const {
    Mask dark = {};
    for (int geom = 0; geom < scene_.geoms; geom++)
      if (shapes_[geom].kind != kHidden)
        meet(shapes_[geom], rays, wanted & ~dark,
             [&](Real distance, Points, Mask met) { dark |= met & (distance < range); });
    return dark;
  }

  const Scene& scene_;
  const Turn view_;
  float half_view_;
  Shape shapes_[kMostGeoms];
  Point colours_[kMostGeoms];
};

// Calls trace(columns, rows) for each tile of 4x4 pixels, and write(pixel, ray, its result).
template <class Trace, class Write>
INLINE void by_tiles(int side, Trace trace, Write write) {
  const Whole rays = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  for (int top = 0; top < side; top += 4)
    for (int left = 0; left < side; left += 4) {
      const Whole columns = left + rays % 4, rows = top + rays / 4;
      const auto result = trace(columns, rows);
      for (int ray = 0; ray < kRays; ray++)
        if (columns[ray] < side && rows[ray] < side)
          write(long(rows[ray]) * side + columns[ray], ray, result);
    }
}

// Each pixel is the mean of 2x2 rays.
inline void draw(const Scene* scene, int side, unsigned char* rgb) {
  const Tracer tracer(*scene);
  const auto trace = [&](Whole columns, Whole rows) {
    Points sum = {};
#pragma nounroll
    for (int i = 0; i < 4; i++)
      sum = sum + tracer.colour_of(tracer.look(2 * columns + i % 2, 2 * rows + i / 2, 2 * side)) * 255.f;
    const auto level = [](Real x) { return whole(within(x * 0.25f, 0, 255)); };
    return level(sum.x) | level(sum.y) << 8 | level(sum.z) << 16;
  };
  by_tiles(side, trace, [&](long pixel, int ray, const Whole& words) {
    for (int colour = 0; colour < 3; colour++) rgb[3 * pixel + colour] = words[ray] >> 8 * colour;
  });
}

inline void name_geoms(const Scene* scene, int side, int* geoms) {
  const Tracer tracer(*scene);
  by_tiles(
      side, [&](Whole columns, Whole rows) { return tracer.look(columns, rows, side).geom; },
      [&](long pixel, int ray, const Whole& found) { geoms[pixel] = found[ray]; });
}

}  // namespace tracer

extern "C" void* drqv2_function(int number, uint64_t) {
  return number ? reinterpret_cast<void*>(tracer::name_geoms) : reinterpret_cast<void*>(tracer::draw);
}
