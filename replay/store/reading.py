"""The episode store: an append-only log of rows from several streams, in chunks on disk.

A row is a reset or a step, with the observation that it led to. Rows are numbered in the order of
their arrival, and so are the steps among them. Each row links to its stream's rows before and after
it. Everything but the images stays in memory, at some 60 bytes a row.
"""

import itertools
import math
import os
import shlex
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drqv2.errors import DamagedFileError
from drqv2.replay.store.chunk import (
    FIRST,
    ChunkFile,
    ChunkTable,
    OpenChunk,
    is_dropped,
    read_table,
    stored_columns,
)
from drqv2.replay.store.codec import Codec, DecodeError
from drqv2.replay.store.manifest import ChunkEntry, Manifest
from drqv2.replay.store.ring import Ring
from drqv2.specs import ArraySpec
from drqv2.storage.archive import blame


def store_in(directory: str | os.PathLike[str]) -> Path:
    """Users may name a store, or the run that holds one."""
    path = Path(directory).expanduser()
    return path / "replay" if (path / "replay").is_dir() else path


class Store:
    """Reads a store. Any number of threads may read rows that a StoreWriter has not evicted."""

    def __init__(self, directory: Path, manifest: Manifest | None = None) -> None:
        self.directory = directory
        self.manifest = manifest or Manifest.read(directory)
        entries = self.manifest.chunks
        oldest = entries[0] if entries else ChunkEntry(0, 0, 0, 0, 0)
        columns = stored_columns(self.manifest) | {"next": ArraySpec((), "int64")}  # 0 for none.
        self.rows = Ring(columns, oldest.first_row)
        self.steps = Ring({"row": ArraySpec((), "int64")}, oldest.first_step)
        # The chunks on disk, and the one being filled. Replaced whole, so readers need no lock.
        self._chunks: tuple[tuple[ChunkFile, ...], OpenChunk | None] = ((), None)
        self._codecs: weakref.WeakValueDictionary[bytes, Codec] = weakref.WeakValueDictionary()
        try:
            for entry in entries:
                self._load(directory, entry, entry)
        except BaseException:
            self.close()
            raise

    def join(self, directory: Path, chunks: Sequence[ChunkEntry]) -> None:
        """Holds another store's rows too, after its own. That has at least the same columns."""
        for entry in chunks:
            place = entry._replace(first_row=self.rows.stop, first_step=self.steps.stop)
            self._load(directory, entry, place, oldest=chunks[0].first_row)

    def close(self) -> None:
        for chunk in self._chunks[0]:
            chunk.close()

    def images(self, rows: NDArray[np.int64]) -> dict[str, NDArray[Any]]:
        return {name: self.observations(name, rows) for name in self.manifest.images}

    def observations(self, name: str, rows: NDArray[np.int64]) -> NDArray[Any]:
        """Observation `name` at each of `rows`: [*rows.shape, *its shape]."""
        array = self.manifest.observation[name]
        if not array.is_image:
            return self.rows.get(f"observation/{name}", rows)
        files, filling = self._chunks
        flat = rows.ravel()
        firsts = [chunk.entry.first_row for chunk in files]
        firsts.append(filling.first_row if filling else self.rows.stop)
        owners = np.searchsorted(firsts, flat, side="right") - 1
        blobs = self._read_blobs(name, flat, owners, files, filling)
        chunks: list[Any] = [*files, filling]
        by_codec: dict[Codec, list[int]] = {}
        for slot, owner in enumerate(owners.tolist()):
            by_codec.setdefault(chunks[owner].codecs[name], []).append(slot)
        images = np.empty((len(flat), math.prod(array.shape)), np.uint8)
        try:
            for codec, slots in by_codec.items():
                codec.decode(blobs, images, slots)
        except DecodeError:
            for slot in slots:  # One by one, to name the file.
                try:
                    codec.decode(blobs, images, [slot])
                except DecodeError as error:
                    path = chunks[owners[slot]].path
                    raise _damaged(path, f"{path} is damaged: an image fails its check.") from error
            raise
        return images.reshape(*rows.shape, *array.shape)

    def _read_blobs(
        self,
        name: str,
        rows: NDArray[np.int64],
        owners: NDArray[np.intp],
        files: tuple[ChunkFile, ...],
        filling: OpenChunk | None,
    ) -> list[Any]:
        """Each row's compressed image. Rows that are neighbours in a file take one read."""
        offsets = self.rows.get(f"offset/{name}", rows).astype(np.int64)
        ends = offsets + self.rows.get(f"size/{name}", rows)
        breaks = np.flatnonzero((owners[1:] != owners[:-1]) | (offsets[1:] != ends[:-1])) + 1
        offset, end, owner, row = offsets.tolist(), ends.tolist(), owners.tolist(), rows.tolist()
        blobs: list[Any] = []
        for first, stop in itertools.pairwise([0, *breaks.tolist(), len(rows)]):
            if filling and owner[first] == len(files):
                blobs += [filling.blobs[name][r - filling.first_row] for r in row[first:stop]]
            else:
                file, base, size = files[owner[first]], offset[first], end[stop - 1] - offset[first]
                data = memoryview(file.read(name, base, size))
                if len(data) < size:
                    raise _damaged(file.path, f"{file.path} is damaged: it is cut short.")
                blobs += [data[offset[i] - base : end[i] - base] for i in range(first, stop)]
        return blobs

    def _load(self, directory: Path, entry: ChunkEntry, place: ChunkEntry, oldest: int = 0) -> None:
        """Its rows get the numbers of `place`, and no link to one from before `oldest`."""
        path = directory / entry.file_name
        if is_dropped(path):
            self.rows.extend(place.rows, {})
            self.steps.extend(place.steps, {"row": place.first_row})
            self._chunks = ((*self._chunks[0], ChunkFile(place, path, {}, {})), None)
            return
        try:
            table = read_table(path, self.manifest, entry)
            with blame(path):
                self._add_file(table._replace(entry=place), path)
        except DamagedFileError as error:
            raise _damaged(path, str(error)) from error
        rows, previous = place.first_row + np.arange(place.rows), table.columns["previous"]
        previous = np.where(previous < oldest, -1, previous + place.first_row - entry.first_row)
        self.rows.extend(place.rows, table.columns | {"previous": previous})
        self.steps.extend(place.steps, {"row": rows[table.columns["kind"] != FIRST]})
        linked = previous >= self.rows.start
        self.rows.set("next", previous[linked], rows[linked])

    def _add_file(self, table: ChunkTable, path: Path) -> None:
        files = self._chunks[0]
        codecs = {name: self._codec(dictionary) for name, dictionary in table.dictionaries.items()}
        chunk = ChunkFile(table.entry, path, table.starts, codecs)
        chunk.keep_open()
        self._chunks = ((*files, chunk), None)

    def _codec(self, dictionary: bytes) -> Codec:
        """Chunks with the same dictionary share a codec, and so are decoded in the same calls."""
        codec = self._codecs.get(dictionary) or Codec(dictionary)
        self._codecs[dictionary] = codec
        return codec


def _damaged(chunk: Path, cause: str) -> DamagedFileError:
    return DamagedFileError(
        f"{cause}\nRestore it, or go on without its steps after "
        f"`drqv2 dataset verify {shlex.quote(str(chunk.parent))} --drop_damaged`."
    )
