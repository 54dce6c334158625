"""What `plot --figure` can show: each as a drawing, and as its numbers."""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from drqv2.analysis import across_tasks, figure, tables
from drqv2.analysis.curves import Curve, group_curve, published_curves
from drqv2.analysis.groups import Group, split_by
from drqv2.analysis.metric import Metric
from drqv2.analysis.published import unlike_published
from drqv2.analysis.runs import Run
from drqv2.analysis.score_figures import draw_improvements, draw_profiles
from drqv2.analysis.scores import Row
from drqv2.errors import UserError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_log = logging.getLogger(__name__)


class Request(NamedTuple):
    groups: Sequence[Group]
    metric: Metric
    rows: Sequence[Row]
    names: Mapping[str, str]  # As --rename gives them.
    by_time: bool
    published: bool | None  # None for only beside runs like theirs.
    limits: figure.Limits
    each_seed: bool


class View(NamedTuple):
    draw: Callable[[], "Figure"]
    numbers: str  # As CSV.
    text: str = ""  # To print below the table.


def _each_task(asked: Request) -> View:
    curves, unit = _curves(asked)

    def draw() -> "Figure":
        published = _tasks_with_published(asked, unit)
        how = asked.by_time, published, unit, asked.limits, asked.each_seed
        return figure.draw(curves, asked.metric.title, *how)

    return View(draw, tables.curves_as_csv(curves, "seconds" if asked.by_time else unit))


def _overall(statistic: str, asked: Request) -> View:
    by_task, unit = _curves(asked)
    groups = across_tasks.on_shared_tasks(split_by(by_task, lambda curve: curve.name))
    curves = [_one_curve(each, statistic, asked) for each in groups.values()]
    tasks = {curve.task for each in groups.values() for curve in each}

    def draw() -> "Figure":
        published = [curves[0].task] * (tasks <= _tasks_with_published(asked, unit))
        title = f"{asked.metric.title}, {'IQM' if statistic == 'iqm' else 'mean'}"

        def theirs(_: str, by_time: bool, end: float) -> list[Curve]:
            return [*across_tasks.published_overall(tasks, statistic, by_time, end)]

        return figure.draw(
            curves, title, asked.by_time, published, unit, asked.limits, False, theirs
        )

    return View(draw, tables.curves_as_csv(curves, "seconds" if asked.by_time else unit, statistic))


def _one_curve(curves: Sequence[Curve], statistic: str, asked: Request) -> Curve:
    """One group's. A finished run's last score stands while the others go on."""

    def is_finished(run: Run) -> bool:
        column = asked.metric.columns[run.key]
        ends_well = np.isfinite(column.values[-1:]).any()  # A health metric skips rows.
        return bool(run.frames and ends_well and column.last_frame >= run.frames)

    runs = {group.task: group.runs for group in asked.groups if group.name == curves[0].name}
    end = max(x[-1] for curve in curves for x, _ in curve.lines)
    held = [
        across_tasks.held_to(c, end) if all(map(is_finished, runs[c.task])) else c for c in curves
    ]
    overall = across_tasks.overall_curve(held, statistic)
    reach, task = min((x[-1], curve.task) for curve in held for x, _ in curve.lines)
    if reach < 0.95 * end:
        cut = (
            f"The curve of {curves[0].name} ends early, with a run of {task} that goes no further."
        )
        _log.warning(tables.printable(cut))
    first, task = min((x[-1], curve.task) for curve in curves for x, _ in curve.lines)
    if first < 0.95 * reach:
        kept = f"In the curve of {curves[0].name}, a run of {task} ends early"
        _log.warning(tables.printable(f"{kept}, and counts on with its last score."))
    return overall


def _profile(asked: Request) -> View:
    curves = across_tasks.profiles(across_tasks.scores_by_group(asked.rows, asked.groups))
    draw = functools.partial(draw_profiles, curves, asked.metric.title, asked.limits)
    return View(draw, tables.curves_as_csv(curves, "score", "share_above"))


def _improvement(asked: Request) -> View:
    groups = across_tasks.scores_by_group(asked.rows, asked.groups)
    pairs = across_tasks.improvements(groups)
    tasks = across_tasks.title_of(groups[pairs[0].group])
    header = ["group", "over", "probability", "low", "high"]
    lines = [f"{one} over {other}: {tables.with_interval(p, 2)}" for one, other, p in pairs]
    title = f"{asked.metric.title} on {tasks}"
    lines = [f"{title}: the probability that it is higher.", *lines]
    return View(
        functools.partial(draw_improvements, pairs, title, asked.limits),
        tables.numbers_as_csv([header, *([one, other, *p] for one, other, p in pairs)]),
        "\n".join(["", *map(tables.printable, lines), ""]),
    )


VIEWS: dict[str, Callable[[Request], View]] = {
    "tasks": _each_task,
    "mean": functools.partial(_overall, "mean"),
    "iqm": functools.partial(_overall, "iqm"),
    "profile": _profile,
    "improvement": _improvement,
}


def _curves(asked: Request) -> tuple[list[Curve], str]:
    """Also returns what the runs count."""
    groups, metric, by_time = asked.groups, asked.metric, asked.by_time
    unit, *others = {run.unit for group in groups for run in group.runs}
    if others and not by_time:
        raise UserError(
            "Runs on a dataset count updates and the others frames, so they share no axis. "
            "Give the folders of one kind, or use --x=time."
        )
    curves = []
    for group in groups:
        curve, notes = group_curve(group, metric, by_time)
        curves += [curve._replace(title=asked.names.get(curve.task, ""))] if curve else []
        for note in notes:
            _log.warning(tables.printable(f"{group.task} ({group.name}): {note}."))
    if not curves:
        raise UserError(f"No run has a finite {metric.column} to draw. Choose another --metric.")
    return curves, unit


def _tasks_with_published(asked: Request, unit: str) -> set[str]:
    """Unless they are wanted anyway, those on which some run has the published runs' problem."""
    groups, by_time, wanted = asked.groups, asked.by_time, asked.published
    if wanted is False or not (by_time or unit == "frame"):
        return set()
    ours = split_by((g.runs[0] for g in groups if not g.runs[0].part), lambda run: run.task)
    covered = {task for task in ours if any(published_curves(task, by_time, float("inf")))}
    unlike = {task: set(map(unlike_published, ours[task])) for task in covered}
    drawn = covered if wanted else {task for task in covered if "" in unlike[task]}
    if how := " or ".join(sorted({why for task in covered - drawn for why in unlike[task]})):
        _log.info(f"Runs that {how} get no published curves, unless you give --published.")
    if how := " or ".join(sorted({why for task in drawn for why in unlike[task]} - {""})):
        _log.warning(f"The published curves are no fair baseline for the runs that {how}.")
    return drawn
