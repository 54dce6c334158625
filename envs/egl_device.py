"""Finds the EGL device that is the job's GPU. EGL ignores CUDA_VISIBLE_DEVICES by itself."""

import ctypes
from ctypes import POINTER, byref, c_int, c_ssize_t, c_uint, c_void_p

_EGL_CUDA_DEVICE_NV = 0x323A
MOST_DEVICES = 64


def index_of_first_cuda_device(library: str = "libEGL.so.1") -> int | None:
    """The driver numbers GPUs as CUDA does, whether the job names them by index or by UUID."""
    try:
        find = ctypes.CDLL(library).eglGetProcAddress
    except OSError:
        return None
    find.restype = c_void_p
    addresses = find(b"eglQueryDevicesEXT"), find(b"eglQueryDeviceAttribEXT")
    if not all(addresses):
        return None
    list_devices = ctypes.CFUNCTYPE(c_uint, c_int, c_void_p, POINTER(c_int))(addresses[0])
    read = ctypes.CFUNCTYPE(c_uint, c_void_p, c_int, POINTER(c_ssize_t))(addresses[1])
    devices, count, ordinal = (c_void_p * MOST_DEVICES)(), c_int(), c_ssize_t()
    list_devices(MOST_DEVICES, devices, byref(count))
    for index in range(count.value):
        if read(devices[index], _EGL_CUDA_DEVICE_NV, byref(ordinal)) and ordinal.value == 0:
            return index
    return None
