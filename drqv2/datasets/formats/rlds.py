"""RLDS, as TensorFlow Datasets stores it: shards of records, each of which is an episode."""

import io
import json
import math
import re
import struct
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from drqv2.datasets.account import Account
from drqv2.datasets.conversion import Reading
from drqv2.datasets.faults import LARGEST_ARRAY, BadDataError
from drqv2.datasets.formats.columns import Column
from drqv2.datasets.formats.recording import Array, Recording
from drqv2.errors import unknown_name
from drqv2.system.extras import needed

_ROLES = {"action": "the action", "reward": "the reward"}
_ROLES |= dict.fromkeys(("discount", "is_terminal", "is_first", "is_last"), "the episodes' ends")
_PURPOSE = "Reading RLDS", "rlds"


def is_rlds(folder: Path) -> bool:
    return (folder / "features.json").is_file() and any(folder.glob("*.tfrecord*"))


def read_rlds(folder: Path, how: Reading, account: Account) -> Iterator[Recording]:
    features = dict(_features(json.loads((folder / "features.json").read_bytes())))
    if not any(re.fullmatch(r"steps/action(/.*)?", name) for name in features):
        raise BadDataError(
            "its format is TensorFlow Datasets', but its features.json, which must be of version "
            "4.5 or later, has no `steps/action`. So it is not read. Load it with its own library, "
            "and give the episodes to drqv2.write_dataset."
        )
    example = needed("tfrecord.example_pb2", *_PURPOSE).Example
    shards = _shards(folder, how.split or "train", account)
    total = sum(path.stat().st_size for path in shards)
    for name in (name for name in features if not name.startswith("steps/observation")):
        role = _ROLES.get(name.partition("/")[2].partition("/")[0]) if features[name] else None
        account.sort([name], {name: role} if role and name.startswith("steps/") else {})
    for path, stated in shards.items():
        count = 0
        for record in _records(path):
            values, count = example.FromString(record).features.feature, count + 1
            columns = {name: _column(kind, values[name]) for name, kind in features.items()}
            yield _episode(columns, len(record) / total, account)
        if stated not in (None, count):
            raise BadDataError(
                f"{path.name} has {count} episodes, and dataset_info.json says {stated}. "
                "Download it again."
            )


def _episode(columns: Mapping[str, Column], share: float, account: Account) -> Recording:
    def under(name: str) -> dict[str, Column]:
        found = (re.fullmatch(rf"steps/{name}(?:/(.*))?", key) for key in sorted(columns))
        return {match[1] or "": columns[match[0]] for match in found if match}

    def joined(name: str) -> Array | None:
        arrays = [np.array(list(x.rows())) for x in under(name).values() if not x.unreadable]
        return np.hstack([x.reshape(len(x), -1) for x in arrays]) if arrays else None

    action, reward, discount, terminal = map(
        joined, ("action", "reward", "discount", "is_terminal")
    )
    assert action is not None
    if (first := joined("is_first")) is not None and first[1:].any():
        raise BadDataError("`is_first` is set inside an episode. Give each a record of its own.")
    terminates = terminal is not None and bool(terminal.any())
    last = int(np.argmax(terminal)) if terminal is not None and terminates else len(action) - 1
    # That row should be padding, but many robots' datasets have their one reward there.
    steps = last + (reward is not None and bool(reward[last].any()))
    account.drop(len(action) - 1 - last, "they come after their episode's termination")
    kept = np.ones(steps) if discount is None else discount[:steps, 0].copy()
    if terminal is not None and (terminates or steps > last):
        kept[-1:] = not terminates
    results = action[:steps], None if reward is None else reward[:steps], kept
    return Recording(under("observation"), *results, share, steps == len(action), bounds=None)


def _features(node: Any, path: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    """By their names in a record. One that is neither a tensor nor an image has no details."""
    for name, inner in node.get("featuresDict", {}).get("features", {}).items():
        yield from _features(inner, f"{path}/{name}".lstrip("/"))
    if "sequence" in node and path == "steps":
        yield from _features(node["sequence"]["feature"], path)
    elif "featuresDict" not in node:
        kind = next(
            (k for k in ("tensor", "image") if k in node and node[k]["dtype"] != "string"), ""
        )
        yield path, {"encoding": kind if kind == "image" else "none"} | node[kind] if kind else {}


def _column(kind: Mapping[str, Any], feature: Any) -> Column:
    if not kind:
        return Column.never("it is text, or a sequence within a step")
    shape = tuple(map(int, kind.get("shape", {}).get("dimensions", ())))
    dtype = np.dtype(kind["dtype"])

    def rows() -> Iterator[Array]:
        values = getattr(feature, feature.WhichOneof("kind")).value
        if kind["encoding"] == "none":
            yield from np.array(values, dtype).reshape(-1, *shape)
        for value in values if kind["encoding"] != "none" else ():
            if kind["encoding"] == "image":
                yield np.asarray(Image.open(io.BytesIO(value), formats=["png", "jpeg"])).reshape(
                    shape
                )
                continue
            if kind["encoding"] == "zlib":
                value = zlib.decompressobj().decompress(value, math.prod(shape) * dtype.itemsize)
            yield np.frombuffer(value, dtype).reshape(shape)

    return Column(shape, dtype, rows)


def _shards(folder: Path, split: str, account: Account) -> dict[Path, int | None]:
    """Each with the number of episodes that it should have, if that is known."""
    named = ((re.fullmatch(r".*-(\w+)\.tfrecord.*", p.name), p) for p in sorted(folder.iterdir()))
    splits = {path: match[1] for match, path in named if match and path.name[0] != "."}
    if split not in splits.values():
        raise unknown_name("--split", split, set(splits.values()))
    for other in sorted(set(splits.values()) - {split}):
        account.left_out[other] = "it is another --split"
    info, lengths = folder / "dataset_info.json", list[int]()
    for each in json.loads(info.read_bytes()).get("splits", ()) if info.exists() else ():
        lengths += map(int, each.get("shardLengths", ())) if each["name"] == split else ()
    numbers = {p: re.search(r"tfrecord-(\d+)", p.name) for p in splits if splits[p] == split}
    stated = dict(enumerate(lengths))
    shards = {path: stated.pop(int(x[1]), None) if x else None for path, x in numbers.items()}
    if len(shards) < len(lengths):
        what = f"{len(lengths) - len(shards)} of the {len(lengths)} shards of {split}"
        account.left_out[what] = "they are not in the folder"
    return shards


def _records(path: Path) -> Iterator[bytes]:
    """The package's own reader leaves the checksums unread."""
    crc32c = needed("crc32c", *_PURPOSE).crc32c

    def checked(size: int) -> bytes:
        data, stored = file.read(size), file.read(4)
        crc = crc32c(data)
        if stored != struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32):
            raise ValueError(f"a record of {path.name} fails its check")
        return data

    with path.open("rb") as file:
        while file.peek(1):
            if (size := struct.unpack("<Q", checked(8))[0]) > LARGEST_ARRAY:
                raise BadDataError(f"an episode in {path.name} is over the limit of 1 GB.")
            yield checked(size)
