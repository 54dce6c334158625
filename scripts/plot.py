"""Usage: drqv2 plot DIR... [--output=FIGURE] [--table=TABLE]

Draws learning curves and prints a table of scores, for the runs in and under the folders.
Seeds are grouped by the --label that they were trained with, or else by their agent.
"""

import logging
import sys
from collections.abc import Collection, Sequence
from pathlib import Path

from absl import flags

from drqv2.analysis import figure, tables
from drqv2.analysis.baselines import baseline_groups
from drqv2.analysis.groups import Group, group_runs
from drqv2.analysis.metric import RETURN, Metric, read_metric, with_tests
from drqv2.analysis.names import read_renames, renamed
from drqv2.analysis.normalizing import normalized, read_range
from drqv2.analysis.runs import LOGS, Run, find_runs, with_task_from
from drqv2.analysis.scores import EPISODES, score_rows
from drqv2.analysis.views import VIEWS, Request
from drqv2.config.settings import Rule, Setting
from drqv2.errors import UserError
from drqv2.scripts.command import command, parse
from drqv2.storage.atomic import atomic_write

_log = logging.getLogger("drqv2")
_FRAME = Setting(
    "--frame", int, 0, Rule("Score at this frame or update, and not at the last.", minimum=0)
)


def _define_flags() -> flags.FlagValues:
    values = flags.FlagValues()
    flags.DEFINE_string("output", None, "The figure: .pdf, .png or .svg.", values)
    flags.DEFINE_string("table", None, "The table: .csv, .md or .tex.", values)
    kinds = (
        "tasks has a panel of curves for each task, and mean and iqm one across them. profile and "
        "improvement compare the table's scores."
    )
    flags.DEFINE_enum("figure", "tasks", list(VIEWS), kinds, values)
    flags.DEFINE_bool("wide", False, "A table with the tasks down and the groups across.", values)
    metric = "A column of eval.csv, train.csv or metrics.csv. train/COLUMN chooses the log."
    flags.DEFINE_string("metric", RETURN, metric, values)
    flags.DEFINE_enum("x", "frames", ["frames", "time"], "The x axis: frames or time.", values)
    flags.DEFINE_string("frame", None, _FRAME.rule.help, values)
    flags.DEFINE_list("ignore", [], "Settings in which seeds may differ: init_from,...", values)
    flags.DEFINE_multi_string("rename", [], "OLD=NEW, for a group, a task or the metric.", values)
    theirs = "Draw the curves that agents' authors published. Default: beside runs like theirs."
    flags.DEFINE_bool("published", None, theirs, values)
    flags.DEFINE_bool("each_seed", False, "Draw every seed, published too, and no band.", values)
    flags.DEFINE_multi_string("baseline", [], "NAME=FILE: another method's curves, in CSV.", values)
    unit = "The frames in a step of the baselines, as N, or as NAME=N for one of them."
    flags.DEFINE_multi_string("frames_per_step", [], unit, values)
    flags.DEFINE_string(
        "task_argument", None, "The env.arguments.NAME that names the task.", values
    )
    scale = "LOW,HIGH, which become 0 and 1, or a CSV file with the columns task, low and high."
    flags.DEFINE_string("normalize", None, scale, values)
    flags.DEFINE_string("xlim", None, "LOW,HIGH of the x axis, in frames or seconds.", values)
    flags.DEFINE_string("ylim", None, "LOW,HIGH of the y axis.", values)
    flags.DEFINE_string("curves", None, "A .csv file for the figure's numbers.", values)
    return values


def destination(flag: str, name: str | None, suffixes: Collection[str]) -> Path | None:
    if name is None:
        return None
    path = Path(name).expanduser()
    if path.suffix.lower() not in suffixes:
        raise UserError(f"--{flag} must end in one of {', '.join(suffixes)}, and is {name!r}.")
    if path.name.lower() in (f"{log}.csv" for log in LOGS):
        raise UserError(f"--{flag} would be a run's log, {path.name}. Choose another name.")
    if path.is_dir() or not path.parent.is_dir():
        raise UserError(f"Cannot write {path}. Give --{flag} a file in a folder that exists.")
    return path


def _caption(metric: Metric, frame: int | None, unit: str) -> str:
    when = "each run's end" if frame is None else f"{unit} {frame:,}"
    episodes = f"over the last {EPISODES} episodes " * (metric.log == "train")
    return (
        f"{metric.title} {episodes}at {when}: the mean and the interquartile mean (IQM) over "
        "seeds, with 95% stratified bootstrap intervals."
    )


