"""A run's folder: what lies where, whether it may be written, and its lock."""

import contextlib
import datetime
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from drqv2.config.files import ConfigFile, read_config
from drqv2.errors import UserError
from drqv2.storage.atomic import lock_folder, remove_partial_files

OFFLINE_PHASE = "offline"  # The folder of the run that --offline_updates puts first.
_JOB_LOGS = (".log", ".out", ".err")  # A shell or a scheduler makes these before we start.


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.json"
        self.checkpoints = self.path / "checkpoints"
        self.replay = self.path / "replay"
        self.journal = self.path / "journal"
        self.videos = self.path / "videos"
        self.offline = self.path / OFFLINE_PHASE
        self.code = self.path / "code"

    @classmethod
    def new(cls, name: str) -> "RunFolder":
        """Makes a folder under runs/ that no other run has."""
        stem = f"runs/{name}_{datetime.datetime.now():%Y%m%d_%H%M%S}"
        path, tries = Path(stem), 1
        with _writing("runs"):
            path.parent.mkdir(exist_ok=True)
            while True:
                with contextlib.suppress(FileExistsError):
                    path.mkdir()
                    return cls(path)
                tries += 1
                path = Path(f"{stem}_{tries}")

    def holds_run(self) -> bool:
        return self.config.exists()

    def recorded_settings(self) -> dict[str, Any]:
        return self.recorded().settings

    def recorded_provenance(self) -> dict[str, Any]:
        return self.recorded().provenance

    def check_usable(self) -> None:
        """Refuses, without touching it, a folder that is neither a run nor empty."""
        if self.holds_run():
            self.recorded()
        elif self.path.exists():
            with _writing(self.path):
                visible = [path for path in self.path.iterdir() if not path.name.startswith(".")]
            if others := sorted(path.name for path in visible if path.suffix not in _JOB_LOGS):
                raise UserError(
                    f"{self.path} is not a run, and not empty: it holds {others[0]}. "
                    "Give --run_dir a new or empty folder."
                )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        refusal = (
            f"Another process is training in {self.path}. Stop it, or choose another --run_dir."
        )
        with _writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            lock = lock_folder(self.path, refusal)
        with lock:
            remove_partial_files(self.path)
            yield

    def recorded(self) -> ConfigFile:
        if not (file := read_config(self.config)).provenance:
            raise UserError(
                f"{self.path} is not a run: drqv2 did not write its config.json. "
                "Give --run_dir another folder, and pass your own settings with --config."
            )
        return file


@contextlib.contextmanager
def _writing(path: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(
            f"Cannot write a run in {path}: {error.strerror}. Choose another --run_dir."
        ) from error
