"""Appends to a store, commits it, and evicts from it."""

import bisect
import dataclasses
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drqv2.replay.store.chunk import (
    FIRST,
    LAST,
    MID,
    MISSING,
    OpenChunk,
    read_table,
    stored_columns,
    write_chunk,
)
from drqv2.replay.store.codec import Codec, train_dictionary
from drqv2.replay.store.manifest import ChunkEntry, Manifest
from drqv2.replay.store.reading import Store
from drqv2.specs import Observation
from drqv2.storage.atomic import remove_partial_files

CHUNK_BYTES = 64 * 2**20
CHUNK_ROWS = 32_768
# A new dictionary is trained at each of these rows, as the agent comes to see new things.
_DICTIONARY_ROWS = (1024, 16_384, 262_144)
_DICTIONARY_SAMPLE_BYTES = 20_000_000
_CHUNKS_REMEMBERED = 4


class StoreWriter(Store):
    """Continues a store from `manifest`, which lists no chunks for a new one. For one thread."""

    def __init__(self, directory: Path, manifest: Manifest) -> None:
        directory.mkdir(exist_ok=True)
        remove_partial_files(directory)
        manifest.write(directory)  # First, so that `verify` sees what fails to load.
        super().__init__(directory, manifest)
        self._tails = dict(manifest.tails)
        self._protected = {entry.file_name for entry in manifest.chunks}
        self._forgotten: list[ChunkEntry] = []

    def add_reset(self, stream: int, observation: Observation) -> None:
        """Starts an episode. If the stream's last one did not end, it counts as truncated."""
        self._append(stream, observation, {"kind": FIRST, "discount": 1})

    def add_step(
        self,
        stream: int,
        action: NDArray[Any],
        reward: float,
        discount: float,
        observation: Observation,
        last: bool,
        extras: Mapping[str, NDArray[Any]] | None = None,
    ) -> None:
        """Adds an action and what came of it. A discount of 0 is a termination."""
        tail = self._tails.get(stream)
        if tail is None or (tail >= self.rows.start and self.rows.get("kind", tail) == LAST):
            raise ValueError(f"Stream {stream} has no episode under way: add a reset first.")
        kind = LAST if last else MID
        row = {"kind": kind, "action": action, "reward": reward, "discount": discount}
        row |= {f"extra/{name}": (extras or {})[name] for name in self.manifest.extras}
        self._append(stream, observation, row)

    def commit(self) -> Manifest:
        """Puts every row so far on the disk. The result can be returned to until `retain`."""
        self._seal()
        entries = (*self._forgotten, *(chunk.entry for chunk in self._chunks[0]))
        self.manifest = dataclasses.replace(self.manifest, chunks=entries, tails=dict(self._tails))
        self.manifest.write(self.directory)
        self._protected |= {entry.file_name for entry in entries}
        return self.manifest

    def retain(self, manifests: Iterable[Manifest]) -> None:
        """Deletes the chunks that neither these commits nor the store as it stands need."""
        needed = [self.manifest, *manifests]
        self._protected = {entry.file_name for manifest in needed for entry in manifest.chunks}
        kept = self._protected | {chunk.path.name for chunk in self._chunks[0]}
        for path in self.directory.glob("chunk-*.npz"):
            if path.name not in kept:
                path.unlink()

    def evict(self, before_step: int) -> None:
        """Lets go of the chunks that end before this step, except the newest on disk."""
        files, filling = self._chunks
        while len(files) > 1 and files[1].entry.first_step < before_step:
            oldest, files = files[0], files[1:]
            self._chunks = (files, filling)
            self.rows.start, self.steps.start = files[0].entry.first_row, files[0].entry.first_step
            oldest.close()
            if oldest.path.name not in self._protected:
                oldest.path.unlink(missing_ok=True)

    def forget_older_chunks(self) -> None:
        """They stay in the store, but leave memory. For a writer that nothing reads from."""
        if len(files := self._chunks[0]) > _CHUNKS_REMEMBERED:
            self._forgotten.append(files[0].entry)
            self._protected.add(files[0].path.name)
            self.evict(files[1].entry.first_step + 1)

    def _append(self, stream: int, observation: Observation, values: dict[str, Any]) -> None:
        for name, (shape, dtype) in self.manifest.observation.items():
            value = observation[name]
            if value.shape != shape or value.dtype != dtype:
                raise ValueError(f"{name} is {value.dtype}{value.shape}, not {dtype}{shape}.")
            values[f"observation/{name}"] = value
        chunk = self._chunks[1] or self._start_chunk()
        row, tail = self.rows.stop, self._tails.get(stream, -1)
        self.rows.append(values | {"stream": stream, "previous": tail})
        for name, blobs in chunk.blobs.items():
            blobs.append(chunk.codecs[name].encode(observation[name]))
            chunk.bytes += len(blobs[-1])
        if tail >= self.rows.start:
            self.rows.set("next", tail, row)
        self._tails[stream] = row
        if values["kind"] != FIRST:
            self.steps.append({"row": row})
        full = chunk.bytes >= CHUNK_BYTES or self.rows.stop - chunk.first_row >= CHUNK_ROWS
        if full or self.rows.stop in _DICTIONARY_ROWS:
            self._seal()

    def _start_chunk(self) -> OpenChunk:
        names = self.manifest.images
        codecs = {name: self._next_codec(name) for name in names}
        chunk = OpenChunk(self.rows.stop, self.steps.stop, codecs, {name: [] for name in names})
        self._chunks = (self._chunks[0], chunk)
        return chunk

    def _next_codec(self, name: str) -> Codec:
        intact = [chunk for chunk in self._chunks[0] if chunk.codecs]
        if not intact:
            return self._codec(b"")
        rows = (intact[-1].entry.first_row, self.rows.stop)
        if len({bisect.bisect(_DICTIONARY_ROWS, row) for row in rows}) == 1:
            return intact[-1].codecs[name]
        held = np.arange(self.rows.start, self.rows.stop)
        held = held[self.rows.get("kind", held) != MISSING]
        wanted = _DICTIONARY_SAMPLE_BYTES // math.prod(self.manifest.observation[name].shape)
        sample = held[:: math.ceil(len(held) / max(wanted, 1))]
        return self._codec(train_dictionary(self.observations(name, sample)))

    def _seal(self) -> None:
        chunk = self._chunks[1]
        if chunk is None:
            return
        rows = np.arange(chunk.first_row, self.rows.stop)
        path = self.directory / ChunkEntry(chunk.first_row, 0, 0, 0, 0).file_name
        columns = {name: self.rows.get(name, rows) for name in stored_columns(self.manifest)}
        write_chunk(path, chunk, columns)
        table = read_table(path, self.manifest)
        for name in chunk.blobs:
            for column in (f"offset/{name}", f"size/{name}"):
                self.rows.set(column, rows, table.columns[column])
        self._add_file(table, path)
