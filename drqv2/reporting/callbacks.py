"""Gives each row of a run's logs to the user's functions."""

import re
import types
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from drqv2.errors import UserError
from drqv2.reporting.table import Row


class Event:
    """A row of a run's logs, which a callback gets just before it is written.

        def callback(event):
            if event.log == "eval" and event.values["episode_reward"] > 800:
                event.stop()

    Attributes:
        log: "eval" for an evaluation, "train" for an episode, or "metrics" for the losses.
        frame: The row's frame. On a dataset, this counts updates.
        values: The row's numbers, by the names of their columns.
        run_dir: The run's folder.
    """

    def __init__(self, log: str, row: Row, run_dir: Path) -> None:
        self._row = dict(row)
        self._stops = False
        self.log, self.frame, self.run_dir = log, int(row["frame"] or 0), run_dir
        self.values: Mapping[str, Any] = types.MappingProxyType(self._row)

    def add(self, name: str, value: float) -> None:
        """Adds a number to this row, in the column `user/NAME`."""
        if not (isinstance(name, str) and re.fullmatch(r"[a-z\d_./]{1,100}", name, re.ASCII)):
            raise UserError(f"A callback cannot add {name!r:.60}. Use small letters, digits and _.")
        if np.size(value) != 1 or np.asarray(value).dtype.kind not in "biuf":
            raise UserError(f"A callback adds {value!r:.60} as {name}. Give one number.")
        self._row[f"user/{name}"] = float(np.asarray(value).item())

    def stop(self) -> None:
        """Makes the run write a checkpoint, and `train` return. It can be continued later."""
        self._stops = True


Callback = Callable[[Event], object]


class Callbacks:
    def __init__(self, functions: Iterable[Callback] = ()) -> None:
        self._functions = list(functions) if isinstance(functions, Iterable) else [None]
        if not all(map(callable, self._functions)):
            raise UserError("callbacks should be a list of functions, each of one event.")
        self.want_to_stop = False

    def attend(self, log: str, row: Row, run_dir: Path) -> Row:
        """Returns the row with what they have added."""
        event = Event(log, row, run_dir)
        for function in self._functions:
            function(event)
        self.want_to_stop |= event._stops
        return event.values
