"""The table's rows: each run's score, the estimates over seeds and tasks, and what to beware of."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from drqv2.analysis.bootstrap import Estimate, mean_and_iqm
from drqv2.analysis.columns import read_column
from drqv2.analysis.groups import Group, differences_between_tasks, split_by
from drqv2.analysis.metric import Metric
from drqv2.analysis.runs import Run

EPISODES = 10  # A score from train.csv is the mean of so many, since one is mostly noise.
_FEW_SEEDS = 5


class Score(NamedTuple):
    run: Run
    frame: int
    value: float


class Row(NamedTuple):
    task: str
    group: str
    scores: list[Score]
    mean: Estimate | None
    iqm: Estimate | None
    notes: list[str]

    @property
    def is_across_tasks(self) -> bool:
        return len({score.run.task for score in self.scores}) > 1


def score_rows(groups: Sequence[Group], metric: Metric, frame: int | None) -> list[Row]:
    """A row for each group, by task, and then one for each name across tasks."""
    rows = [_row(group, metric, frame) for group in groups]
    for rivals in split_by(rows, lambda row: row.task).values():
        latest = [max(row.scores, key=lambda score: score.frame) for row in rivals if row.scores]
        units = " and ".join(sorted({f"{score.run.unit}s" for score in latest}))
        if _behind(latest):
            for row in rivals:
                row.notes.append(f"The task's groups are scored at different {units}. See --frame.")
    return sorted(rows, key=lambda row: row.task) + _across_tasks(groups, rows)


def _row(group: Group, metric: Metric, frame: int | None) -> Row:
    scores, notes = [], list(group.notes)
    if frame is None and (frame := _last_in_common(group, metric)) is not None:
        notes.append(
            f"It is scored at {group.runs[0].unit} {frame:,}, the last that all its runs have. "
            "Some went further: see --frame."
        )
    for run in group.runs:
        score, remarks = _score(run, metric, frame)
        scores += [score] if score else []
        notes += [f"{run.name[0].upper()}{run.name[1:]} {remark}." for remark in remarks]
    if not scores:
        return Row(group.task, group.name, [], None, None, notes)
    if len(scores) == 1:
        notes.append("One seed gives no interval.")
    elif len(scores) < _FEW_SEEDS:
        notes.append(f"With fewer than {_FEW_SEEDS} seeds, bootstrap intervals are too narrow.")
    return Row(group.task, group.name, scores, *mean_and_iqm([_values(scores)]), notes)


def _last_in_common(group: Group, metric: Metric) -> int | None:
    """None if the runs all end together, so that each is scored at its end."""
    ends = [score for run in group.runs if (score := _score(run, metric, None)[0])]
    if not _behind(ends):
        return None
    first = min(score.frame for score in ends)
    if metric.log == "train":
        return first
    columns = [(metric.columns[score.run.key].frames, score.run.tick) for score in ends]
    for at in sorted(
        {int(x) for frames, _ in columns for x in frames if 0 < x <= first}, reverse=True
    ):
        if all(((at <= frames) & (frames < at + tick)).any() for frames, tick in columns):
            return at
    return first


def _score(run: Run, metric: Metric, frame: int | None) -> tuple[Score | None, list[str]]:
    column = metric.columns[run.key]
    notes, reached = list(column.notes), column.last_frame
    if not len(column.values):
        return None, [*notes, f"has no {metric.column} in {metric.log}.csv, and is left out"]
    if metric.log == "train":  # A run's last episode need not end with it.
        others = (read_column(run.log(log), "frame").last_frame for log in ("eval", "metrics"))
        reached = max(reached, *others)
    if run.frames and reached < run.frames:
        notes.append(f"is unfinished, at {run.unit} {reached:,} of {run.frames:,}")
    if frame is None and column.frames[-1] < column.last_frame:
        notes.append(f"has no {metric.column} after {run.unit} {column.frames[-1]:,.0f}")
    if metric.log == "train":
        at = reached if frame is None else frame
        ended = column.frames[column.frames < at + run.tick]
        # Episodes that end together count together.
        since = ended[-EPISODES:][0] if len(ended) and at <= reached else math.inf
        values = column.values[: len(ended)][ended >= since]
    else:
        at = int(column.frames[-1]) if frame is None else frame
        values = column.values[(at <= column.frames) & (column.frames < at + run.tick)][:1]
    if not len(values):
        nearest = column.frames[np.abs(column.frames - at).argmin()]
        left_out = (
            f"has no score at {run.unit} {at:,} (the nearest is {nearest:,.0f}), and is left out"
        )
        return None, [*notes, left_out]
    if not np.isfinite(values).all():
        return None, [*notes, f"scores NaN or infinity at {run.unit} {at:,}, and is left out"]
    if metric.log == "eval" and run.returns is None:
        notes += _caveats(run, metric.column, at)
    return Score(run, at, float(values.mean())), notes


def _caveats(run: Run, metric: str, at: int) -> list[str]:
    def value(name: str) -> float:
        column = read_column(run.log("eval"), f"{name}/{run.part}" if run.part else name)
        return float(
            column.values[(at <= column.frames) & (column.frames < at + run.tick)][:1].sum()
        )

    causes = {"physics_errors": "a physics error", "cut_episodes": "eval_max_frames"}
    notes = [
        f"is scored with {count:.0f} episodes that {cause} cut short"
        for name, cause in causes.items()
        if (count := value(name))
    ]
    if share := value(re.sub("_(max|sum)$", "", metric) + "_given"):
        notes.append(f"has {metric} from only {share:.0%} of its episodes")
    return notes


def _behind(scores: Sequence[Score]) -> list[Score]:
    """Those taken before another, by more than the other's last step can overshoot."""
    latest = max((score.frame - score.run.tick for score in scores), default=0)
    return [score for score in scores if score.frame <= latest]


def _values(scores: Sequence[Score]) -> list[float]:
    return [score.value for score in scores]


def _across_tasks(groups: Sequence[Group], rows: Sequence[Row]) -> list[Row]:
    scored = [(group, row) for group, row in zip(groups, rows, strict=True) if row.scores]
    names = [pairs for pairs in split_by(scored, lambda p: p[0].name).values() if len(pairs) > 1]
    tasks = [{group.task for group, _ in pairs} for pairs in names]
    shared = set.intersection(*tasks) if tasks else set()
    aggregates = []
    for pairs, own in zip(names, tasks, strict=True):
        used = shared if len(shared) > 1 else own
        kept = sorted((pair for pair in pairs if pair[0].task in used), key=lambda p: p[0].task)
        notes = [note for _, row in kept for note in row.notes]
        listed = ", ".join(sorted(used))
        if len(shared) < 2:
            notes.append(f"Over {listed}. Other groups ran other tasks, so do not compare them.")
        elif any(each != shared for each in tasks):
            notes.append(f"Over only the tasks that the groups share: {listed}.")
        if differing := differences_between_tasks([group for group, _ in kept]):
            notes.append(f"The tasks were run with different {', '.join(differing)}.")
        strata = [_values(row.scores) for _, row in kept]
        if len(set(map(len, strata))) > 1:
            notes.append("Tasks with more seeds weigh more in the IQM, though not in the mean.")
        scores = [score for _, row in kept for score in row.scores]
        task, name = f"{len(used)} tasks", pairs[0][0].name
        aggregates.append(Row(task, name, scores, *mean_and_iqm(strata), [*dict.fromkeys(notes)]))
    return aggregates
