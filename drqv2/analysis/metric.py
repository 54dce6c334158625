"""Finds the log that holds a metric, and reads it from every run."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from drqv2.analysis.columns import Column, read_column
from drqv2.analysis.groups import Group, split_by
from drqv2.analysis.runs import LOGS, Run
from drqv2.errors import UserError, unknown_name

RETURN = "episode_reward"


class Metric(NamedTuple):
    log: str
    column: str
    columns: dict[tuple[Path, str], Column]  # By each run's key.
    own_title: str = ""

    @property
    def is_evaluation_return(self) -> bool:
        return (self.log, self.column) == ("eval", RETURN)

    @property
    def title(self) -> str:
        column = "return" if self.column == RETURN else self.column
        prefix = {"eval": "Evaluation ", "train": "Training ", "metrics": ""}[self.log]
        return self.own_title or prefix + column


def read_metric(runs: Sequence[Run], name: str) -> Metric:
    """`name` is LOG/COLUMN, or a column of the first of `LOGS` in which any run has it."""
    first, _, rest = name.lower().partition("/")
    logs, column = ((first,), rest) if first in LOGS and rest else (LOGS, name.lower())
    if column == RETURN:
        logs = logs[:1]  # Training's returns must never stand in for missing evaluations.
    known: set[str] = set()
    for log in logs:
        columns = {run.key: read_column(run.log(log), column) for run in runs}
        if any(len(each.values) for each in columns.values()):
            _note_help(runs, log, columns)
            return Metric(log, column, columns | _with_zeros(runs, log, column, columns))
        known.update(*(each.names for each in columns.values()))
    where = f"{' or '.join(f'{log}.csv' for log in logs)} in {runs[0].folder}"
    where += " or any other run" * (len(runs) > 1)
    if known and column not in known:
        raise UserError(
            f"There is no column {column!r} in {where}.\n{unknown_name('metric', column, known)}"
        )
    other = "actor_loss" if runs[0].unit == "update" else "train/episode_reward"
    raise UserError(
        f"There is no value of {column} in {where}.\n"
        f"Wait for one, or choose another --metric, such as {other}."
    )


def _note_help(runs: Sequence[Run], log: str, columns: dict[tuple[Path, str], Column]) -> None:
    for run in (run for run in runs if "corrected_share" in columns[run.key].names):
        if helped := np.count_nonzero(read_column(run.log(log), "corrected_share").values):
            columns[run.key].notes.append(f"had a person's help in {helped} rows of {log}.csv")


def with_tests(groups: Sequence[Group], metric: Metric) -> tuple[list[Group], Metric]:
    """Adds a group for each test of --eval_tasks, after the one that it tests."""
    columns, every = dict(metric.columns), []
    for group in groups:
        every.append(group)
        names = {name for run in group.runs for name in columns[run.key].names}
        tests = sorted(n.partition("/")[2] for n in names if n.startswith(f"{RETURN}/"))
        is_environments = _is_environments(metric.column, names)
        for test in tests if metric.log == "eval" else ():
            name = f"{metric.column}/{test}"
            if name not in names and not is_environments:
                continue
            runs = [run._replace(part=test) for run in group.runs]
            columns |= {run.key: _of_test(run, name, is_environments) for run in runs}
            kinds = _by_changes(runs)
            if len(kinds) < 2:
                every.append(group._replace(name=f"{group.name} on {test}", runs=runs))
            for changes, alike in kinds.items() if len(kinds) > 1 else ():  # One name, other tests.
                every.append(group._replace(name=f"{group.name} on {test} {changes}", runs=alike))
    return every, metric._replace(columns=columns)


def _by_changes(runs: Sequence[Run]) -> dict[str, list[Run]]:
    """Each stands for a test."""
    return split_by((r for r in runs if r.part in r.tests), lambda run: str(run.tests[run.part]))


def _of_test(run: Run, name: str, is_environments: bool) -> Column:
    if run.records_code or not is_environments:
        return read_column(run.log("eval"), name)
    column = read_column(run.log("eval"), name, empty=0)
    played = np.isin(column.frames, read_column(run.log("eval"), f"{RETURN}/{run.part}").frames)
    return column._replace(frames=column.frames[played], values=column.values[played])


def _is_environments(column: str, names: set[str]) -> bool:
    stems = {column, column.removesuffix("_max"), column.removesuffix("_sum")}
    return any({s, f"{s}_max", f"{s}_sum"} <= names for s in stems)


def _with_zeros(
    runs: Sequence[Run], log: str, column: str, columns: dict[tuple[Path, str], Column]
) -> dict[tuple[Path, str], Column]:
    """For the older runs, in which an environment's value is 0 until it is first given."""
    giving = {run.task for run in runs if _is_environments(column, columns[run.key].names)}
    filled = {}
    for run in runs:
        if log != "metrics" and run.task in giving and not run.records_code:
            filled[run.key] = read_column(run.log(log), column, empty=0)
            if column not in filled[run.key].names:
                filled[run.key].notes.append(f"was never given {column}, which counts as 0")
    return filled
