"""The CSVs and the TensorBoard events: files that only grow, and that a resume cuts back."""

import importlib
import os
from collections.abc import Mapping
from pathlib import Path

from drqv2.reporting import events
from drqv2.reporting.callbacks import Callbacks
from drqv2.reporting.table import End, Row, Table
from drqv2.reporting.video import Image
from drqv2.reporting.wandb_logger import WandbLogger
from drqv2.storage.atomic import append, atomic_write

_TABLES = ("train", "metrics", "eval")
_EVENTS = "events.out.tfevents.0.drqv2"


class Logs:
    def __init__(
        self,
        directory: Path,
        vouched: Mapping[str, int],
        mirror: WandbLogger | None = None,
        frame: int = 0,
        callbacks: Callbacks | None = None,
    ) -> None:
        """`vouched`, from `commit`, says how much of each file the checkpoint of `frame` holds."""
        self._directory, self._callbacks = directory, callbacks or Callbacks()
        self._mirror, self._images, self._board = (
            mirror,
            directory / "images",
            directory / "tensorboard",
        )
        self._tables = {
            name: Table(
                directory / f"{name}.csv", _end_of(directory / f"{name}.csv", vouched, frame)
            )
            for name in _TABLES
        }
        ends = (table.end.frame for table in self._tables.values())
        self._events = self._cut_events(vouched, max(frame, *ends))

    def write(self, table: str, row: Row, values: Row | None = None) -> None:
        """`row` must have a "frame". `values` are the environment's."""
        row = self._callbacks.attend(table, _joined(row, values or {}), self._directory)
        row = self._tables[table].write(row)
        scalars = {
            f"{table}/{name}": value
            for name, value in row.items()
            if value is not None and name not in ("frame", "env")
        }
        append(self._events, events.scalars(row["frame"], scalars))
        if self._mirror:
            self._mirror.write(row["frame"], scalars)

    def write_image(self, name: str, frame: int, image: Image) -> None:
        """As a file under images/, and for TensorBoard."""
        height, width, colours = image.shape
        pixels = image[..., 0] if colours == 1 else image
        png = importlib.import_module("imageio.v3").imwrite("<bytes>", pixels, extension=".png")
        append(self._events, events.image(frame, f"images/{name}", png, height, width))
        self._images.mkdir(exist_ok=True)
        with atomic_write(path := self._images / f"{name}-{frame:010d}.png") as file:
            file.write(png)
        if self._mirror:
            self._mirror.write_file(f"images/{name}", frame, path)

    def note_video(self, frame: int, path: Path) -> None:
        if self._mirror and path.exists():
            self._mirror.write_file("eval/video", frame, path)

    def commit(self) -> dict[str, int]:
        for path in (self._events, *(table.path for table in self._tables.values())):
            with path.open("ab") as file:
                os.fsync(file.fileno())
        vouched = {f"tensorboard/{path.name}": path.stat().st_size for path in self._event_files()}
        for table in self._tables.values():
            vouched |= {f"{table.path.name}/{key}": n for key, n in table.end._asdict().items()}
        return vouched

    def _event_files(self) -> list[Path]:
        return sorted(self._board.glob(f"{_EVENTS}*"))

    def _cut_events(self, vouched: Mapping[str, int], frame: int) -> Path:
        """Returns the file to go on in. An open TensorBoard cannot follow one that was cut."""
        self._board.mkdir(exist_ok=True)
        paths, cut = self._event_files(), False
        for path in paths:
            if path.stat().st_size > (size := vouched.get(f"tensorboard/{path.name}", 0)):
                os.truncate(path, size)
                cut = True
        if not paths:
            append(path := self._board / _EVENTS, events.header())
        elif cut or not (path := paths[-1]).stat().st_size:
            path = self._board / f"{_EVENTS}.{len(paths):06d}"
            append(path, events.header() + events.restart(frame + 1 if vouched else 0))
        return path


def _end_of(path: Path, vouched: Mapping[str, int], frame: int) -> End:
    if f"{path.name}/frame" in vouched:
        return End(vouched[f"{path.name}/frame"], vouched[f"{path.name}/rows"])
    # An older checkpoint has only a size, which holds for a file that nothing has saved again.
    if not (size := vouched.get(path.name, 0)):
        return End()
    data = path.read_bytes() if path.exists() else b""
    if header := vouched.get(f"{path.name}/header"):  # It may have gained columns since.
        size += max(data.find(b"\n") + 1 - header, 0)
    if data[size - 1 : size] == b"\n" and b"\r" not in data:
        os.truncate(path, size)
    return End(frame, -1)


def _joined(row: Row, values: Row) -> Row:
    """No two names may be alike, even in lower case."""
    ours, taken = set(map(str.lower, row)), set(map(str.lower, (*row, *values)))
    joined = dict(row)
    for name, value in values.items():
        if name.lower() in ours:
            while name.lower() in taken:
                name = f"env_{name}"
            taken.add(name.lower())
        joined[name] = value
    return joined
