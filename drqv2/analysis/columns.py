"""Reads one column of a CSV log, as a run wrote it or as a spreadsheet saved it again."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from drqv2.errors import UserError
from drqv2.storage.csv_text import find_header, parse_frame, parse_number

_LARGEST_FILE = 64 * 2**20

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
    rows: dict[tuple[float, str], float | None] = {}
    names: set[str] = set()
    notes: list[str] = []
    marks: set[str] = set()
    frame, replaced = -1.0, False
    for line, cells in _rows(path, name, names, notes):
        marks |= {mark for mark in ".," if mark in cells["frame"] + cells.get(name, "")}
        try:
            frame = parse_frame(cells["frame"])
            value = parse_number(name, cells[name]) if cells.get(name) else empty
            if len(marks) > 1:
                raise ValueError(f"{name} is written with both points and commas")
        except ValueError as error:
            raise _unreadable(path, f"on line {line}, {error}") from None
        key = (frame, cells.get("env", ""))  # Several environments can end an episode together.
        replaced |= rows.get(key, value) != value
        rows[key] = value
    last_frame = max((key[0] for key in rows), default=-1)
    if replaced and frame < last_frame:
        notes.append(f"was restarted: its rows past frame {frame:,.0f} are from before that")
    points = sorted((key[0], value) for key, value in rows.items() if value is not None)
    frames, values = np.array(points, np.float64).reshape(-1, 2).T
    return Column(frames, values, int(last_frame), names, notes)


def _rows(
    path: Path, name: str, names: set[str], notes: list[str]
) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line and cells. Adds to `names` and `notes` on the way."""
    text = read_text(path)
    lines = io.StringIO(text).readlines()
    if "\n" not in text.lstrip():
        return  # Not even the header is whole yet.
    try:
        start, delimiter = find_header(lines)
    except ValueError as error:
        raise _unreadable(path, str(error)) from None
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    header: list[str] = []
    try:
        for row in reader:
            line, cells = start + reader.line_num, [cell.strip() for cell in row]
            if "frame" in (lowered := [cell.lower() for cell in cells]):
                header = lowered  # A later one may add or move columns.
                names.update(filter(None, header))
                if max(header.count(name), header.count("frame")) > 1:
                    raise csv.Error("the header names a column twice")
                continue
            if not any(cells):
                continue
            if line == len(lines) and not text.endswith("\n"):
                if len(cells) < len(header) or cells[-1].endswith(("-", "+", "e")):
                    notes.append(f"has a last line in {path.name} that is cut, and left out")
                    return
                if header[-1] in (name, "frame"):
                    notes.append(f"has no line end in {path.name}: its last number may be cut")
            if any(cells[len(header) :]):
                raise csv.Error("there are more cells than the header has names")
            named = {"frame": ""} | dict(zip(header, cells, strict=False))
            if delimiter != ";" and "," in named.get(name, ""):
                raise csv.Error(f"{name} is {named[name]!r:.40}: decimal commas need semicolons")
            yield line, named
    except csv.Error as error:
        raise _unreadable(path, f"on line {start + reader.line_num}, {error}") from None


def read_text(path: Path) -> str:
    if not path.is_file():
        return ""
    if path.stat().st_size > _LARGEST_FILE:
        raise UserError(f"Cannot read {path}: it is larger than 64 MB. Keep fewer rows or columns.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"Cannot read {path}: it is not UTF-8. Save it as CSV in UTF-8.") from None


def _unreadable(path: Path, cause: str) -> UserError:
    return UserError(f"Cannot read {path}: {cause}.\nMend the file, or leave its folder out.")
