"""Other methods' curves, from a table with a row for each task, seed and step."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from drqv2.analysis.columns import Column
from drqv2.analysis.groups import Group
from drqv2.analysis.long_form import Line, match_task, read_table
from drqv2.analysis.metric import RETURN
from drqv2.analysis.runs import Run
from drqv2.analysis.tables import printable
from drqv2.errors import UserError, unknown_name
from drqv2.storage.csv_text import plain_heading

_log = logging.getLogger(__name__)
_COLUMNS = {  # The first name that a file has counts.
    "return": "return eval_return eval_reward eval_mean_reward episode_return episode_reward "
    "reward score value",
    "frame": "frame frames",
    "step": "step steps env_step env_steps timestep timesteps global_step time_total_timesteps",
    "seed": "seed run run_id trial",
    "task": "task env env_name env_id environment",
    "method": "method agent algorithm algo",
}


def baseline_groups(
    baselines: Sequence[str], units: Sequence[str], runs: Sequence[Run], metric: str = RETURN
) -> list[Group]:
    """Each baseline is NAME=FILE, and each unit N or NAME=N. Only the tasks of `runs` are kept."""
    tasks, names = {run.task for run in runs}, [text.partition("=")[0] for text in baselines]
    for name in {text.rpartition("=")[0] for text in units} - {"", *names}:
        raise unknown_name("baseline in --frames_per_step:", name, names)
    curves: dict[tuple[str, str], dict[str, Run]] = defaultdict(dict)
    for text in baselines:
        name, _, file = text.partition("=")
        if not (name and file):
            raise UserError(
                f"--baseline={text:.80} should be a name and a file: Dreamer=curves.csv."
            )
        for task, seed, run in _runs(
            name, Path(file).expanduser(), _unit_of(name, units), tasks, metric
        ):
            run = run._replace(unit=runs[0].unit)  # Beside runs on a dataset, a step is an update.
            if curves[task, name].setdefault(seed, run) is not run:
                raise UserError(f"Two files of {name} have {task} with seed {seed}. Leave one out.")
    note = "It is read from a file, and may have been scored in another way."
    return [Group(*key, list(seeds.values()), [note]) for key, seeds in curves.items()]


def _unit_of(name: str, units: Sequence[str]) -> int | None:
    given = dict(text.rpartition("=")[::2] for text in units)
    text = given.get(name, given.get(""))
    if text is not None and not re.fullmatch(r"[1-9]\d{0,8}", text, re.ASCII):
        raise UserError(
            f"--frames_per_step must be a whole number or NAME=NUMBER, not {text!r:.40}."
        )
    return int(text) if text else None


def _runs(
    name: str, path: Path, unit: int | None, tasks: Collection[str], metric: str
) -> list[tuple[str, str, Run]]:
    own = plain_heading(metric)
    columns = _COLUMNS | ({} if metric == RETURN else {"return": f"{own} eval_{own} {own}_rate"})
    lines = _of_method(name, path, read_table(path, columns, needed="return"))
    axis = "frame" if "frame" in lines[0].cells else "step"
    if axis not in lines[0].cells:
        raise UserError(f"{path} has no column of steps. Call one `step` or `frame`.")
    if axis == "step" and unit is None:
        raise UserError(
            f"{path} counts steps, and does not say how many frames of the simulator each has.\n"
            "Give --frames_per_step=1 if they are frames, or else its action repeat."
        )
    points: dict[tuple[str, str], dict[float, float]] = defaultdict(dict)
    theirs = {line.cells.get("task", path.stem) for line in lines}
    ours = {task: match_task(task, tasks) for task in theirs}
    lone_seed = str(path.resolve())  # A file without seeds is one.
    for line in lines:
        if (task := ours[line.cells.get("task", path.stem)]) and line.cells["return"]:
            frame = line.whole_number(axis) * (unit if axis == "step" and unit else 1)
            value, curve = line.number("return"), points[task, line.cells.get("seed", lone_seed)]
            if not np.array_equal(curve.setdefault(frame, value), value, equal_nan=True):
                raise line.fault("a task and seed have a second return at one step")
    if not points:
        raise UserError(
            f"{path} has no return for the runs' tasks. It has {', '.join(sorted(theirs)):.200}"
            f".\nName them as the runs do, in a column `task`: {', '.join(sorted(tasks)):.200}."
        )
    if lacking := sorted(set(tasks) - set(ours.values())) if "task" in lines[0].cells else ():
        _log.warning(f"{path} has no curve for {', '.join(lacking)}.")
    _log.info(printable(_as_read(name, lines[0], axis)))
    runs = []
    for (task, seed), curve in points.items():
        frames, values = np.array(sorted(curve.items())).T
        column = Column(frames, values, int(frames[-1]), set(), [])
        number = int(float(seed)) if re.fullmatch(r"\d{1,15}(\.0*)?", seed, re.ASCII) else None
        run = Run(path, task, name, number, {}, part=f"{name}/{task}/{seed}", returns=column)
        runs.append((task, seed, run))
    return runs


def _as_read(name: str, line: Line, axis: str) -> str:
    """So that a wrong column or file is noticed."""
    headings, cells = line.headings, line.cells
    seeds = f"a seed for each `{headings['seed']}`" if "seed" in cells else "AS ONE SEED"
    method = f", from the rows of {cells['method']:.40}" if "method" in cells else ""
    return (
        f"{name} is `{headings['return']}` by `{headings[axis]}` in {line.path}, {seeds}{method}."
    )


def _of_method(name: str, path: Path, lines: list[Line]) -> list[Line]:
    methods = {line.cells.get("method", "") for line in lines}
    if len(methods) == 1:
        return lines
    if own := [line for line in lines if line.cells["method"].lower() == name.lower()]:
        return own
    raise UserError(
        f"{path} has several methods: {', '.join(sorted(methods)):.200}. Use one as the NAME of "
        "--baseline=NAME=FILE, and --rename to show another."
    )
