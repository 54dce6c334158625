"""Gives each row of a run's logs to the user's functions."""

import functools
import re
import types
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import jax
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
        agent: The agent that is training, as `load_agent` gives it.
        state: A copy of its whole state as it is now. Read it before the callback returns.
    """

    def __init__(self, log: str, row: Row, run_dir: Path, learner: Any = None) -> None:
        self._row, self._learner, self._stops = dict(row), learner, False
        self.agent = learner and learner.agent
        self.log, self.frame, self.run_dir = log, int(row["frame"] or 0), run_dir
        self.values: Mapping[str, Any] = types.MappingProxyType(self._row)

    @functools.cached_property
    def state(self) -> Any:
        if self._learner is None:
            raise UserError("The run has moved on. Read event.state inside the callback.")
        return jax.tree.map(jax.numpy.copy, self._learner.state)  # An update overwrites its own.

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
        self.failure: Exception | None = None
        self.learner: Any = None  # The run's, once it has one.

    def attend(self, log: str, row: Row, run_dir: Path) -> Row:
        """Returns the row with what they have added."""
        event = Event(log, row, run_dir, self.learner)
        try:
            for function in self._functions:
                function(event)
        except Exception as error:  # It waits until the run is saved.
            self.failure, self._functions, self.want_to_stop = error, [], True
        event._learner = None
        self.want_to_stop |= event._stops
        return event.values
