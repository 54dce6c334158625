"""Builds the kernels on first use, and decides whether they or XLA's own code run."""

import contextlib
import functools
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from ctypes import CFUNCTYPE
from typing import Any

import jax

from drqv2.warp_runtime import start_warp

_log = logging.getLogger(__name__)
NAMES = ("encoder", "encoder_gradient", "dense", "stack", "shift")  # As in native/kernels.h.
# Unlike a plain variable, it is part of the key under which `jit` keeps what it has traced.
_wanted: Any = jax.make_user_context(True) if hasattr(jax, "make_user_context") else None


@contextlib.contextmanager
def use_kernels(choice: str) -> Iterator[None]:
    """Inside it, "xla" runs XLA's own code, and "auto" takes the tuned kernels on a CPU."""
    if choice not in ("auto", "xla"):
        raise ValueError(f"The kernels are 'auto' or 'xla', not {choice!r}.")
    with _wanted(choice == "auto") if _wanted else contextlib.nullcontext():
        yield


def in_use() -> bool:
    return jax.default_backend() == "cpu" and (not _wanted or _wanted.value) and not obstacle()


@functools.cache
def obstacle() -> str:
    """Builds and registers the kernels. Returns why that failed, and the remedy, or ""."""
    if not _wanted:
        return f"JAX {jax.__version__} is too old for them. Upgrade it."
    try:
        start_warp()
        from drqv2.kernels.warp_build import build

        register(build(len(NAMES)))
    except Exception as error:  # Whatever goes wrong, XLA can do the work.
        cause = " ".join(str(error).split())
        remedy = "Run pip install --upgrade warp-lang"
        if not isinstance(error, ImportError | AttributeError):
            remedy = "Set WARP_CACHE_PATH to an empty folder that you may write in"
        reason = f"Warp could not build them ({cause:.200}). {remedy}."
        _log.warning(f"The tuned CPU kernels are off, so XLA's slower code runs: {reason}")
        return reason
    return ""


def register(addresses: Sequence[int]) -> None:
    for name, address in zip(NAMES, addresses, strict=True):
        handler = jax.ffi.pycapsule(CFUNCTYPE(None)(address))
        jax.ffi.register_ffi_target(f"drqv2_{name}", handler, platform="cpu")


def call(name: str, results: Any) -> Callable[..., Any]:
    """Takes the kernel's arrays, and its attributes by name. `results` has their shapes."""
    return jax.ffi.ffi_call(f"drqv2_{name}", results)


def size_of(shape: Sequence[Any]) -> int:
    """0 if it is symbolic, as for `jax.export`, and so not for a kernel."""
    return math.prod(shape) if all(isinstance(side, int) for side in shape) else 0
