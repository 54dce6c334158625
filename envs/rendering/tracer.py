"""Draws mujoco-warp's pictures on a CPU with native/tracer.h, which is many times as quick."""

import ctypes
import functools
import logging
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drqv2.envs.rendering.stage import SHOWN_GROUPS, Stage
from drqv2.system.native import build

_log = logging.getLogger(__name__)
_MOST_GEOMS, _HIDDEN, _PLANE, _SKY, _DIRECTIONAL = 256, -1, 0, 2, 1
_SHAPES = {_PLANE, 2, 3, 4, 5, 6}  # MuJoCo's numbers, as are those above.
_PARTS = "geom_xpos geom_size cam_xpos light_xpos light_xdir geom_xquat geom_rgba mat_rgba cam_xmat"


def _struct(*groups: tuple[str, Any]) -> np.dtype[Any]:
    return np.dtype([(name, kind) for names, kind in groups for name in names.split()], align=True)


_TEXTURE = _struct(("rgb", np.uintp), ("width height", "i4"))
_SURFACE = _struct(
    ("texture", _TEXTURE),
    ("kind material scales_texture", "i4"),
    ("repeat", "2f4"),
    ("emission specular shininess", "f4"),
)
_LIGHT = _struct(
    ("type castshadow", "i4"), ("cutoff exponent", "f4"), ("ambient diffuse specular", "3f4")
)
_SCENE = _struct(
    (f"surfaces lights {_PARTS}", np.uintp),
    ("sky", _TEXTURE),
    ("headlight", _LIGHT),
    ("geoms light_count camera", "i4"),
    ("fovy near far depth", "f4"),
)


def can_trace(model: Any, camera: int) -> bool:
    """It knows only what the suite's tasks need. Meshes, for one, are left to mujoco-warp."""
    shown = np.flatnonzero(model.geom_group < SHOWN_GROUPS)
    planes = shown[model.geom_type[shown] == _PLANE]
    patterned = [geom for geom in shown if _texture_of(model, geom) >= 0]
    shapes = set(model.geom_type[shown]) <= _SHAPES and model.ngeom <= _MOST_GEOMS
    floors = set(patterned) <= set(planes) and (model.geom_size[planes, :2] > 0).all()
    textures = _SKY in model.tex_type and ((model.tex_nchannel == 3) & (model.tex_width > 1)).all()
    lights = model.light_active.all() and (model.light_type <= _DIRECTIONAL).all()
    lights = lights and model.vis.headlight.active and (model.light_attenuation == (1, 0, 0)).all()
    pinhole = not (model.cam_projection[camera] or model.cam_sensorsize[camera].any())
    known = shapes and floors and textures and lights and pinhole and not model.nflex
    return bool(known and _functions())


class Tracer:
    """For one environment. Each struct here has its twin in the header."""

    description = "mujoco-warp on the CPU"  # Runs compare this to tell whether pictures changed.

    def __init__(self, stage: Stage, camera: int) -> None:
        model, self._stage = stage.model, stage
        self._draw, self._name_geoms = _functions()
        self._moment = np.zeros(sum(stage.widths.values()), np.float32)
        self._surfaces, self._lights = _surfaces(model), np.zeros(model.nlight, _LIGHT)
        for name in _LIGHT.names or ():
            self._lights[name] = getattr(model, f"light_{name}")
        scene = self._scene = np.zeros((), _SCENE)
        scene["surfaces"], scene["lights"] = self._surfaces.ctypes.data, self._lights.ctypes.data
        starts = np.cumsum([0, *stage.widths.values()])
        for name, start in zip(stage.widths, starts, strict=False):
            scene[name] = self._moment[start:].ctypes.data
        scene["sky"] = _texture(model, list(model.tex_type).index(_SKY))
        lamp = model.vis.headlight
        scene["headlight"] = _DIRECTIONAL, False, 0, 0, lamp.ambient, lamp.diffuse, lamp.specular
        scene["geoms"], scene["light_count"], scene["camera"] = model.ngeom, model.nlight, camera
        near, far = (
            limit * model.stat.extent for limit in (model.vis.map.znear, model.vis.map.zfar)
        )
        scene["fovy"], scene["near"], scene["far"] = model.cam_fovy[camera], near, far
        scene["depth"] = far - near
        self._address = scene.ctypes.data

    def render(self, physics: Any, size: int) -> NDArray[np.uint8]:
        return self._traced(self._draw, physics, np.empty((size, size, 3), np.uint8))

    def geoms(self, physics: Any, size: int) -> NDArray[np.int32]:
        return self._traced(self._name_geoms, physics, np.empty((size, size), np.int32))

    def _traced(self, function: Any, physics: Any, result: NDArray[Any]) -> NDArray[Any]:
        self._moment[:] = self._stage.capture(physics)
        function(self._address, len(result), result.ctypes.data)
        return result


@functools.cache
def _functions() -> list[Any]:
    """Empty if they cannot be built."""
    header = Path(__file__).parent / "native" / "tracer.h"
    kind = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)
    try:
        return [kind(address) for address in build(header, 2, "-ffp-contract=off -Wno-psabi")]
    except Exception as error:  # Whatever goes wrong, mujoco-warp may still draw.
        _log.warning(f"Our ray tracer is off ({error!s:.200}), so pictures take longer.")
        return []


def _surfaces(model: Any) -> NDArray[Any]:
    surfaces = np.zeros(model.ngeom, _SURFACE)
    surfaces["kind"] = np.where(model.geom_group < SHOWN_GROUPS, model.geom_type, _HIDDEN)
    surfaces["material"], surfaces["specular"], surfaces["shininess"] = model.geom_matid, 0.5, 64
    for geom in np.flatnonzero(model.geom_matid >= 0):
        surface, material = surfaces[geom], model.mat(model.geom_matid[geom])
        surface["emission"], surface["shininess"] = (
            material.emission[0],
            128 * material.shininess[0],
        )
        surface["specular"] = material.specular[0] * (material.shininess[0] > 0)
        surface["repeat"], surface["scales_texture"] = material.texrepeat, material.texuniform[0]
        if (number := _texture_of(model, geom)) >= 0:
            surface["texture"] = _texture(model, number)
    return surfaces


def _texture_of(model: Any, geom: Any) -> int:
    material = model.geom_matid[geom]
    return int(model.mat_texid[material, 1]) if material >= 0 else -1


def _texture(model: Any, number: int) -> tuple[int, int, int]:
    """In the model's own memory, which the stage keeps alive."""
    address = model.tex_data[model.tex_adr[number] :].ctypes.data
    return address, model.tex_width[number], model.tex_height[number]
