"""Brings each task's scores to a scale on which its `low` is 0 and its `high` is 1."""

import math
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from drqv2.analysis.long_form import match_task, read_table
from drqv2.analysis.metric import Metric
from drqv2.analysis.runs import Run
from drqv2.errors import UserError

_COLUMNS = {"task": "task env env_name", "low": "low min random", "high": "high max expert"}


def read_range(flag: str, text: str) -> tuple[float, float]:
    try:
        low, high = map(float, text.split(","))
    except ValueError:
        low = high = math.nan
    if not -math.inf < low < high < math.inf:
        raise UserError(
            f"--{flag} must be two numbers, the lower first, as in 0,1000, not {text!r:.40}."
        )
    return low, high


def normalized(metric: Metric, runs: Sequence[Run], setting: str) -> Metric:
    """`setting` is LOW,HIGH, or a table with a row for each task."""
    ranges, columns = _ranges(setting, {run.scored_on for run in runs}), {}
    for run in runs:
        (low, high), column = ranges[run.scored_on], metric.columns[run.key]
        columns[run.key] = column._replace(values=(column.values - low) / (high - low))
    title = metric.own_title or f"Normalised {metric.title[0].lower()}{metric.title[1:]}"
    return metric._replace(columns=columns, own_title=title)


def _ranges(setting: str, tasks: Collection[str]) -> dict[str, tuple[float, float]]:
    if re.fullmatch(r"[-+\d.,e ]+", setting):
        return dict.fromkeys(tasks, read_range("normalize", setting))
    ranges: dict[str, tuple[float, float]] = {}
    for line in read_table(Path(setting).expanduser(), _COLUMNS, needed="high"):
        if line.cells.keys() != _COLUMNS.keys():
            raise UserError(f"{setting} needs the columns task, low and high. Add those.")
        if task := match_task(line.cells["task"], tasks):
            ends = line.number("low"), line.number("high")
            if (
                not -math.inf < ends[0] < ends[1] < math.inf
                or ranges.setdefault(task, ends) != ends
            ):
                raise line.fault(f"{task} needs one range, with low under high")
    if lacking := sorted(set(tasks) - ranges.keys()):
        raise UserError(f"{setting} has no row for {', '.join(lacking)}. Add one.")
    return ranges
