"""The files through which a controller's rows reach the learner, and outlast a kill of either.

A file is named for the number of its first row. A record is its length and checksum, a line of
JSON, and then the arrays. Zeros follow the last one.
"""

import json
import logging
import os
import struct
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from drqv2.specs import ArraySpec, Spec

_log = logging.getLogger(__name__)
ROWS_PER_FILE = 256
_HEAD = struct.Struct("<II")
_USUAL_LINE, _LONGEST_LINE = 1024, 2**20  # Bytes.
_RESERVE = "reserve"


class Row(NamedTuple):
    """A reset, or a step with the action that was carried out."""

    episode: int
    observation: Mapping[str, NDArray[Any]]
    action: NDArray[np.float32] | None = None
    recorded: Mapping[str, NDArray[Any]] = {}  # By the agent.
    reward: float | list[float] = 0.0
    discount: float = 1.0
    last: bool = False
    corrected: bool = False
    late: bool = False
    act_seconds: float = 0.0
    policy_age: float = 0.0  # In seconds.
    values: Mapping[str, float] = {}  # Of its episode, if it is the last.
    after_physics_error: bool = False


class Layout:
    def __init__(self, spec: Spec, recorded: Mapping[str, ArraySpec]) -> None:
        def record_of(arrays: Mapping[str, ArraySpec]) -> np.dtype[Any]:
            return np.dtype([(name, x.dtype, x.shape) for name, x in sorted(arrays.items())])

        self.arrays = np.dtype(
            [
                ("observation", record_of(spec.observation)),
                ("recorded", record_of(recorded)),
                ("action", "float32", (spec.action_size,)),
            ]
        )

    def encoded(self, row: Row) -> bytes:
        facts, arrays = row._asdict(), np.zeros((), self.arrays)
        for group in ("observation", "recorded"):
            for name, array in facts.pop(group).items():
                arrays[group][name] = array
        facts["action"] = row.action is not None
        arrays["action"] = 0 if row.action is None else row.action
        body = json.dumps(facts).encode() + b"\n" + arrays.tobytes()
        return _HEAD.pack(len(body), zlib.crc32(body)) + body

    def decoded(self, body: bytes) -> Row:
        line, _, data = body.partition(b"\n")
        facts, arrays = json.loads(line), np.frombuffer(data, self.arrays).reshape(())
        for group in ("observation", "recorded"):
            names = arrays[group].dtype.names or ()
            facts[group] = {name: arrays[group][name].copy() for name in names}
        return Row(**facts | {"action": arrays["action"].copy() if facts["action"] else None})


class JournalWriter:
    """It keeps a whole file's room in reserve, so a full disk is noticed before a row needs it."""

    def __init__(self, folder: Path, layout: Layout, first_row: int) -> None:
        self._folder, self._row, self._first_row = folder, first_row, first_row
        self._room = ROWS_PER_FILE * (layout.arrays.itemsize + _USUAL_LINE)
        self._file: BinaryIO | None = None
        self._reserve()

    def write(self, record: bytes) -> None:
        """If it raises for want of a new reserve, the record is written, and more still fit."""
        is_first = (self._row - self._first_row) % ROWS_PER_FILE == 0
        if is_first or self._file is None:
            self._close_file()
            path = (self._folder / _RESERVE).replace(_path(self._folder, self._row))
            self._file = path.open("r+b")
        self._file.write(record)
        self._file.flush()
        self._row += 1
        if is_first:
            self._reserve()

    def sync(self) -> None:
        if self._file:
            os.fsync(self._file.fileno())

    def close(self) -> None:
        self._close_file()
        (self._folder / _RESERVE).unlink(missing_ok=True)

    def _reserve(self) -> None:
        (self._folder / _RESERVE).write_bytes(bytes(self._room))

    def _close_file(self) -> None:
        if self._file:
            self._file.truncate()
            self.sync()
            self._file.close()
            self._file = None


class JournalReader:
    """`row` is the number of the next one that it gives."""

    def __init__(self, folder: Path, layout: Layout, row: int) -> None:
        folder.mkdir(exist_ok=True)
        self._folder, self._layout = folder, layout
        self._file: BinaryIO | None = None
        self.row = self._first_row = max((n for n in self._firsts() if n <= row), default=row)
        self._offset = 0
        while self.row < row and self._next_body():
            pass
        if self.row < row:  # The store has those.
            self.close()
        self.row = row

    def rows(self) -> list[Row]:
        """Those that have been written since the last call."""
        return [self._layout.decoded(body) for body in iter(self._next_body, b"")]

    def set_damage_aside(self) -> None:
        """For when no writer is at work, and `rows` has given all that it can."""
        later = [_path(self._folder, first) for first in self._firsts() if first > self.row]
        if self._file:
            self._file.seek(self._offset)
            if self._file.read().strip(b"\0"):
                later.insert(0, _path(self._folder, self._first_row))
        if later:
            _log.warning(
                f"Row {self.row} of {self._folder} is cut short or damaged, as by a power cut. "
                "The run goes on without it and any after it."
            )
        for path in later:
            if int(path.stem) >= self.row:
                path.replace(path.with_suffix(".damaged"))
        # One with no row yet would be opened here, and then replaced by the writer.
        _path(self._folder, self.row).unlink(missing_ok=True)
        self.close()

    def discard_before(self, row: int) -> None:
        for first in [n for n in self._firsts() if n <= row][:-1]:
            _path(self._folder, first).unlink()

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None

    def _firsts(self) -> list[int]:
        return sorted(int(path.stem) for path in self._folder.glob("[0-9]*.rows"))

    def _next_body(self) -> bytes:
        """Empty if the record is not whole yet."""
        is_open = self._file and self._first_row == self.row
        if not is_open and (path := _path(self._folder, self.row)).exists():
            self.close()
            self._file, self._first_row, self._offset = path.open("rb", 0), self.row, 0
        if not self._file:
            return b""
        head = os.pread(self._file.fileno(), _HEAD.size, self._offset)
        size, checksum = _HEAD.unpack(head.ljust(_HEAD.size, b"\0"))
        if not 0 < size - self._layout.arrays.itemsize <= _LONGEST_LINE:
            return b""
        body = os.pread(self._file.fileno(), size, self._offset + _HEAD.size)
        if zlib.crc32(body) != checksum:
            return b""
        self._offset, self.row = self._offset + _HEAD.size + size, self.row + 1
        return body


def _path(folder: Path, first_row: int) -> Path:
    return folder / f"{first_row:012d}.rows"
