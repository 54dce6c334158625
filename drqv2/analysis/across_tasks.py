"""Compares groups over all the tasks that they share, as in Agarwal et al. (2021)."""

import itertools
import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from drqv2.analysis import bootstrap
from drqv2.analysis.bootstrap import Estimate, Floats
from drqv2.analysis.curves import Curve, Line, common_grid, published_curves
from drqv2.analysis.groups import Group, split_by
from drqv2.analysis.scores import Row
from drqv2.analysis.tables import printable
from drqv2.errors import UserError

_log = logging.getLogger(__name__)
Part = TypeVar("Part", Curve, Row)
_MOST_COMPARED = 10


class Improvement(NamedTuple):
    group: str
    over: str
    probability: Estimate


def on_shared_tasks(by_name: Mapping[str, Sequence[Part]]) -> dict[str, list[Part]]:
    """Each group's parts, in the same order of tasks."""
    tasks = {name: {part.task for part in parts} for name, parts in by_name.items()}
    shared = set.intersection(*tasks.values())
    if not shared:
        fewest = min(tasks, key=lambda name: len(tasks[name]))
        raise UserError(
            printable(f"No task has runs of every group: {fewest} has {min(tasks[fewest])}. ")
            + "Give fewer folders, or give each method a --label of its own."
        )
    for name, own in tasks.items():
        if lacking := ", ".join(sorted(set.union(*tasks.values()) - own)):
            _log.warning(printable(f"The figure leaves out {lacking}, which {name} lacks."))
    return {
        name: sorted((part for part in parts if part.task in shared), key=lambda part: part.task)
        for name, parts in by_name.items()
    }


def title_of(parts: Sequence[Part]) -> str:
    return f"{len(parts)} task{'s' * (len(parts) > 1)}"


def overall_curve(curves: Sequence[Curve], statistic: str) -> Curve:
    """One group's "mean" or "iqm" over its tasks, as far as all its runs go."""
    x = common_grid([line for curve in curves for line in curve.lines])
    if not len(x):
        raise UserError(
            printable(f"Some runs of {curves[0].name} end before others begin. Leave those out.")
        )
    tasks = [np.array([np.interp(x, *line) for line in curve.lines]) for curve in curves]
    band = bootstrap.across_tasks(tasks, statistic)
    return Curve(title_of(curves), curves[0].name, min(map(len, tasks)), [], x, *band, [])


def held_to(curve: Curve, end: float) -> Curve:
    """Each seed keeps its last value until `end`."""
    return curve._replace(lines=[(np.r_[x, end], np.r_[y, y[-1]]) for x, y in curve.lines])


def published_overall(
    tasks: Collection[str], statistic: str, by_time: bool, end: float
) -> Iterator[Curve]:
    """Of the agents whose curves cover all these tasks, cut at `end`."""

    def cut(line: Line) -> Line:
        x = np.unique(line[0].clip(max=end))
        return x, np.interp(x, *line)

    theirs = (curve for task in sorted(tasks) for curve in published_curves(task, by_time, np.inf))
    for curves in split_by(theirs, lambda curve: curve.name).values():
        if len(curves) == len(tasks) and all(x[0] < end for c in curves for x, _ in c.lines):
            yield overall_curve([c._replace(lines=[*map(cut, c.lines)]) for c in curves], statistic)


def scores_by_group(rows: Sequence[Row], groups: Sequence[Group]) -> dict[str, list[Row]]:
    """In the order of `groups`, which gives each its colour."""
    found = split_by((r for r in rows if r.scores and not r.is_across_tasks), lambda r: r.group)
    return on_shared_tasks({g.name: found[g.name] for g in groups if g.name in found})


def profiles(groups: Mapping[str, Sequence[Row]]) -> list[Curve]:
    """The share of each group's runs that score above x. It holds from one x up to the next."""
    scores = np.unique([s.value for rows in groups.values() for r in rows for s in r.scores])
    margin = 0.03 * (np.ptp(scores) or 1)
    x = np.r_[scores[0] - margin, scores, scores[-1] + margin]
    return [
        Curve(title_of(rows), name, min(len(row.scores) for row in rows), [], x, *band, [])
        for name, rows in groups.items()
        for band in [bootstrap.across_tasks([a[:, None] > x for a in _values(rows)], "mean")]
    ]


def improvements(groups: Mapping[str, Sequence[Row]]) -> list[Improvement]:
    if not 2 <= len(groups) <= _MOST_COMPARED:
        raise UserError(
            f"--figure=improvement compares 2 to {_MOST_COMPARED} groups, and these runs have "
            f"{len(groups)}. Give other folders, or a --baseline."
        )
    return [
        Improvement(one, other, bootstrap.improvement(_values(groups[one]), _values(groups[other])))
        for one, other in itertools.combinations(groups, 2)
    ]


def _values(rows: Sequence[Row]) -> list[Floats]:
    return [np.sort([score.value for score in row.scores]) for row in rows]
