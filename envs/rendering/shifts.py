"""Changes how a dm_control task looks, anew in each episode, and leaves its physics alone."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from drqv2.errors import UserError
from drqv2.system.video_frames import frames_in

Picture = NDArray[np.uint8]
_IMAGES = (".png", ".jpg", ".jpeg", ".bmp", ".webp")
_VIDEOS = (".mp4", ".webm", ".mov", ".avi", ".mkv", ".gif")
_MOST_FILES, _MOST_FRAMES, _VIDEO_FPS = 100_000, 300, 30
_WIDEST_ORBIT = math.pi / 3  # To each side. The camera rises or sinks by half of that.
_FINER = 2  # The outline is found in an image of so many times the side, to smooth it.


class Shifts:
    """A strength goes from 0, for no change, to 1."""

    def __init__(self, colors: float, camera: float, backgrounds: str) -> None:
        self._colors, self._camera = colors, camera
        self._files = backgrounds_in(backgrounds) if backgrounds else []
        self._frames = functools.lru_cache(2)(_frames_of)  # The agent's size, and a video's.
        self.seed(0)
        self.begin_episode()

    def seed(self, seed: int) -> None:
        self._random = np.random.default_rng(seed)  # Not the task's, so that its starts stay.

    def begin_episode(self) -> None:
        self._color_seed, self._background = self._random.integers(2**32, size=2).tolist()
        self._moves = self._camera * self._random.uniform(-1, 1, 3)

    @contextlib.contextmanager
    def applied(self, physics: Any, camera: int) -> Iterator[None]:
        """To what the renderers read, and only inside the block."""
        model, data = physics.model.ptr, physics.data.ptr
        colors = [model.mat_rgba, model.geom_rgba] if self._colors else []
        pose = [data.cam_xpos[camera], data.cam_xmat[camera]] if self._camera else []
        before = [array.copy() for array in (*colors, *pose)]
        try:
            if colors:
                self._recolor(model)
            if pose:
                self._orbit(pose[0], pose[1], data.subtree_com[0])
            yield
        finally:
            for array, old in zip((*colors, *pose), before, strict=True):
                array[...] = old

    def behind(self, picture: Picture, seconds: float, geoms: Callable[[int], Any]) -> Picture:
        """`geoms` says, for a size of image, which pixels show neither the sky nor the floor."""
        if not self._files:
            return picture
        size = len(picture)
        frames = self._frames(self._files[self._background % len(self._files)], size)
        there_and_back = [*range(len(frames)), *range(len(frames) - 2, 0, -1)]
        frame = frames[there_and_back[int(seconds * _VIDEO_FPS) % len(there_and_back)]]
        share = geoms(_FINER * size).reshape(size, _FINER, size, _FINER, 1).mean(axis=(1, 3))
        return np.asarray(np.round(share * picture + (1 - share) * frame), np.uint8)

    def _recolor(self, model: Any) -> None:
        random = np.random.default_rng(self._color_seed)
        bare = model.geom_matid < 0  # Any other colour of a geom's would override its material's.
        for table, rows in ((model.mat_rgba, slice(None)), (model.geom_rgba, bare)):
            change = self._colors * random.uniform(-1, 1, table[rows, :3].shape)
            table[rows, :3] = np.clip(table[rows, :3] + change, 0, 1)

    def _orbit(self, place: Any, axes: Any, centre: Any) -> None:
        """Around the point that it looks at, at the depth of the scene's centre of mass."""
        frame = axes.reshape(3, 3)  # Its columns point right, up and back.
        depth = (place - centre) @ frame[:, 2]
        target, (across, up, away) = place - depth * frame[:, 2], self._moves
        for angle, (one, other) in ((across, (2, 0)), (up / 2, (2, 1))):
            cos, sin = math.cos(angle * _WIDEST_ORBIT), math.sin(angle * _WIDEST_ORBIT)
            frame[:, [one, other]] = frame[:, [one, other]] @ [[cos, -sin], [sin, cos]]
        place[:] = target + depth * (1 + away / 2) * frame[:, 2]


def backgrounds_in(folder: str) -> list[Path]:
    paths = list(itertools.islice(Path(folder).rglob("[!.]*"), _MOST_FILES + 1))
    if len(paths) > _MOST_FILES:
        raise UserError(f"{folder} has over {_MOST_FILES:,} files. Give a folder inside it.")
    if files := sorted(x for x in paths if x.suffix.lower() in _IMAGES + _VIDEOS and x.is_file()):
        return files
    raise UserError(
        f"env.backgrounds is {folder}, which is no folder of images or videos. Give one with files "
        f"that end in {', '.join(_IMAGES + _VIDEOS)}."
    )


def _frames_of(path: Path, size: int) -> list[Picture]:
    def fitted(image: Image.Image) -> Picture:
        return np.asarray(ImageOps.fit(image.convert("RGB"), (size, size), Image.Resampling.BOX))

    try:
        if path.suffix.lower() in _IMAGES:
            with Image.open(path) as image:
                return [fitted(ImageOps.exif_transpose(image))]
        frames = itertools.islice(frames_in(path), _MOST_FRAMES)
        return [fitted(Image.fromarray(next(frames))), *map(fitted, map(Image.fromarray, frames))]
    except (OSError, RuntimeError, StopIteration, Image.DecompressionBombError) as error:
        raise UserError(
            f"The background {path} cannot be read. Mend it, or move it away."
        ) from error
