"""Reads one column of a CSV log, as a run wrote it or as a spreadsheet saved it again."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from drqv2.errors import UserError
from drqv2.storage.csv_text import Sheet, count, may_be_cut

Floats = NDArray[np.float64]


class Column(NamedTuple):
    """The rows that have a value, in the order of their frames."""

    frames: Floats
    values: Floats
    last_frame: int  # Of any row, or -1.
    names: set[str]  # Of all the log's columns.
    notes: list[str]


def read_column(path: Path, name: str, empty: float | None = None) -> Column:
    """A missing or empty log has no rows. Of rows with the same frame, the last counts.

    `empty` is the value of a cell that is empty or absent. None leaves its row out.
    """
    try:
        return _column(Sheet(path), path, name, empty)
    except ValueError as error:
        raise UserError(
            f"Cannot read {path}: {error}.\nMend it and save it as CSV in UTF-8, or leave it out."
        ) from None


def _column(sheet: Sheet, path: Path, name: str, empty: float | None) -> Column:
    rows: dict[tuple[float, str], float | None] = {}
    names: set[str] = set()
    notes: list[str] = []
    header: list[str] = []
    last_cells: list[str] = []
    frame, replaced = -1.0, False
    for line, row in sheet:
        try:
            if "frame" in (lowered := [cell.lower() for cell in row]):
                header = lowered  # A later one may add or move columns.
                names.update(filter(None, header))
                if max(header.count(name), header.count("frame")) > 1:
                    raise ValueError("the header names a column twice")
                continue
            if line == sheet.cut_line:
                is_cut = len(row) < len(header) or row[-1].endswith(("-", "+", "e"))
                if is_cut or (header[-1] in (name, "frame") and may_be_cut(row[-1], last_cells)):
                    notes.append(f"has a last line in {path.name} that is cut, and left out")
                    break
                if header[-1] in (name, "frame"):
                    notes.append(f"has no line end in {path.name}: its last number may be cut")
            last_cells += row[len(header) - 1 :][:1]
            if any(row[len(header) :]):
                raise ValueError("there are more cells than the header has names")
            cells = dict(zip(header, row, strict=False))
            frame = count("frame", cells.get("frame", ""))
            value = sheet.number(name, cells[name]) if cells.get(name) else empty
        except ValueError as error:
            raise ValueError(f"on line {line}, {error}") from None
        key = (frame, cells.get("env", ""))  # Several environments can end an episode together.
        replaced |= rows.get(key, value) != value
        rows[key] = value
    last_frame = max((key[0] for key in rows), default=-1)
    if replaced and frame < last_frame:
        notes.append(f"was restarted: its rows past frame {frame:,.0f} are from before that")
    points = sorted((key[0], value) for key, value in rows.items() if value is not None)
    frames, values = np.array(points, np.float64).reshape(-1, 2).T
    return Column(frames, values, int(last_frame), names, notes)
