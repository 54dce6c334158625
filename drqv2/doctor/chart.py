"""What `doctor` knows of a run: its settings, and the columns of its logs."""

import functools
from typing import Any

import numpy as np

from drqv2.analysis.columns import Column, Floats, read_column
from drqv2.analysis.runs import LOGS, run_at
from drqv2.errors import UserError
from drqv2.pretrained import folder_of
from drqv2.runs.folder import RunFolder


class Chart:
    def __init__(self, run_dir: str) -> None:
        self.folder = RunFolder(folder_of(run_dir))
        if not self.folder.holds_run():
            raise UserError(
                f"{run_dir} holds no run: it has no config.json. "
                "Give the folder of one run, such as one inside a sweep's or that of --seeds."
            )
        self.settings: dict[str, Any] = self.folder.recorded_settings()
        self.run = run_at(self.folder.path)
        self.column = functools.cache(self._read)
        self.reached = max(self.column(log, "frame").last_frame for log in LOGS)
        if self.reached < 0:
            raise UserError(f"{run_dir} has no logs to read. Let the run train first.")

    def _read(self, log: str, name: str) -> Column:
        return read_column(self.run.log(log), name)

    def metric(self, name: str) -> Floats:
        return self.column("metrics", name).values

    def together(self, log: str, *names: str) -> list[Floats]:
        """The frames at which all of these columns have a value, and then each one's values."""
        columns = [self.column(log, name) for name in names]
        frames = functools.reduce(np.intersect1d, (column.frames for column in columns))
        return [frames, *(c.values[np.searchsorted(c.frames, frames)] for c in columns)]

    def number(self, name: str, otherwise: float) -> float:
        """One of the agent's settings, which a user's agent may lack."""
        value = self.settings.get(name)
        return float(value) if isinstance(value, int | float) else otherwise

    def at(self, frame: float) -> str:
        return f"{self.run.unit} {frame:,.0f}"
