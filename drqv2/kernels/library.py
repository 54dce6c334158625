"""Builds the kernels on first use, and decides whether they or XLA's own code run."""

import contextlib
import ctypes
import functools
import logging
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax

from drqv2.system.native import build

_log = logging.getLogger(__name__)
SOURCES = Path(__file__).parent / "native"
# As in native/kernels.h.
NAMES = ["encoder", "encoder_gradient", "dense", "stack", "shift"]
NAMES += ["standardize", "standardize_change", "elu"]
# Unlike a plain variable, it is part of the key under which `jit` keeps what it has traced.
_wanted: Any = jax.make_user_context(True) if hasattr(jax, "make_user_context") else None


@contextlib.contextmanager
def xla_only(active: bool = True) -> Iterator[None]:
    """A `with` block in which XLA's own code runs in place of the tuned CPU kernels.

    It applies to what the calling thread traces or runs inside it. With `active=False` it changes
    nothing.

        with drqv2.nn.xla_only():
            compiled = jax.jit(function).lower(*arguments).compile()
    """
    with _wanted(False) if active and _wanted else contextlib.nullcontext():
        yield


def in_use(*arrays: Any) -> bool:
    """Whether a kernel may run here, on these."""
    if jax.default_backend() != "cpu" or not (_wanted and _wanted.value):
        return False
    # XLA cannot split a kernel between devices, and would give each the whole batch.
    meshes = [jax.sharding.get_abstract_mesh(), *(jax.typeof(x).sharding.mesh for x in arrays)]
    return all(mesh.empty for mesh in meshes) and _are_ready()


@functools.cache
def _are_ready() -> bool:
    if reason := obstacle():
        _log.warning(f"The tuned CPU kernels are off, so XLA's slower code runs.\n{reason}")
    return not reason


@functools.cache
def obstacle() -> str:
    """Builds and registers the kernels. Returns why that failed, and the remedy, or ""."""
    if not _wanted:
        return f"JAX {jax.__version__} is too old for them. Upgrade it."
    try:
        libraries = SOURCES / "freestanding", Path(jax.ffi.include_dir())
        flags = "-ffp-contract=on"
        _register(build(SOURCES / "kernels.h", len(NAMES), flags, libraries, _madvise()))
    except Exception as error:  # Whatever goes wrong, XLA can do the work.
        cause = " ".join(str(error).split())
        return f"Warp could not build them ({cause:.200}). {_remedy(error)}."
    return ""


def _remedy(error: Exception) -> str:
    if isinstance(error, ImportError | AttributeError):
        return "Run pip install --upgrade warp-lang"
    if isinstance(error, OSError):
        return "Set WARP_CACHE_PATH to a folder that you may write in"
    return "Set WARP_CACHE_PATH to an empty folder, or else reinstall drqv2 and warp-lang"


def _madvise() -> int:
    if sys.platform != "linux":
        return 0
    return ctypes.cast(ctypes.CDLL(None).madvise, ctypes.c_void_p).value or 0


def _register(addresses: Sequence[int]) -> None:
    for name, address in zip(NAMES, addresses, strict=True):
        handler = jax.ffi.pycapsule(ctypes.CFUNCTYPE(None)(address))
        jax.ffi.register_ffi_target(f"drqv2_{name}", handler, platform="cpu")


def call(name: str, results: Any) -> Callable[..., Any]:
    """Takes the kernel's arrays, and its attributes by name. `results` has their shapes."""
    return jax.ffi.ffi_call(f"drqv2_{name}", results)


def size_of(shape: Sequence[Any]) -> int:
    """0 if it is symbolic, as for `jax.export`, and so not for a kernel."""
    return math.prod(shape) if all(isinstance(side, int) for side in shape) else 0
