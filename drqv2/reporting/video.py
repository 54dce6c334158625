"""Writes frames as mp4 or gif."""

import contextlib
import errno
import importlib
import logging
import os
import queue
import struct
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from drqv2.errors import UserError
from drqv2.storage.atomic import check_still_locked
from drqv2.system.video_frames import start_ffmpeg_safely

Image = NDArray[np.uint8]

_log = logging.getLogger(__name__)
_MOST_WAITING_BYTES = 2**27  # An episode of 500 steps at 256x256 fits.
_FASTEST_GIF = 25  # Viewers slow down a gif whose frames are too brief, so frames are skipped.
_LARGEST_GIF_PIXELS = 2**29  # A gif is held in memory until it is written.


def check_format(path: Path) -> None:
    if path.suffix.lower() not in (".mp4", ".gif"):
        raise UserError(f"Cannot tell the video's format from {path}. End it in .mp4 or .gif.")


def beside(scene: Image, view: Image) -> Image:
    """Puts the agent's view to the right of the scene, enlarged without smoothing."""
    height, width = len(scene), max(len(scene) * view.shape[1] // len(view), 1)
    rows, columns = (
        np.arange(height) * len(view) // height,
        np.arange(width) * view.shape[1] // width,
    )
    return np.concatenate([scene, view[rows][:, columns]], axis=1)


@contextlib.contextmanager
def video_writer(path: Path, fps: float) -> Iterator[Callable[[Image], None]]:
    """Yields a function that adds a frame. The file appears when the block ends, if it is whole."""
    check_format(path)
    check_still_locked(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial.{path.name.lower()}")
    partial.touch()  # Fails now if the folder cannot be written.
    try:
        with (_gif if path.suffix.lower() == ".gif" else _mp4)(partial.absolute(), fps) as add:
            yield add
        with partial.open("rb") as file:
            os.fsync(file.fileno())
            if path.suffix.lower() == ".mp4" and not _is_whole_mp4(file):
                raise OSError(errno.EIO, "the encoder could not write the whole video", str(path))
        check_still_locked(path)
        partial.replace(path)
    except BrokenPipeError as error:
        raise OSError(errno.EIO, "the encoder stopped", str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def _is_whole_mp4(file: BinaryIO) -> bool:
    """imageio does not say when ffmpeg has failed. Its index comes last, and ends with the file."""
    end, start, kind = os.fstat(file.fileno()).st_size, 0, b""
    while start + 16 <= end:
        file.seek(start)
        size, kind, long_size = struct.unpack(">I4sQ", file.read(16))
        start += (long_size if size == 1 else size) or end + 1
    return start == end and kind == b"moov"


class _Abandoned(Exception):
    pass


class Film:
    """A video that a thread encodes as its frames come. A failure is only a warning."""

    def __init__(self, path: Path, fps: float, size: int) -> None:
        self.path, self.is_rolling = path, True
        self._frames: queue.Queue[Image | None] = queue.Queue(_MOST_WAITING_BYTES // 3 // size**2)
        self._abandoned = False
        self._thread = threading.Thread(target=self._encode, args=[fps], name="video", daemon=True)
        self._thread.start()

    def add(self, frame: Image) -> None:
        self._frames.put(frame.copy())

    def end(self) -> None:
        if self.is_rolling:
            self.is_rolling = False
            self._frames.put(None)

    def abandon(self, cause: Exception | None = None) -> None:
        """Leaves no file."""
        if cause:
            self._warn(cause)
        self._abandoned = True
        self.end()

    def is_done(self, wait: bool) -> bool:
        """Once it has been ended or abandoned."""
        self._thread.join(None if wait else 0)
        return not self._thread.is_alive()

    def _encode(self, fps: float) -> None:
        frames = self._take_frames()
        try:
            with video_writer(self.path, fps) as add:
                for frame in frames:
                    if not self._abandoned:
                        add(frame)
                if self._abandoned:
                    raise _Abandoned
        except Exception as error:
            if not self._abandoned:
                self._warn(error)
        for _ in frames:  # Or `add` would wait for room for ever.
            pass

    def _take_frames(self) -> Iterator[Image]:
        while (frame := self._frames.get()) is not None:
            yield frame

    def _warn(self, error: Exception) -> None:
        _log.warning(f"Could not write {self.path}: {error!s:.200}")


@contextlib.contextmanager
def _mp4(path: Path, fps: float) -> Iterator[Callable[[Image], None]]:
    start_ffmpeg_safely()
    imageio = importlib.import_module("imageio.v2")
    options = {"fps": fps, "macro_block_size": 2, "quality": 7, "ffmpeg_log_level": "error"}
    with imageio.get_writer(path, format="FFMPEG", **options) as writer:
        yield lambda image: writer.append_data(_with_even_sides(image))


def _with_even_sides(image: Image) -> Image:
    """As H.264 needs them."""
    return np.pad(image, [(0, side % 2) for side in image.shape[:2]] + [(0, 0)], "edge")


@contextlib.contextmanager
def _gif(path: Path, fps: float) -> Iterator[Callable[[Image], None]]:
    stride, seen = int(np.ceil(fps / _FASTEST_GIF - 1e-6)), 0
    frames: list[Image] = []

    def add(frame: Image) -> None:
        nonlocal seen
        if seen % stride == 0:
            frames.append(frame)
        seen += 1
        if len(frames) * frame[..., 0].size > _LARGEST_GIF_PIXELS:
            raise UserError("The gif would pass 500 megapixels. Lower --size, or write an .mp4.")

    yield add
    imageio = importlib.import_module("imageio.v3")
    options = {"extension": ".gif", "duration": 1000 * stride / fps, "loop": 0}
    path.write_bytes(imageio.imwrite("<bytes>", frames, **options))
