"""A chunk: consecutive rows of a store, in one file that never changes."""

import dataclasses
import os
import resource
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from drqv2.replay.store.codec import Codec
from drqv2.replay.store.manifest import ChunkEntry, Manifest
from drqv2.specs import ArraySpec
from drqv2.storage.archive import open_archive, write_archive

# A row's kind. FIRST is a reset; MID and LAST are steps. MISSING stands in for a dropped chunk's.
MISSING, FIRST, MID, LAST = range(4)

Columns = dict[str, NDArray[Any]]


def stored_columns(manifest: Manifest) -> dict[str, ArraySpec]:
    """All that a row holds but for its images' bytes, which `offset` and `size` point to."""
    columns = {
        "kind": ArraySpec((), "uint8"),
        "stream": ArraySpec((), "int32"),
        "previous": ArraySpec((), "int64"),  # The stream's row before this one, or -1.
        "action": ArraySpec((manifest.action_size,), "float32"),
        "reward": ArraySpec((), "float32"),
        "discount": ArraySpec((), "float32"),
    }
    for name, array in manifest.observation.items():
        if array.is_image:
            columns[f"offset/{name}"] = columns[f"size/{name}"] = ArraySpec((), "uint32")
        else:
            columns[f"observation/{name}"] = array
    return columns | {f"extra/{name}": array for name, array in manifest.extras.items()}


@dataclasses.dataclass
class OpenChunk:
    """The newest rows' images, compressed but not yet on disk."""

    first_row: int
    first_step: int
    codecs: dict[str, Codec]
    blobs: dict[str, list[bytes]]
    bytes: int = 0


@dataclasses.dataclass
class ChunkFile:
    entry: ChunkEntry
    path: Path
    starts: dict[str, int]  # Where each image's bytes begin in the file.
    codecs: dict[str, Codec]  # Empty if the chunk was dropped.
    descriptor: int | None = None

    def keep_open(self) -> None:
        """Unless half of the process's descriptors are taken. Then each read opens the file."""
        self.descriptor = os.open(self.path, os.O_RDONLY)  # The lowest that is free.
        if 0 < resource.getrlimit(resource.RLIMIT_NOFILE)[0] <= 2 * self.descriptor:
            self.close()

    def read(self, name: str, offset: int, size: int) -> bytes:
        if self.descriptor is not None:
            return os.pread(self.descriptor, size, self.starts[name] + offset)
        with self.path.open("rb", buffering=0) as file:
            return os.pread(file.fileno(), size, self.starts[name] + offset)

    def close(self) -> None:
        if self.descriptor is not None:
            os.close(self.descriptor)
            self.descriptor = None


class ChunkTable(NamedTuple):
    entry: ChunkEntry
    columns: Columns
    starts: dict[str, int]
    dictionaries: dict[str, bytes]


def dropped_path(path: Path) -> Path:
    """A damaged chunk moves here, which tells readers to go on without its rows."""
    return path.with_suffix(".damaged")


def is_dropped(path: Path) -> bool:
    return dropped_path(path).exists() and not path.exists()


def write_chunk(path: Path, chunk: OpenChunk, columns: Mapping[str, NDArray[Any]]) -> None:
    arrays: dict[str, Any] = dict(columns)
    # Each stream's images lie together, so that one read fetches a window.
    order = np.argsort(columns["stream"], kind="stable")
    for name, blobs in chunk.blobs.items():
        sizes = np.array([len(blob) for blob in blobs], np.uint32)
        offsets = np.empty_like(sizes)
        offsets[order] = np.cumsum(sizes[order]) - sizes[order]
        arrays[f"offset/{name}"], arrays[f"size/{name}"] = offsets, sizes
        arrays[f"dictionary/{name}"] = [chunk.codecs[name].dictionary]
        arrays[f"images/{name}"] = [blobs[row] for row in order]
    write_archive(path, {"first_row": chunk.first_row, "first_step": chunk.first_step}, arrays)


def read_table(path: Path, manifest: Manifest, expected: ChunkEntry | None = None) -> ChunkTable:
    """Reads and checks everything but the images."""
    with open_archive(path) as archive:
        kind = archive.array("kind", dtype="uint8")
        first_row, rows = archive.header["first_row"], len(kind)
        steps = int(np.sum(kind != FIRST))
        entry = ChunkEntry(first_row, rows, archive.header["first_step"], steps, archive.checksum)
        if expected not in (None, entry):
            raise ValueError("it is not the chunk that the store lists")
        columns = {
            name: archive.array(name, (rows, *shape), dtype)
            for name, (shape, dtype) in stored_columns(manifest).items()
        }
        starts, dictionaries = {}, {}
        for name in manifest.images:
            extent = archive.locate(f"images/{name}")
            ends = columns[f"offset/{name}"].astype(np.int64) + columns[f"size/{name}"]
            if ends.max() > len(extent):
                raise ValueError("its images are cut short")
            starts[name] = extent.start
            dictionaries[name] = archive.array(f"dictionary/{name}", dtype="uint8").tobytes()
        return ChunkTable(entry, columns, starts, dictionaries)
