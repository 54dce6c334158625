"""A task's scene as Warp can draw it: its sites and tendons become geoms."""

from collections.abc import Callable
from typing import Any

import mujoco
import numpy as np
from numpy.typing import NDArray

# What physics, or a task's reset, changes in the picture. A scene is these, one after another.
DATA_FIELDS = ("geom_xpos", "geom_xquat", "cam_xpos", "cam_xmat", "light_xpos", "light_xdir")
MODEL_FIELDS = ("geom_size", "geom_rgba", "mat_rgba")
SHOWN_GROUPS = 3  # GL and Warp both draw groups 0 to 2.

Scene = NDArray[np.float32]
Source = Callable[[], tuple[str, dict[str, bytes]]]  # Gives a model's XML and its files.


class Stage:
    """`model` is for drawing alone. It has the task's geoms, then the sites, then the tendons."""

    def __init__(self, physics: Any, source: Source) -> None:
        model = physics.model.ptr
        self.sites = np.flatnonzero(model.site_group < SHOWN_GROUPS)
        self.pieces = _most_tendon_pieces(model)
        self._extras = len(self.sites) + self.pieces
        self.model = self._with_extra_geoms(model, source) if self._extras else model
        self._tendons = mujoco.MjvScene(model, self.pieces) if self.pieces else None
        self._tendons_alone = mujoco.MjvOption()
        self._tendons_alone.geomgroup[:] = self._tendons_alone.sitegroup[:] = 0
        self._tendons_alone.flags[mujoco.mjtVisFlag.mjVIS_RANGEFINDER] = False
        self.widths = {name: len(part) for name, part in self.parts(physics).items()}

    def capture(self, physics: Any) -> Scene:
        return np.concatenate(list(self.parts(physics).values()), dtype=np.float32)

    def parts(self, physics: Any) -> dict[str, NDArray[Any]]:
        model, data = physics.model.ptr, physics.data.ptr
        parts = {name: getattr(data, name).ravel() for name in DATA_FIELDS}
        parts |= {name: getattr(model, name).ravel() for name in MODEL_FIELDS}
        for name, extra in self._extra_geoms(model, data).items() if self._extras else ():
            parts[name] = np.concatenate([parts[name], extra.ravel()])
        return parts

    def _extra_geoms(self, model: Any, data: Any) -> dict[str, NDArray[Any]]:
        sites, count = self.sites, len(self.sites)
        places, turns = np.zeros((self._extras, 3)), np.tile([1.0, 0, 0, 0], (self._extras, 1))
        sizes, colours = np.full((self._extras, 3), 1e-6), np.zeros((self._extras, 4))
        places[:count], turns[:count] = data.site_xpos[sites], data.site_xquat[sites]
        sizes[:count], colours[:count] = model.site_size[sites], model.site_rgba[sites]
        for row, piece in enumerate(self._tendon_pieces(model, data), count):
            places[row], colours[row] = piece.pos, piece.rgba
            sizes[row, :2] = piece.size[[0, 2]]  # A capsule's radius, and half of its length.
            mujoco.mju_mat2Quat(turns[row], piece.mat.astype(float).ravel())
        return {"geom_xpos": places, "geom_xquat": turns, "geom_size": sizes, "geom_rgba": colours}

    def _tendon_pieces(self, model: Any, data: Any) -> list[Any]:
        """The capsules that MuJoCo would give GL. A slack string hangs in many."""
        if self._tendons is None:
            return []
        scene, everything = self._tendons, mujoco.mjtCatBit.mjCAT_ALL
        scene.ngeom = 0
        mujoco.mjv_addGeoms(
            model, data, self._tendons_alone, mujoco.MjvPerturb(), everything, scene
        )
        return list(scene.geoms[: scene.ngeom])

    def _with_extra_geoms(self, model: Any, source: Source) -> Any:
        xml, files = source()
        spec = mujoco.MjSpec.from_string(xml, include=files)
        holder = spec.worldbody.add_body()  # The last, so that the task's geoms keep their numbers.
        kinds = [*model.site_type[self.sites], *[mujoco.mjtGeom.mjGEOM_CAPSULE] * self.pieces]
        for kind in kinds:
            shape = {"type": mujoco.mjtGeom(int(kind)), "size": [1e-3] * 3, "group": 0}
            holder.add_geom(**shape, contype=0, conaffinity=0)
        staged = spec.compile()
        assert staged.ngeom == model.ngeom + self._extras, "The source is another model's."
        staged.geom_matid[model.ngeom :] = [*model.site_matid[self.sites], *[-1] * self.pieces]
        staged.stat.extent = model.stat.extent  # It sets the camera's near plane.
        return staged


def _most_tendon_pieces(model: Any) -> int:
    spatial = model.wrap_type[model.tendon_adr] != mujoco.mjtWrap.mjWRAP_JOINT
    shown = spatial & (model.tendon_group < SHOWN_GROUPS)
    return int(np.maximum(2 * model.tendon_num[shown], model.vis.quality.numslices + 1).sum())
