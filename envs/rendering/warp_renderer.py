"""Ray traces scenes with mujoco-warp, which needs no system library."""

from typing import Any

import mujoco_warp
import numpy as np
import warp
from numpy.typing import NDArray

from drqv2.envs.rendering.stage import MODEL_FIELDS, Stage
from drqv2.system.warp_runtime import start_warp

_SAMPLES_PER_AXIS = 2  # GL smooths edges too. With 1, thin parts flicker in small images.


class Canvas:
    """Room for `count` scenes on Warp's current device. `fields` are their parts."""

    def __init__(self, stage: Stage, count: int) -> None:
        self._stage, self._count = stage, count
        self._model = mujoco_warp.put_model(stage.model, dict.fromkeys(MODEL_FIELDS, count))
        self._data = mujoco_warp.make_data(stage.model, count)
        self.fields = {
            name: getattr(self._model if name in MODEL_FIELDS else self._data, name)
            for name in stage.widths
        }

    def context(self, camera: int, size: int, segments: bool = False) -> Any:
        """Its `rgb_data` will have a word for each pixel, or its `seg_data` a geom and a kind."""
        return mujoco_warp.create_render_context(
            self._stage.model,
            nworld=self._count,
            cam_res=(size, size),
            cam_active=[camera],
            render_rgb=not segments,
            render_depth=False,
            render_seg=segments,
            use_shadows=True,
            render_skybox=True,
            samples_per_pixel=1 if segments else _SAMPLES_PER_AXIS,
        )

    def draw(self, context: Any) -> None:
        mujoco_warp.refit_bvh(self._model, self._data, context)
        mujoco_warp.render(self._model, self._data, context)


class WarpPainter:
    """Draws `count` scenes of one stage in one call."""

    def __init__(
        self, stage: Stage, camera: int, count: int = 1, may_use_gpu: bool = False
    ) -> None:
        start_warp()
        self._camera, self._count = camera, count
        on_gpu = may_use_gpu and warp.is_cuda_available()
        self._device = warp.get_device("cuda:0" if on_gpu else "cpu")
        self.description = f"mujoco-warp on {self._device.name if on_gpu else 'the CPU'}"
        with warp.ScopedDevice(self._device):
            self._canvas = Canvas(stage, count)
        self._inputs = {name: self._on_host(x) for name, x in self._canvas.fields.items()}
        # On the host, `numpy()` is a view of Warp's own memory.
        self._views = [array.numpy().reshape(count, -1) for array in self._inputs.values()]
        self._drawings: dict[tuple[int, bool], Any] = {}

    def draw(self, scenes: NDArray[np.float32], size: int) -> NDArray[np.uint8]:
        """[count, scene] -> [count, size, size, 3]"""
        bgra = self._traced(scenes, size, segments=False).view(np.uint8)
        rgb = np.empty((self._count, size, size, 3), np.uint8)
        for channel in range(3):  # Four times as quick as a copy of the reversed view.
            rgb[..., channel] = bgra[..., 2 - channel]
        return rgb

    def geoms(self, scenes: NDArray[np.float32], size: int) -> NDArray[np.int32]:
        return self._traced(scenes, size, segments=True)[..., 0].copy()

    def _traced(self, scenes: NDArray[np.float32], size: int, segments: bool) -> NDArray[Any]:
        start = 0
        for view in self._views:
            view[...] = scenes[:, start : (start := start + view.shape[1])]
        if (size, segments) not in self._drawings:
            self._drawings[size, segments] = self._record(size, segments)
        graph, _, words = self._drawings[size, segments]
        warp.capture_launch(graph)
        if self._device.is_cuda:  # Not the whole device, where JAX's updates are under way.
            warp.synchronize_stream(self._device.stream)
        return np.asarray(words)

    def _on_host(self, array: Any) -> Any:
        return warp.empty_like(array, device="cpu", pinned=self._device.is_cuda)

    def _record(self, size: int, segments: bool) -> tuple[Any, Any, NDArray[Any]]:
        """A graph of the copies and launches, which replays with no Python, and its arrays."""
        with warp.ScopedDevice(self._device):
            context = self._canvas.context(self._camera, size, segments)
            result = context.seg_data if segments else context.rgb_data
            pictures = self._on_host(result)
            with warp.ScopedCapture(force_module_load=False) as capture:
                for name, array in self._inputs.items():
                    warp.copy(self._canvas.fields[name], array)
                self._canvas.draw(context)
                warp.copy(pictures, result)
        words = pictures.numpy().reshape(self._count, size, size, -1)
        return capture.graph, (context, pictures), words


class WarpRenderer:
    """For one environment, on the CPU."""

    def __init__(self, stage: Stage, camera: int) -> None:
        self._stage, self._painter = stage, WarpPainter(stage, camera)
        self.description = self._painter.description

    def render(self, physics: Any, size: int) -> NDArray[np.uint8]:
        image: NDArray[np.uint8] = self._painter.draw(self._stage.capture(physics)[None], size)[0]
        return image

    def geoms(self, physics: Any, size: int) -> NDArray[np.int32]:
        geoms: NDArray[np.int32] = self._painter.geoms(self._stage.capture(physics)[None], size)[0]
        return geoms
