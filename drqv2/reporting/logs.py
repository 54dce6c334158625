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
from drqv2.reporting.wandb_logger import WandbLogger

_log = logging.getLogger(__name__)
_TABLES = {"train": "train.csv", "metrics": "metrics.csv", "eval": "eval.csv"}
_EVENTS = "tensorboard/events.out.tfevents.0.drqv2"

Row = Mapping[str, float | None]  # None leaves the cell empty.


class Logs:
    """`lengths`, from `commit`, says how much of each file the run's checkpoint vouches for."""

    def __init__(
        self, directory: Path, lengths: Mapping[str, int], mirror: WandbLogger | None = None
    ) -> None:
        self._mirror = mirror
        self._paths = {name: directory / name for name in (*_TABLES.values(), _EVENTS)}
        self._images = directory / "images"
        self._columns: dict[str, list[str]] = {}
        self._paths[_EVENTS].parent.mkdir(exist_ok=True)
        for name, path in self._paths.items():
            path.touch()
            length = lengths.get(name, 0)
            if before := lengths.get(f"{name}/header"):  # It may have gained columns since.
                length += max(len(_first_line(path)) - before, 0)
            if path.stat().st_size < length:
                _log.warning(f"{path} is shorter than at the checkpoint. Its lost rows stay lost.")
            else:
                os.truncate(path, length)

    def write(self, table: str, row: Row, values: Row | None = None) -> None:
        """`row` must have a "frame". `values` are the environment's, and 0 where it gave none."""
        row = {**row, **{f"env_{k}" if k in row else k: v for k, v in (values or {}).items()}}
        columns, absent = self._columns_for(table, row), None if values is None else 0
        row = {name: row.get(name, absent) for name in columns}
        self._append(_TABLES[table], _csv_line(columns), _csv_line(row.values()))
        scalars = {
            f"{table}/{name}": value
            for name, value in row.items()
            if value is not None and name not in ("frame", "env")
        }
        self._append(_EVENTS, events.header(), events.scalars(row["frame"], scalars))
        if self._mirror:
            self._mirror.write(row["frame"], scalars)

    def write_image(self, name: str, frame: int, image: Image) -> None:
        """As a file under images/, and for TensorBoard."""
        height, width, colours = image.shape
        pixels = image[..., 0] if colours == 1 else image
        png = importlib.import_module("imageio.v3").imwrite("<bytes>", pixels, extension=".png")
        self._images.mkdir(exist_ok=True)
        with atomic_write(path := self._images / f"{name}-{frame:010d}.png") as file:
            file.write(png)
        record = events.image(frame, f"images/{name}", png, height, width)
        self._append(_EVENTS, events.header(), record)
        if self._mirror:
            self._mirror.write_file(f"images/{name}", frame, path)

    def note_video(self, frame: int, path: Path) -> None:
        if self._mirror and path.exists():
            self._mirror.write_file("eval/video", frame, path)

    def commit(self) -> dict[str, int]:
        for path in self._paths.values():
            with path.open("ab") as file:
                os.fsync(file.fileno())
        headers = {
            f"{name}/header": len(_first_line(self._paths[name])) for name in _TABLES.values()
        }
        return {name: path.stat().st_size for name, path in self._paths.items()} | headers

    def _columns_for(self, table: str, row: Row) -> list[str]:
        """A new name joins the header, and leaves the rows before it shorter."""
        columns = self._columns.get(table) or self._read_columns(table)
        new = [name for name in row if name not in columns]
        if columns and new:
            path = self._paths[_TABLES[table]]
            with atomic_write(path) as file:
                file.write(_csv_line(columns + new) + path.read_bytes().partition(b"\n")[2])
        self._columns[table] = columns + new
        return self._columns[table]

    def _read_columns(self, table: str) -> list[str]:
        with self._paths[_TABLES[table]].open(encoding="utf-8-sig", errors="replace") as file:
            return next(csv.reader(file), [])

    def _append(self, name: str, header: bytes, data: bytes) -> None:
        with self._paths[name].open("ab") as file:
            file.write(data if file.tell() else header + data)


def _first_line(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.readline()


def _csv_line(cells: Iterable[object]) -> bytes:
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(cells)
    return line.getvalue().encode()
