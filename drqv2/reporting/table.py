"""A CSV log, which only grows, and which a resume cuts back to its checkpoint."""

import csv
import io
import logging
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from drqv2.errors import UserError
from drqv2.storage.atomic import append, atomic_write
from drqv2.storage.csv_text import Sheet, count, plain_heading

_log = logging.getLogger(__name__)
_NUMBER = re.compile(r"[-+]?\d[\d.,]*([eE][-+]?\d+)?")
Row = Mapping[str, float | None]  # None leaves the cell empty.


class End(NamedTuple):
    """Where a table ends, in terms that outlast a spreadsheet, as its size does not."""

    frame: int = -1
    rows: int = 0  # With that frame. -1 for however many there are.


class Table:
    def __init__(self, path: Path, end: End) -> None:
        """Drops the rows past `end`."""
        self.path, self.end = path, End()
        self._columns: list[str] = []
        path.touch()
        rows = self._read(end) if end != End() else []
        if end.rows > 0 and self.end != end:
            copy = shutil.copy(path, path.with_suffix(".csv.bak"))
            _log.warning(f"{path} is shorter than at the checkpoint, or changed. {copy} keeps it.")
        if (kept := _csv_lines([self._columns, *rows] if rows else [])) != path.read_bytes():
            with atomic_write(path) as file:
                file.write(kept)
        self._columns = self._columns if rows else []

    def write(self, row: Row) -> Row:
        """Returns the row with every column. A new one leaves the rows before it shorter."""
        ours = {name.lower(): name for name in row if name not in self._columns}
        columns = [name if name in row else ours.pop(name.lower(), name) for name in self._columns]
        columns += [name for name in row if name not in columns]
        if columns != self._columns:
            with atomic_write(self.path) as file:
                file.write(_csv_lines([columns]) + self.path.read_bytes().partition(b"\n")[2])
            self._columns = columns
        cells = list(map(row.get, columns))
        append(self.path, _csv_lines([cells]))
        self._count(int(row["frame"] or 0))
        return dict(zip(columns, cells, strict=True))

    def _count(self, frame: int) -> None:
        if frame >= self.end.frame:
            self.end = End(frame, self.end.rows + 1 if frame == self.end.frame else 1)

    def _read(self, end: End) -> list[list[str]]:
        """As we would have written them, whatever has saved the file since."""
        try:
            sheet, kept = Sheet(self.path, own=True), []
            for line, row in sheet:
                if not self._columns:
                    self._columns = _without_empty_tail(row)
                    place = list(map(plain_heading, row)).index("frame")
                elif line == sheet.cut_line and len(row) <= place + 1:
                    break  # A kill cut it short, perhaps within its frame.
                elif self._belongs(row[place:][:1], end):
                    kept.append(_with_points(sheet, line, zip(self._columns, row, strict=False)))
        except ValueError as error:
            raise UserError(
                f"Cannot continue {self.path}: {error}.\n"
                "Save it as CSV in UTF-8, with its header and plain numbers, or move it away."
            ) from None
        if sheet.titles:
            copy = shutil.copy(self.path, self.path.with_suffix(".csv.bak"))
            _log.warning(f"The lines above the header of {self.path} are dropped. {copy} has them.")
        return kept

    def _belongs(self, cell: list[str], end: End) -> bool:
        try:
            frame = int(count("frame", "".join(cell)))
        except ValueError:
            if self.end == end:  # What a power cut left after the checkpoint.
                return False
            raise
        if frame > end.frame or (frame == end.frame and self.end == end):
            return False
        self._count(frame)
        return True


def _with_points(sheet: Sheet, line: int, cells: Iterable[tuple[str, str]]) -> list[str]:
    """Text that is no number, such as a user's remark, stays as it is."""
    plain = []
    for name, cell in cells:
        try:
            if _NUMBER.fullmatch(cell):
                sheet.number(name, cell)
                cell = cell.replace(",", ".")
        except ValueError as error:
            raise ValueError(f"on line {line}, {error}") from None
        plain.append(cell)
    return plain


def _without_empty_tail(cells: list[str]) -> list[str]:
    return cells[: max(index for index, cell in enumerate(cells) if cell) + 1]


def _csv_lines(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()
