"""Loads Reverb and TensorFlow, or says why that cannot be done here."""

import contextlib
import importlib
import os
import platform
import sys
import warnings

from drqv2.errors import UserError

_LOG_LEVEL = "TF_CPP_MIN_LOG_LEVEL"


def load() -> None:
    found = platform.system(), platform.machine(), platform.python_version_tuple()[:2]
    if found != ("Linux", "x86_64", ("3", "11")):
        raise UserError(
            "Reverb needs Python 3.11 on Linux on x86_64, and this is Python "
            f"{'.'.join(found[2])} on {found[0]} on {found[1]}.\n"
            "Use such an environment, or --replay.backend=local."
        )
    try:
        _import_quietly("reverb")
    except Exception as error:  # With another TensorFlow, its libraries fail in many ways.
        raise UserError(
            f"Reverb is not available ({' '.join(str(error).split()):.120}).\n"
            'Run `pip install -e ".[reverb]"` in the checkout, in an environment of its own.'
        ) from error
    with contextlib.suppress(RuntimeError):  # The user's program has started TensorFlow already.
        sys.modules["tensorflow"].config.set_visible_devices([], "GPU")


def _import_quietly(module: str) -> None:
    """TensorFlow logs errors about CUDA as it loads, though it will use no GPU."""
    level = os.environ.get(_LOG_LEVEL)
    os.environ[_LOG_LEVEL] = "3"
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            importlib.import_module(module)
    finally:
        del os.environ[_LOG_LEVEL]
        if level is not None:
            os.environ[_LOG_LEVEL] = level
