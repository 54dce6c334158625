"""Decodes a video file, a frame at a time."""

import contextlib
import importlib
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

# A playlist must not make ffmpeg fetch anything, and no frame may be repeated to keep a rate.
_INPUT, _OUTPUT = ["-protocol_whitelist", "file"], ["-fps_mode", "passthrough"]


def start_ffmpeg_safely() -> None:
    """Otherwise imageio runs Python between fork and exec, which can deadlock beside JAX."""
    os.environ.setdefault("IMAGEIO_FFMPEG_NO_PREVENT_SIGINT", "1")


def frames_in(path: Path) -> Iterator[NDArray[np.uint8]]:
    """RGB. Raises OSError or RuntimeError if the file is no video."""
    start_ffmpeg_safely()
    read = importlib.import_module("imageio_ffmpeg").read_frames
    with contextlib.closing(
        read(path.absolute(), input_params=_INPUT, output_params=_OUTPUT)
    ) as frames:
        width, height = next(frames)["size"]
        for frame in frames:
            yield np.frombuffer(frame, np.uint8).reshape(height, width, 3)
