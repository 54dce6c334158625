"""Starts Warp, which draws frames and compiles the CPU kernels."""

import functools
import os


@functools.cache
def start_warp() -> None:
    """Its native code warns on stderr of a missing CUDA driver, which is no fault."""
    import warp

    if warp.config.log_level == warp.LOG_INFO:  # Its default, which prints on stdout.
        warp.config.log_level = warp.LOG_WARNING
    stderr = os.dup(2)
    try:
        with open(os.devnull, "w") as silence:
            os.dup2(silence.fileno(), 2)
            warp.init()
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
