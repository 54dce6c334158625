"""Mean returns against minutes of training, ours and those that DrQ-v2's authors published."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from benchmarks.ledger import RETURN, Entry
from drqv2.analysis.columns import Floats
from drqv2.analysis.published import published_seeds


class Timed(NamedTuple):
    minutes: Floats
    returns: Floats

    def before(self, minutes: float = math.inf) -> float:
        """The last return that was measured before that time."""
        return float(self.returns[self.minutes < minutes][-1])


def mean_by_time(curves: Iterable[Timed]) -> Timed:
    """Each counts with its last evaluation by then.

    `plot` interpolates, which would credit a run with a score before it was measured.
    """
    curves = list(curves)
    minutes = np.unique(np.concatenate([curve.minutes for curve in curves]))
    minutes = minutes[minutes >= max(curve.minutes[0] for curve in curves)]
    held = [x.returns[np.searchsorted(x.minutes, minutes, "right") - 1] for x in curves]
    return Timed(minutes, np.mean(held, axis=0))


def ours_by_time(seeds_of_each_task: Iterable[list[Entry]]) -> Timed:
    def timed(entry: Entry) -> Timed:
        minutes = np.array(entry.figures["evaluated_at"]) / 60
        return Timed(minutes, np.array(list(entry.curves[RETURN].values())))

    return mean_by_time(mean_by_time(map(timed, seeds)) for seeds in seeds_of_each_task)


def published_by_time(tasks: Iterable[str]) -> Timed:
    """Up to a million frames."""

    def of_task(task: str) -> Timed:
        theirs: Any = next(x for x in published_seeds(task) if x.name == "DrQ-v2")
        kept = theirs.frames <= 1_000_000
        return mean_by_time(map(Timed, 60 * theirs.hours[:, kept], theirs.returns[:, kept]))

    return mean_by_time(map(of_task, tasks))
