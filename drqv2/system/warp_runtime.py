"""Starts Warp, which draws frames and compiles the CPU kernels."""

import atexit
import contextlib
import functools
import os
import shutil
import sys
import zlib
from pathlib import Path

from drqv2.storage.atomic import atomic_write

_CHECKSUM = ".crc32"


@functools.cache
def start_warp() -> None:
    """Drops the damaged builds from its cache, which it then makes again."""
    import warp

    if warp.config.log_level == warp.LOG_INFO:  # Its default, which prints on stdout.
        warp.config.log_level = warp.LOG_WARNING
    stderr = os.dup(2)  # Its native code warns there of a missing CUDA driver, which is no fault.
    try:
        with open(os.devnull, "w") as silence:
            os.dup2(silence.fileno(), 2)
            warp.init()
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
    for checksum in _cache().glob(f"*/*.o{_CHECKSUM}"):
        with contextlib.suppress(OSError):
            if checksum.read_bytes() != _checksum_of(checksum.with_suffix("")):
                shutil.rmtree(checksum.parent)
    atexit.register(seal_builds)


def seal_builds() -> None:
    """Warp runs whatever its cache holds, and a power cut can leave zeros there."""
    for built in _cache().glob("*/*.o"):
        if not (checksum := built.with_name(built.name + _CHECKSUM)).exists():
            with contextlib.suppress(OSError), atomic_write(checksum) as file:
                file.write(_checksum_of(built))


def _cache() -> Path:
    return Path(sys.modules["warp"].config.kernel_cache_dir)


def _checksum_of(built: Path) -> bytes:
    return b"%08x" % zlib.crc32(built.read_bytes())
