"""Chooses dm_control's GL backend, and renders with it as the published results did."""

import functools
import importlib
import os
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drqv2.envs.rendering.egl_device import MOST_DEVICES, index_of_first_cuda_device
from drqv2.errors import UserError

_SOFTWARE_DRIVERS = ("llvmpipe", "softpipe", "swrast", "software")
_DEVICE = "MUJOCO_EGL_DEVICE_ID"
_DEVICES_LISTED = 10  # dm_control looks no further.
IN_SOFTWARE = "in software"
NVIDIA_HINT = (
    "Install NVIDIA's EGL driver (libnvidia-gl). In a container, set NVIDIA_DRIVER_CAPABILITIES=all"
)
INSTALL_HINT = "Install EGL (Debian, Ubuntu: apt install libegl1 libegl-mesa0 libgl1-mesa-dri)"


@functools.cache
def load_backend() -> str:
    """Imports MuJoCo with GL if it can, and without if not. Returns why not, or "".

    MuJoCo and dm_control read MUJOCO_GL once, on import, so call this before importing them.
    """
    chosen = {name: os.environ.get(name) for name in ("MUJOCO_GL", _DEVICE)}
    backend = chosen["MUJOCO_GL"] or ("egl" if sys.platform == "linux" else "glfw")
    try:
        if backend in ("disable", "off"):
            _import_with("off")
            return f"MUJOCO_GL is set to {backend}"
        if backend == "egl" and (index := index_of_first_cuda_device()) is not None:
            os.environ.setdefault(_DEVICE, str(index))
        if backend == "egl" and int(os.environ.get(_DEVICE) or 0) >= _DEVICES_LISTED:
            _import_for_a_late_device()
        _import_with(backend)
    except Exception as error:  # PyOpenGL reports a missing library in many ways.
        _import_with("off")
        return f"{backend} failed to load ({str(error).splitlines()[0]:.120})"
    finally:  # A child process may be given another GPU, and must choose for itself.
        for name, value in chosen.items():
            os.environ.pop(name, None)
            if value:
                os.environ[name] = value
    return ""


def _import_with(backend: str) -> None:
    os.environ["MUJOCO_GL"] = backend
    importlib.import_module("dm_control._render")
    importlib.import_module("dm_control.mujoco")


def _import_for_a_late_device() -> None:
    """dm_control opens a display as it is imported. This swaps that for the one that is wanted."""
    wanted = os.environ.pop(_DEVICE)
    _import_with("egl")
    os.environ[_DEVICE] = wanted
    egl: Any = importlib.import_module("dm_control._render.pyopengl.egl_renderer")
    egl.EGL.eglQueryDevicesEXT = functools.partial(egl.EGL.eglQueryDevicesEXT, MOST_DEVICES)
    egl.EGL_DISPLAY = egl.create_initialized_headless_egl_display()


def _unavailable(reason: str) -> UserError:
    return UserError(
        f"OpenGL is not available: {reason}.\n"
        f"{INSTALL_HINT}, or use --renderer=warp on a task that it supports."
    )


class GLRenderer:
    def __init__(self, physics: Any, camera: int, shadow_size: int = 0) -> None:
        if reason := load_backend():
            raise _unavailable(reason)
        self._shadow_size = shadow_size
        self._set_shadows(physics)
        try:
            contexts = physics.contexts
        except Exception as error:
            raise _unavailable(f"no context could be made ({error!s:.120})") from error
        from OpenGL import GL

        with contexts.gl.make_current() as context:
            driver = context.call(GL.glGetString, GL.GL_RENDERER).decode()
        software = any(name in driver.lower() for name in _SOFTWARE_DRIVERS)
        self.description = f"OpenGL {IN_SOFTWARE}: {driver}" if software else f"OpenGL: {driver}"
        self._camera_id = camera
        self._model: Any = None
        self._cameras: dict[int, Any] = {}  # By size. Making one takes milliseconds.

    def render(self, physics: Any, size: int) -> NDArray[np.uint8]:
        image: NDArray[np.uint8] = (
            self._camera(physics, size).render().copy()
        )  # It reuses its buffer.
        return image

    def geoms(self, physics: Any, size: int) -> NDArray[np.int32]:
        import mujoco

        numbers, kinds = np.moveaxis(self._camera(physics, size).render(segmentation=True), -1, 0)
        is_other = ~np.isin(kinds, (-1, int(mujoco.mjtObj.mjOBJ_GEOM)))
        return np.asarray(np.where(is_other, physics.model.ngeom, numbers), np.int32)

    def _camera(self, physics: Any, size: int) -> Any:
        if physics.model is not self._model:  # A manipulation task makes a new one at each reset.
            self._model, self._cameras = physics.model, {}
            self._set_shadows(physics)
        if size not in self._cameras:
            self._cameras[size] = self._new_camera(physics, size)
        return self._cameras[size]

    def _set_shadows(self, physics: Any) -> None:
        """Before the model has a context, which makes the shadow map."""
        if self._shadow_size:
            physics.model.vis.quality.shadowsize = self._shadow_size

    def _new_camera(self, physics: Any, size: int) -> Any:
        buffer = physics.model.vis.global_
        if size > min(buffer.offwidth, buffer.offheight):
            buffer.offwidth = buffer.offheight = size
            _resize_buffer(physics.contexts, size)
        engine = importlib.import_module("dm_control.mujoco.engine")
        return engine.Camera(physics, size, size, self._camera_id)


def _resize_buffer(contexts: Any, size: int) -> None:
    import mujoco

    with contexts.gl.make_current() as context:
        context.call(mujoco.mjr_resizeOffscreen, size, size, contexts.mujoco.ptr)
