"""Decodes a video file, a frame at a time."""

import contextlib
import importlib
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

# A playlist must not make ffmpeg fetch anything, and no frame may be repeated to keep a rate.
_INPUT, _OUTPUT = ["-protocol_whitelist", "file"], ["-fps_mode", "passthrough"]
_DISCARDED = 4  # The flag of a packet that only helps to decode later ones.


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


def times_in(path: Path) -> NDArray[np.float64]:
    """When each of `frames_in` is shown, in seconds. It decodes nothing."""
    ffmpeg = importlib.import_module("imageio_ffmpeg").get_ffmpeg_exe()
    listing = ["-map", "0:v:0", "-c", "copy", "-f", "framecrc", "-"]
    command = [ffmpeg, "-v", "error", *_INPUT, "-copyts", "-i", str(path.absolute()), *listing]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    unit = re.search(r"^#tb 0: (\d+)/(\d+)", done.stdout, re.MULTILINE)
    packets = re.findall(r"^0, *-?\d+, *(-?\d+),.*?(?:F=(0x\w+).*)?$", done.stdout, re.MULTILINE)
    ticks = sorted(int(time) for time, flags in packets if not int(flags or "0", 16) & _DISCARDED)
    if done.returncode or not (unit and ticks):
        raise RuntimeError(f"{path.name} is no whole video: {done.stderr.strip()}")
    return np.array([tick * int(unit[1]) / int(unit[2]) for tick in ticks])
