"""LeRobot, versions 2 and 3: tables in Parquet, with the cameras in videos or in the tables."""

import contextlib
import functools
import io
import itertools
import json
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from drqv2.datasets.conversion import Reading
from drqv2.datasets.faults import BadDataError
from drqv2.datasets.formats.cursor import Cursor
from drqv2.datasets.formats.recording import Array, Column, Recording, with_dones
from drqv2.system.extras import needed
from drqv2.system.video_frames import frames_in

_log = logging.getLogger(__name__)
_ROWS_AT_A_TIME = 32


def is_lerobot(folder: Path) -> bool:
    with contextlib.suppress(OSError), (folder / "meta/info.json").open("rb") as file:
        return b'"codebase_version"' in file.read(2**20)
    return False


def read_lerobot(folder: Path, how: Reading) -> Iterator[Recording]:
    info = json.loads((folder / "meta/info.json").read_bytes())
    if not (version := str(info["codebase_version"])).startswith(("v2.", "v3.")):
        raise BadDataError(
            f"its format is LeRobot's {version:.20}, which is not read. Convert it to v3.0."
        )
    if "action" not in info["features"]:
        raise BadDataError("it is LeRobot's, but has no `action`.")
    parquet = needed("pyarrow.parquet", "Reading LeRobot's datasets", "lerobot")
    features = info["features"].items()
    seen = {k: x for k, x in features if k.startswith("observation") and not _is_depth(x)}
    files = "data/*/file-*.parquet" if version.startswith("v3") else "data/*/episode_*.parquet"
    cameras, count = _Cameras(folder, info, parquet), 0
    for path in sorted(folder.glob(files)):
        with parquet.ParquetFile(path) as table:
            tabled = {k: _in_table(table, k, x) for k, x in seen.items() if x["dtype"] != "video"}
            names = {"action", "next.reward", "next.done"} & info["features"].keys()
            read = {name: _numbers(table.read([name])[name]) for name in {*names, "episode_index"}}
            firsts = np.flatnonzero(np.diff(read["episode_index"], prepend=-1)).tolist()
            for start, stop in itertools.pairwise([*firsts, len(read["action"])]):
                own, steps = {name: x[start:stop] for name, x in read.items()}, stop - start
                columns = {
                    key: tabled[key].column(start, stop)
                    if key in tabled
                    else cameras.column(key, int(own["episode_index"][0]), steps)
                    for key in seen
                }
                results = own["action"], own.get("next.reward"), np.ones(steps)
                share, count = steps / max(info["total_frames"], steps), count + 1
                recording = Recording(columns, *results, share, lacks_last=True, bounds=None)
                yield with_dones(recording, own.get("next.done", np.zeros(1)), "next.done", how)
    if count > info["total_episodes"]:
        raise BadDataError(
            f"it has {count} episodes, and states fewer. Download it to a new folder."
        )
    if count < info["total_episodes"]:
        _log.warning(f"{folder} has only {count} of its {info['total_episodes']} episodes.")


class _Cameras:
    """In version 3, a video has many episodes, and so stays open from one to the next."""

    def __init__(self, folder: Path, info: Mapping[str, Any], parquet: Any) -> None:
        self._folder, self._info = folder, info
        self._open: dict[str, tuple[Path, Cursor]] = {}
        self._places: dict[int, dict[str, Any]] = {}
        for path in folder.glob("meta/episodes/*/[!.]*.parquet"):
            names = [name for name in parquet.read_schema(path).names if name.startswith("videos/")]
            rows = parquet.read_table(path, columns=["episode_index", *names]).to_pylist()
            self._places |= {row["episode_index"]: row for row in rows}

    def column(self, key: str, episode: int, steps: int) -> Column:
        info, start = self._info, 0
        place = {"episode_index": episode, "episode_chunk": episode // info["chunks_size"]}
        if info["codebase_version"].startswith("v3"):
            row = self._places[episode]
            place = {name: row[f"videos/{key}/{name}"] for name in ("chunk_index", "file_index")}
            start = round(row[f"videos/{key}/from_timestamp"] * info["fps"])
        path = self._folder / info["video_path"].format(video_key=key, **place)
        if self._open.get(key, [None])[0] != path:
            shape = 0, *_image_shape(info["features"][key])
            self._open[key] = path, Cursor(shape, np.uint8, functools.partial(_one_by_one, path))
        return self._open[key][1].column(start, start + steps)


def _one_by_one(video: Path) -> Iterator[Array]:
    if not video.is_file():
        raise BadDataError(f"{video} is missing. Download it, or leave its camera out of --keys.")
    return (frame[None] for frame in frames_in(video))


def _is_depth(feature: Mapping[str, Any]) -> bool:
    """Decoding one as RGB would lose its numbers."""
    facts = feature.get("info") or feature.get("video_info") or {}
    one_channel = len(feature["shape"]) < 3 or 1 in feature["shape"]
    return bool(facts.get("video.is_depth_map") or (feature["dtype"] == "image" and one_channel))


def _image_shape(feature: Mapping[str, Any]) -> tuple[int, ...]:
    """Each is decoded as RGB. Some datasets state the channels first."""
    shape = feature["shape"]
    return (*(shape[1:] if shape[0] <= 4 < shape[2] else shape[:2]), 3)


def _in_table(table: Any, key: str, feature: Mapping[str, Any]) -> Cursor:
    is_image = feature["dtype"] == "image"
    shape = _image_shape(feature) if is_image else tuple(feature["shape"])

    def blocks() -> Iterator[Any]:
        for batch in table.iter_batches(_ROWS_AT_A_TIME, columns=[key]):
            if is_image:
                files = (io.BytesIO(row["bytes"]) for row in batch[0].to_pylist())
                yield [
                    np.asarray(Image.open(x, formats=["png", "jpeg"]).convert("RGB")) for x in files
                ]
            else:
                yield _numbers(batch[0]).reshape(-1, *shape)

    dtype = {"image": "uint8", "string": "str", "uint8": "float32"}.get(feature["dtype"])
    return Cursor((0, *shape), dtype or feature["dtype"], blocks)


def _numbers(column: Any) -> Array:
    """[rows], or [rows, numbers] for a column of lists."""
    flat = values = getattr(column, "combine_chunks", lambda: column)()
    flat = getattr(flat, "storage", flat)  # As for an Array2D of Hugging Face's.
    while hasattr(flat, "values"):
        flat = flat.flatten()
    numbers = np.asarray(flat.to_numpy(zero_copy_only=False))
    return numbers if flat is values else numbers.reshape(len(column), -1)