def _compared(runs: Sequence[Run], values: flags.FlagValues) -> tuple[list[Group], Metric]:
    """The runs' groups, their tests' and the baselines'."""
    groups = group_runs(runs, values.ignore)
    groups, metric = with_tests(groups, read_metric(runs, values.metric))
    if values.baseline and (values.x == "time" or metric.log != "eval"):
        raise UserError("A --baseline has only evaluations by step. Change --metric or --x.")
    others = baseline_groups(values.baseline, values.frames_per_step, runs, metric.column)
    if taken := {group.name for group in groups} & {group.name for group in others}:
        raise UserError(
            f"A group of the runs is called {min(taken)}. Give --baseline another name."
        )
    given = {run.key: run.returns for group in others for run in group.runs if run.returns}
    groups, metric = groups + others, metric._replace(columns=metric.columns | given)
    if values.normalize:
        metric = normalized(
            metric, [run for group in groups for run in group.runs], values.normalize
        )
    return groups, metric


def compare(arguments: list[str]) -> None:
    values = _define_flags()
    directories = parse(values, arguments, __doc__, positional=len(arguments))
    if not directories:
        raise UserError("Give the folders of the runs: `drqv2 plot runs --output=curves.pdf`.")
    output = destination("output", values.output, figure.FORMATS)
    table = destination("table", values.table, tables.FORMATS)
    exported = destination("curves", values.curves, [".csv"])
    limits = tuple(
        read_range(n, str(values[n].value)) if values[n].value else None for n in ("xlim", "ylim")
    )
    if values.each_seed and values.figure != "tasks":
        raise UserError("A seed belongs to one task, so --each_seed needs --figure=tasks.")
    if values.figure in ("mean", "iqm", "profile") and not (output or exported):
        raise UserError(f"--figure={values.figure} needs a file. Give --output or --curves.")
    frame = None if values.frame is None else _FRAME.parsed(values.frame)

    runs = find_runs([Path(directory).expanduser() for directory in directories])
    inputs = [text.partition("=")[2] for text in values.baseline] + [values.normalize or ""]
    taken = {run.log(log).resolve() for run in runs for log in LOGS}
    taken |= {Path(name).expanduser().resolve() for name in inputs}
    for flag, path in (("table", table), ("curves", exported)):
        if path and path.resolve() in taken:
            raise UserError(f"{path} is a link to a log, or is in use. Give --{flag} another name.")
        taken |= {path.resolve()} if path else set()
    runs = with_task_from(values.task_argument, runs) if values.task_argument else runs
    groups, metric = _compared(runs, values)
    if output:
        panels = len({group.task for group in groups}) if values.figure == "tasks" else 1
        figure.check_size(panels, len({group.name for group in groups}))
    known = {values.metric, *(name for group in groups for name in (group.task, group.name))}
    names = read_renames(values.rename, known)
    groups = renamed(groups, names)
    metric = metric._replace(own_title=names.get(values.metric, metric.own_title))
    unit = " or ".join(sorted({run.unit for run in runs}))
    rows, caption = score_rows(groups, metric, frame), _caption(metric, frame, unit)
    rows = [row._replace(task=names.get(row.task, row.task)) for row in rows]
    if not any(row.scores for row in rows):
        cause = tables.printable(f"{rows[0].task} ({rows[0].group}): {rows[0].notes[-1]}")
        raise UserError(f"No run has a score. Choose another --frame or --metric.\n{cause}")

    files, view = dict[Path, bytes](), None
    if output or exported or values.figure == "improvement":
        published = values.published if metric.is_evaluation_return else False
        published = False if values.normalize else published
        how = names, values.x == "time", published, limits, values.each_seed
        view = VIEWS[values.figure](Request(groups, metric, rows, *how))
        files |= {output: figure.render(view.draw, output.suffix.lower())} if output else {}
        files |= {exported: view.numbers.encode()} if exported else {}
    if table:
        files[table] = tables.FORMATS[table.suffix.lower()](rows, caption, values.wide).encode()
    for path, content in files.items():
        with atomic_write(path) as file:
            file.write(content)
    for warning in tables.warnings(rows):
        _log.warning(warning)
    print(tables.as_text(rows, caption, values.wide) + (view.text if view else ""), end="")


main = command(compare)

if __name__ == "__main__":
    sys.exit(main(None))
