"""Finds the EGL device that is the job's GPU. EGL ignores CUDA_VISIBLE_DEVICES by itself."""

import ctypes
import os
import sys
from ctypes import POINTER, byref, c_int, c_ssize_t, c_uint, c_void_p

_EGL_CUDA_DEVICE_NV = 0x323A
_LIBRARY = "libEGL.so.1"
MOST_DEVICES = 64


def prefer_egl() -> None:
    """For a user's simulator, which may read these whenever it first draws."""
    if sys.platform == "linux" and not os.environ.get("MUJOCO_GL") and _cuda_ordinals(_LIBRARY):
        os.environ["MUJOCO_GL"] = "egl"
    if os.environ.get("MUJOCO_GL") == "egl" and (index := index_of_first_cuda_device()) is not None:
        os.environ.setdefault("MUJOCO_EGL_DEVICE_ID", str(index))


def index_of_first_cuda_device(library: str = _LIBRARY) -> int | None:
    """The driver numbers GPUs as CUDA does, whether the job names them by index or by UUID."""
    ordinals = _cuda_ordinals(library)
    return ordinals.index(0) if 0 in ordinals else None


def _cuda_ordinals(library: str) -> list[int | None]:
    """For each EGL device. None for one that CUDA does not know."""
    try:
        find = ctypes.CDLL(library).eglGetProcAddress
    except OSError:
        return []
    find.restype = c_void_p
    addresses = find(b"eglQueryDevicesEXT"), find(b"eglQueryDeviceAttribEXT")
    if not all(addresses):
        return []
    list_devices = ctypes.CFUNCTYPE(c_uint, c_int, c_void_p, POINTER(c_int))(addresses[0])
    read = ctypes.CFUNCTYPE(c_uint, c_void_p, c_int, POINTER(c_ssize_t))(addresses[1])
    devices, count, ordinal = (c_void_p * MOST_DEVICES)(), c_int(), c_ssize_t()
    list_devices(MOST_DEVICES, devices, byref(count))
    return [
        ordinal.value if read(device, _EGL_CUDA_DEVICE_NV, byref(ordinal)) else None
        for device in devices[: count.value]
    ]
