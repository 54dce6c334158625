"""LeRobot, versions 2 and 3: tables in Parquet, with the cameras in videos or in the tables."""

import contextlib
import io
import itertools
import json
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from drqv2.datasets.account import Account
from drqv2.datasets.conversion import Reading
from drqv2.datasets.faults import BadDataError
from drqv2.datasets.formats.columns import DEPTH, Column
from drqv2.datasets.formats.cursor import Cursor
from drqv2.datasets.formats.lerobot_videos import Cameras
from drqv2.datasets.formats.recording import Array, Recording, with_dones
from drqv2.system.extras import needed

_CLOCKS = "episode_index", "frame_index", "timestamp"
_OF_A_STEP = "the action", "the reward", "the episodes' ends"
_PICTURES = "image", "video"
_NOT_SEEN = re.compile(
    r"(\w+_)?index|(next|actions?)([./].*)?|rewards?|done|is_\w+|terminated|truncated"
)
_ROWS_AT_A_TIME = 32


def is_lerobot(folder: Path) -> bool:
    with contextlib.suppress(OSError), (folder / "meta/info.json").open("rb") as file:
        return b'"codebase_version"' in file.read(2**20)
    return False


def read_lerobot(folder: Path, how: Reading, account: Account) -> Iterator[Recording]:
    info = json.loads((folder / "meta/info.json").read_bytes())
    if not (version := str(info["codebase_version"])).startswith(("v2.", "v3.")):
        raise BadDataError(
            f"its format is LeRobot's {version:.20}, which is not read. Convert it to v3.0."
        )
    parquet = needed("pyarrow.parquet", "Reading LeRobot's datasets", "lerobot")
    features, cameras = info["features"], Cameras(folder, info, parquet)
    roles = _roles_of(features)
    seen = {key: feature for key, feature in features.items() if key not in roles}
    account.sort(roles, {key: role for key, role in roles.items() if role})
    actions, reward, done = ([k for k in sorted(roles) if roles[k] == x] for x in _OF_A_STEP)
    files = "data/*/file-*.parquet" if version.startswith("v3") else "data/*/episode_*.parquet"
    episodes, total = set[int](), 0
    for path in sorted(folder.glob(files)):
        with parquet.ParquetFile(path) as table:
            names = {*actions, *reward, *done, *_CLOCKS} & {*table.schema_arrow.names, *actions}
            read = {name: _numbers(table.read([name])[name]) for name in {*names, "episode_index"}}
            tabled = {k: _in_table(table, k, x) for k, x in seen.items() if x["dtype"] != "video"}
            firsts = np.flatnonzero(np.diff(read["episode_index"], prepend=-1)).tolist()
            for start, stop in itertools.pairwise([*firsts, len(read["episode_index"])]):
                own, steps = {name: x[start:stop] for name, x in read.items()}, stop - start
                number = int(own["episode_index"][0])
                if number in episodes:
                    raise BadDataError(f"the rows of episode {number} lie in more than one place.")
                episodes.add(number)
                times, total = _times_of(own, info["fps"], cameras.length_of(number)), total + steps
                columns = {
                    key: tabled[key].column(start, stop)
                    if key in tabled
                    else cameras.column(key, number, times, _image_shape(feature))
                    for key, feature in seen.items()
                }
                action = np.hstack([own[key].reshape(steps, -1) for key in actions])
                results = action, own[reward[0]] if reward else None, np.ones(steps)
                share = steps / max(info["total_frames"], steps)
                recording = Recording(_judged(columns, seen), *results, share, True, bounds=None)
                yield (
                    with_dones(recording, own[done[0]], done[0], how, account)
                    if done
                    else recording
                )
    _check_totals(info, len(episodes), total, account)


