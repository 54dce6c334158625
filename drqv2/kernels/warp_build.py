"""Compiles native/ with the Clang that Warp carries. Warp caches it by source and by processor."""

import ctypes
import sys
from pathlib import Path

import jax
import warp

SOURCES = Path(__file__).parent / "native"
# Only with -march=native does the cache tell processors apart.
_FLAGS = "-march=native -ffp-contract=on -mprefer-vector-width=512"


@warp.func_native("return reinterpret_cast<wp::uint64>(drqv2_kernel(number, madvise));")
def _address(number: int, madvise: warp.uint64) -> warp.uint64: ...


@warp.kernel(enable_backward=False)
def _list_addresses(addresses: warp.array(dtype=warp.uint64), madvise: warp.uint64):
    addresses[warp.tid()] = _address(warp.tid(), madvise)


def build(count: int) -> list[int]:
    """The addresses of the first `count` handlers."""
    xla = Path(jax.ffi.include_dir())
    options = warp.ModuleBuildOptions(
        extra_cpu_include_dirs=[SOURCES, SOURCES / "freestanding", xla],
        extra_cpu_preamble='#include "kernels.h"',
        extra_build_dependencies=[*sorted(SOURCES.rglob("*.h")), xla / "xla/ffi/api/c_api.h"],
    )
    settings = {"extra_build_options": options, "cpu_compiler_flags": _FLAGS}
    warp.set_module_options(settings | {"optimization_level": 3, "mode": "release"})
    addresses = warp.zeros(count, warp.uint64, device="cpu")
    warp.launch(_list_addresses, count, [addresses, _madvise()], device="cpu")
    found: list[int] = addresses.numpy().tolist()
    return found


def _madvise() -> int:
    if sys.platform != "linux":
        return 0
    return ctypes.cast(ctypes.CDLL(None).madvise, ctypes.c_void_p).value or 0
