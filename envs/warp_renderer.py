"""Ray traces frames on the CPU with mujoco-warp, which needs no system library."""

from typing import Any

import mujoco_warp
import numpy as np
import warp
from numpy.typing import NDArray

from drqv2.warp_runtime import start_warp

# Physics stays in ordinary MuJoCo. These are what it, or a task's reset, changes in the picture.
_DATA_FIELDS = ("geom_xpos", "geom_xquat", "cam_xpos", "cam_xmat", "light_xpos", "light_xdir")
_MODEL_FIELDS = ("geom_size", "geom_rgba", "mat_rgba")
_SAMPLES_PER_AXIS = 2  # GL smooths edges too. With 1, thin parts flicker in small images.


class WarpRenderer:
    description = "mujoco-warp on the CPU"

    def __init__(self, physics: Any, camera: int) -> None:
        start_warp()
        self._camera = camera
        self._drawings: dict[int, Any] = {}  # By image size.
        with warp.ScopedDevice("cpu"):
            self._model = mujoco_warp.put_model(physics.model.ptr)
            self._data = mujoco_warp.make_data(physics.model.ptr)
        # On the CPU, `numpy()` is a view of Warp's own memory.
        self._model_views = {name: getattr(self._model, name).numpy() for name in _MODEL_FIELDS}
        self._data_views = {name: getattr(self._data, name).numpy() for name in _DATA_FIELDS}

    def render(self, physics: Any, size: int) -> NDArray[np.uint8]:
        for source, views in ((physics.model, self._model_views), (physics.data, self._data_views)):
            for name, view in views.items():
                view[...] = getattr(source.ptr, name).reshape(view.shape)
        if size not in self._drawings:
            self._drawings[size] = self._record(physics, size)
        graph, _, bgra = self._drawings[size]
        warp.capture_launch(graph)
        return np.ascontiguousarray(bgra[..., 2::-1])

    def _record(self, physics: Any, size: int) -> tuple[Any, Any, NDArray[np.uint8]]:
        """A graph of the launches, which replays with no Python, its context and its picture."""
        with warp.ScopedDevice("cpu"):
            context = mujoco_warp.create_render_context(
                physics.model.ptr,
                cam_res=(size, size),
                cam_active=[self._camera],
                render_rgb=True,
                render_depth=False,
                render_seg=False,
                use_shadows=True,
                render_skybox=True,
                samples_per_pixel=_SAMPLES_PER_AXIS,
            )
            with warp.ScopedCapture(force_module_load=False) as capture:
                mujoco_warp.refit_bvh(self._model, self._data, context)
                mujoco_warp.render(self._model, self._data, context)
        bgra = context.rgb_data.numpy().view(np.uint8).reshape(size, size, 4)
        return capture.graph, context, bgra
