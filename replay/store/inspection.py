"""Describes a store, and finds its damaged chunks."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drqv2.errors import DamagedFileError
from drqv2.replay.store.chunk import FIRST, LAST, MID, MISSING, dropped_path, is_dropped, read_table
from drqv2.replay.store.manifest import Manifest
from drqv2.replay.store.reading import Store
from drqv2.storage.archive import open_archive


def describe(directory: Path) -> dict[str, Any]:
    """What the store held at its last commit. An episode counts if any of its steps is held."""
    with contextlib.closing(Store(directory)) as store:
        manifest, get = store.manifest, store.rows.get
        rows = np.arange(store.rows.start, store.rows.stop)
        steps = rows[~np.isin(get("kind", rows), (FIRST, MISSING))]
        previous = get("previous", steps)
        continued = (previous >= store.rows.start) & (get("kind", previous) == MID)
        paths = [directory / entry.file_name for entry in manifest.chunks]
        intact = [path for path in paths if not is_dropped(path)]
        return {
            "episodes": int(np.sum(~continued)),
            "steps": len(steps),
            "bytes": sum(path.stat().st_size for path in intact),
            "total_reward": float(get("reward", steps).sum(dtype=np.float64)),
            "terminations": int(np.sum(get("discount", steps) == 0)),
            "returns": _returns(store, rows),
            "chunks": len(intact),
            "dropped_chunks": len(paths) - len(intact),
            "observation": manifest.to_json()["observation"],
            "action_size": manifest.action_size,
            "source": manifest.source,
        }


def _returns(store: Store, rows: NDArray[np.int64]) -> dict[str, float] | None:
    """Of the episodes that it holds from their resets to their ends."""
    rows = rows[np.argsort(store.rows.get("stream", rows), kind="stable")]
    kind, previous = store.rows.get("kind", rows), store.rows.get("previous", rows)
    starts = np.flatnonzero((kind == FIRST) | (previous != np.append(-2, rows[:-1])))
    if not len(starts):
        return None
    sums = np.add.reduceat(store.rows.get("reward", rows).astype(np.float64), starts)
    whole = sums[(kind[starts] == FIRST) & (kind[np.append(starts[1:], 0) - 1] == LAST)]
    measures: Any = {"least": np.min, "median": np.median, "mean": np.mean, "most": np.max}
    return (
        {name: float(measure(whole)) for name, measure in measures.items()} if len(whole) else None
    )


def check_chunks(directory: Path) -> Iterator[tuple[Path, DamagedFileError | None]]:
    """Reads every byte of each chunk, and yields its path with what is wrong with it."""
    manifest = Manifest.read(directory)
    for entry in manifest.chunks:
        path = directory / entry.file_name
        if is_dropped(path):
            continue
        try:
            read_table(path, manifest, entry)
            with open_archive(path) as archive:
                archive.verify()
        except DamagedFileError as error:
            if entry in Manifest.read(directory).chunks:  # Or a live run has just evicted it.
                yield path, error
        else:
            yield path, None


def count_dropped(directory: Path) -> int:
    return sum(is_dropped(directory / entry.file_name) for entry in Manifest.read(directory).chunks)


def drop_chunk(path: Path) -> Path:
    """Sets a chunk aside, so that readers go on without it. Returns where it now lies."""
    if path.exists():
        path.replace(dropped_path(path))
    else:
        dropped_path(path).touch()
    return dropped_path(path)