def _roles_of(features: Collection[str]) -> dict[str, str]:
    """Of those that are no part of an observation. One that has no use has the role ""."""
    roles = {key: "" for key in features if _NOT_SEEN.fullmatch(key)}
    roles |= {key: "a check of the rows" for key in _CLOCKS if key in features}
    whole = [key for key in ("action", "actions") if key in features][:1]
    actions = whole or [key for key in features if re.match(r"actions?[./]", key)]
    if not actions:
        raise BadDataError(
            f"it is LeRobot's, but has no `action` among {', '.join(features):.200}. Give that "
            "name to its column and in meta/info.json."
        )
    reward = [key for key in ("next.reward", "reward", "rewards") if key in features][:1]
    done = [key for key in ("next.done", "done", "is_terminal", "terminated") if key in features][
        :1
    ]
    for keys, role in zip((actions, reward, done), _OF_A_STEP, strict=True):
        roles |= dict.fromkeys(keys, role)
    return roles


def _judged(columns: dict[str, Column], features: Mapping[str, Any]) -> dict[str, Column]:
    has_prefixes = any(key.startswith("observation") for key in features)
    for key, feature in features.items():
        if _is_depth(feature):
            columns[key] = Column.never(DEPTH)
        elif has_prefixes and not (key.startswith("observation") or feature["dtype"] in _PICTURES):
            columns[key] = columns[key]._replace(unwanted="its name is not observation.*")
    return columns


def _times_of(rows: Mapping[str, Array], fps: float, length: int | None) -> Array:
    """Of one episode's rows, which must follow each other without a gap."""
    number, usual = rows["episode_index"][0], np.arange(len(rows["episode_index"]))
    if length not in (None, len(usual)):
        raise BadDataError(f"episode {number} has {len(usual)} rows, and meta/ says {length}.")
    times = rows.get("timestamp", usual / fps).ravel().astype(float)
    gaps = np.diff(rows.get("frame_index", usual).ravel()) != 1
    if (gaps := gaps | ~(np.abs(np.diff(times) * fps - 1) < 0.5)).any():
        raise BadDataError(
            f"in episode {number}, row {gaps.argmax() + 1} is not 1/{fps} s and one frame_index "
            "after the row before. Mend or delete that episode with LeRobot's tools."
        )
    return times


def _check_totals(info: Mapping[str, Any], episodes: int, rows: int, account: Account) -> None:
    stated = info["total_episodes"], info["total_frames"]
    if episodes < stated[0] and rows < stated[1]:
        why = f"{stated[0] - episodes} of its {stated[0]} episodes are not in the folder"
        account.drop(stated[1] - rows, why)
    elif (episodes, rows) != stated:
        raise BadDataError(
            f"it has {episodes} episodes and {rows} rows, and meta/info.json states {stated[0]} "
            f"and {stated[1]}. Download it to a new folder."
        )


def _is_depth(feature: Mapping[str, Any]) -> bool:
    """Decoding one as RGB would lose its numbers."""
    facts = feature.get("info") or feature.get("video_info") or {}
    one_channel = len(feature["shape"]) < 3 or 1 in feature["shape"]
    flagged = facts.get("is_depth_map") or facts.get("video.is_depth_map")
    return bool(flagged or (feature["dtype"] == "image" and one_channel))


def _image_shape(feature: Mapping[str, Any]) -> tuple[int, ...]:
    """Each is decoded as RGB. Some datasets state the channels first."""
    shape = [*feature["shape"], 1, 1][:3]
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

    dtype = {"image": "uint8", "uint8": "float32"}.get(feature["dtype"], feature["dtype"])
    return Cursor((0, *shape), dtype if dtype in np.sctypeDict else str, blocks)


def _numbers(column: Any) -> Array:
    """[rows], or [rows, numbers] for a column of lists."""
    flat = values = getattr(column, "combine_chunks", lambda: column)()
    flat = getattr(flat, "storage", flat)  # As for an Array2D of Hugging Face's.
    while hasattr(flat, "values"):
        flat = flat.flatten()
    numbers = np.asarray(flat.to_numpy(zero_copy_only=False))
    return numbers if flat is values else numbers.reshape(len(column), -1)
