"""LeRobot's cameras: each row's picture is the frame of a video at that row's time."""

import functools
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from drqv2.datasets.faults import BadDataError
from drqv2.datasets.formats.columns import Column
from drqv2.datasets.formats.cursor import Cursor
from drqv2.datasets.formats.recording import Array
from drqv2.system.video_frames import frames_in, times_in

_TOLERANCE = 0.25  # Of the time between two rows.


class Cameras:
    """In version 3, a video has many episodes, and so stays open from one to the next."""

    def __init__(self, folder: Path, info: Mapping[str, Any], parquet: Any) -> None:
        self._folder, self._info = folder, info
        self._open: dict[str, tuple[Path, Array, Cursor]] = {}
        rows = []
        for path in folder.glob("meta/episodes/*/[!.]*.parquet"):
            names = [
                x for x in parquet.read_schema(path).names if x.startswith(("videos/", "length"))
            ]
            rows += parquet.read_table(path, columns=["episode_index", *names]).to_pylist()
        if not rows and (listing := folder / "meta/episodes.jsonl").is_file():
            rows = list(map(json.loads, filter(bytes.strip, listing.read_bytes().splitlines())))
        self._episodes: dict[int, dict[str, Any]] = {row["episode_index"]: row for row in rows}

    def length_of(self, episode: int) -> int | None:
        return self._episodes.get(episode, {}).get("length")

    def column(self, key: str, episode: int, times: Array, shape: tuple[int, ...]) -> Column:
        return Column(shape, np.uint8, functools.partial(self._frames, key, episode, times))

    def _frames(self, key: str, episode: int, times: Array) -> Iterator[Array]:
        info, start, stop = self._info, 0.0, np.inf
        place = {"episode_index": episode, "episode_chunk": episode // info["chunks_size"]}
        if info["codebase_version"].startswith("v3"):
            row, prefix = self._episodes[episode], f"videos/{key}/"
            place = {name: row[prefix + name] for name in ("chunk_index", "file_index")}
            start, stop = row[f"{prefix}from_timestamp"], row.get(f"{prefix}to_timestamp", stop)
        path = self._folder / info["video_path"].format(video_key=key, **place)
        if not path.is_file():
            raise BadDataError(
                f"{path} is missing. Download it, or leave its camera out of --keys."
            )
        if self._open.get(key, [None])[0] != path:
            frames = Cursor((0,), np.uint8, lambda: (frame[None] for frame in frames_in(path)))
            self._open[key] = path, times_in(path), frames
        _, shown, frames = self._open[key]
        wanted, slack = start + times, _TOLERANCE / info["fps"]
        nearest = np.searchsorted((shown[1:] + shown[:-1]) / 2, wanted)
        if (lacking := (np.abs(shown[nearest] - wanted) > slack) | (wanted > stop - slack)).any():
            raise BadDataError(
                f"the video of {key} has no frame for row {lacking.argmax()}, at "
                f"{wanted[lacking.argmax()]:.3f} s. Mend it, or leave that camera out of --keys."
            )
        for index in nearest.tolist():
            yield from frames.rows(index, index + 1)
