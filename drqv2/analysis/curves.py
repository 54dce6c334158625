"""The lines of the figure: groups' means, the seeds that outlast them, and the published curves."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from drqv2.analysis.bootstrap import across_tasks
from drqv2.analysis.columns import Floats, read_column
from drqv2.analysis.groups import Group
from drqv2.analysis.metric import Metric
from drqv2.analysis.published import published_seeds
from drqv2.analysis.runs import Run
from drqv2.errors import UserError
from drqv2.runs.folder import OFFLINE_PHASE

_MOST_POINTS = 400

Line = tuple[Floats, Floats]


class Curve(NamedTuple):
    task: str
    name: str
    seeds: int  # Across tasks, the fewest that any has.
    lines: list[Line]  # Each seed's, if it is of one task.
    x: Floats  # Frames or seconds. Every seed covers all of it.
    mean: Floats
    low: Floats
    high: Floats
    loose: list[Line]  # What single seeds have outside `x`.
    title: str = ""  # Of its panel, if that is not the task.


def group_curve(group: Group, metric: Metric, by_time: bool) -> tuple[Curve | None, list[str]]:
    """Also returns what the reader of the figure should know."""
    notes: list[str] = []
    lines = [line for run in group.runs if (line := _line(run, metric, by_time, notes))]
    if not lines:
        return None, notes
    grid, loose = common_grid(lines), []
    for x, y in lines:
        outside = [(x[0], grid[0]), (grid[-1], x[-1])] if len(grid) else [(x[0], x[-1])]
        loose += [_between(x, y, a, b) for a, b in outside if a < b or not len(grid)]
    band = across_tasks([np.array([np.interp(grid, x, y) for x, y in lines])], "mean")
    return Curve(group.task, group.name, len(lines), lines, grid, *band, loose), notes


def common_grid(lines: Sequence[Line]) -> Floats:
    """The points in the range that all of them cover. It may be empty."""
    start, end = max(x[0] for x, _ in lines), min(x[-1] for x, _ in lines)
    grid = np.unique(np.concatenate([x[(start <= x) & (x <= end)] for x, _ in lines]))
    return np.linspace(start, end, _MOST_POINTS) if len(grid) > _MOST_POINTS else grid


def published_curves(task: str, by_time: bool, end: float) -> Iterator[Curve]:
    """Those that cover the task, cut at `end`."""
    for name, frames, returns, hours in published_seeds(task):
        if by_time and hours is None:
            continue
        xs = 3600 * hours if by_time and hours is not None else np.tile(frames, (len(returns), 1))
        if end > (x := xs.mean(axis=0))[0]:
            (x, mean), (_, low), (_, high) = [
                _between(x, y, x[0], end) for y in across_tasks([returns], "mean")
            ]
            lines = [_between(a, y, a[0], end) for a, y in zip(xs, returns, strict=True)]
            yield Curve(task, name, len(lines), lines, x, mean, low, high, [])


def _between(x: Floats, y: Floats, start: float, end: float) -> Line:
    kept = np.unique(np.clip(x, start, end))
    return kept, np.interp(kept, x, y)


def _line(run: Run, metric: Metric, by_time: bool, notes: list[str]) -> Line | None:
    column = metric.columns[run.key]
    finite = np.isfinite(column.values)
    if not finite.all():
        notes.append(f"the curve of {run.name} skips {(~finite).sum()} NaN or infinite values")
    x, y = column.frames[finite], column.values[finite]
    if by_time and len(x):
        x = np.interp(x, *_clock(run, metric.log, notes))
    if run.offline_updates:
        before = _offline_line(run, metric, by_time, notes)
        x, y = (np.concatenate(both) for both in zip(before, (x, y), strict=True))
    if not len(x):
        return None
    # Averages the values that share an x, and in a long log, neighbours too.
    distinct, bins = np.unique(x, return_inverse=True)
    bins = bins * min(len(distinct), _MOST_POINTS) // len(distinct)
    counts = np.bincount(bins)
    means = np.bincount(bins, y) / counts
    return (distinct if len(distinct) == len(counts) else np.bincount(bins, x) / counts), means


def _offline_line(run: Run, metric: Metric, by_time: bool, notes: list[str]) -> Line:
    """It ends at 0, where the online phase begins."""
    phase = run._replace(folder=run.folder / OFFLINE_PHASE)
    column = read_column(phase.log(metric.log), metric.column + f"/{run.part}" * bool(run.part))
    finite = np.isfinite(column.values)
    updates, values = column.frames[finite], column.values[finite]
    if not (by_time and len(updates)):
        return (updates - run.offline_updates) * run.frames_per_update, values
    clock = _clock(phase, metric.log, notes)
    return np.interp(updates, *clock) - clock[1][-1], values


def _clock(run: Run, log: str, notes: list[str]) -> Line:
    """Frames and the seconds at which the run reached them. Our train.csv has no times."""
    for name in (log, "metrics", "eval"):
        frames, seconds, *_ = read_column(run.log(name), "total_time")
        if len(seconds) and np.isfinite(seconds).all():
            laps = np.diff(seconds)
            if (laps < 0).any():
                notes.append(f"the clock of {run.name} starts again, so its parts are added up")
                seconds = np.cumsum([seconds[0], *np.where(laps < 0, seconds[1:], laps)])
            return frames, seconds
    raise UserError(f"{run.log(log)} has no usable total_time. Use --x=frames.")
