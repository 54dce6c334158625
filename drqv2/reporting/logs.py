"""The CSVs and the TensorBoard events: files that only grow, and that a resume cuts back."""

import csv
import importlib
import io
import logging
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from drqv2.atomic import atomic_write
from drqv2.reporting import events
from drqv2.reporting.video import Image

_log = logging.getLogger(__name__)
_TABLES = {"train": "train.csv", "metrics": "metrics.csv", "eval": "eval.csv"}
_EVENTS = "tensorboard/events.out.tfevents.0.drqv2"

Row = Mapping[str, float | None]  # None leaves the cell empty.


class Logs:
    """`lengths`, from `commit`, says how much of each file the run's checkpoint vouches for."""

    def __init__(self, directory: Path, lengths: Mapping[str, int]) -> None:
        self._paths = {name: directory / name for name in (*_TABLES.values(), _EVENTS)}
        self._images = directory / "images"
        self._columns: dict[str, list[str]] = {}
        self._paths[_EVENTS].parent.mkdir(exist_ok=True)
        for name, path in self._paths.items():
            path.touch()
            if path.stat().st_size < lengths.get(name, 0):
                _log.warning(f"{path} is shorter than at the checkpoint. Its lost rows stay lost.")
            else:
                os.truncate(path, lengths.get(name, 0))

    def write(self, table: str, row: Row) -> None:
        """A table's first row, which must have a "frame", sets its columns."""
        if table not in self._columns:
            self._columns[table] = self._read_columns(table) or list(row)
            if lacking := [name for name in row if name not in self._columns[table]]:
                _log.warning(f"{table}.csv has no {', '.join(lacking)}: see TensorBoard for that.")
        columns = self._columns[table]
        self._append(_TABLES[table], _csv_line(columns), _csv_line(map(row.get, columns)))
        scalars = {
            f"{table}/{name}": value
            for name, value in row.items()
            if value is not None and name not in ("frame", "env")
        }
        self._append(_EVENTS, events.header(), events.scalars(row["frame"], scalars))

    def write_image(self, name: str, frame: int, image: Image) -> None:
        """As a file under images/, and for TensorBoard."""
        height, width, colours = image.shape
        pixels = image[..., 0] if colours == 1 else image
        png = importlib.import_module("imageio.v3").imwrite("<bytes>", pixels, extension=".png")
        self._images.mkdir(exist_ok=True)
        with atomic_write(self._images / f"{name}-{frame:010d}.png") as file:
            file.write(png)
        record = events.image(frame, f"images/{name}", png, height, width)
        self._append(_EVENTS, events.header(), record)

    def commit(self) -> dict[str, int]:
        for path in self._paths.values():
            with path.open("ab") as file:
                os.fsync(file.fileno())
        return {name: path.stat().st_size for name, path in self._paths.items()}

    def _read_columns(self, table: str) -> list[str]:
        with self._paths[_TABLES[table]].open(encoding="utf-8-sig", errors="replace") as file:
            return next(csv.reader(file), [])

    def _append(self, name: str, header: bytes, data: bytes) -> None:
        with self._paths[name].open("ab") as file:
            file.write(data if file.tell() else header + data)


def _csv_line(cells: Iterable[object]) -> bytes:
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(cells)
    return line.getvalue().encode()
