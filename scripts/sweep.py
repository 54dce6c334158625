"""Usage: drqv2 sweep --run_dir=DIR --grid=NAME=A,B [--grid=...] [FLAGS] [TRAIN'S FLAGS]

Trains a run for each combination, in folders under DIR. Running it again continues what is
unfinished. Every flag that is not listed here goes to each run.
"""

import collections
import csv
import itertools
import logging
import math
import re
import shlex
import sys
import urllib.parse
from pathlib import Path

from absl import flags

from drqv2.analysis import figure
from drqv2.config.flags import sealed_flags
from drqv2.config.schema import Config
from drqv2.errors import UserError
from drqv2.launch import packs, preflight
from drqv2.launch.sweep import Member, packs_of, train_all
from drqv2.runs.folder import RunFolder
from drqv2.runs.provenance import changed_sources
from drqv2.scripts import plot
from drqv2.scripts.command import command, parse, parse_known
from drqv2.scripts.config_flags import parse_config
from drqv2.system.device import visible_gpus

_log = logging.getLogger("drqv2.sweep")
_MOST_RUNS, _LONGEST_NAME = 1000, 255


def _read_grid(axes: list[str], shared: list[str]) -> dict[str, list[str]]:
    """Sorted, so that the flags' order does not change the folders' names."""
    grid: dict[str, list[str]] = {}
    for axis in axes:
        name, _, text = axis.removeprefix("--").partition("=")
        values = next(csv.reader([text], skipinitialspace=True), [])
        if not re.fullmatch(r"[\w.]+", name) or not values or not all(values):
            raise UserError(f"--grid={axis:.80} should be a flag's name and values: seed=1,2,3.")
        taken = any(re.match(rf"--?(no)?{re.escape(name)}(=|$)", flag) for flag in shared)
        if taken or name in (*grid, "run_dir"):
            raise UserError(f"{name} is given twice. Keep one --grid or one flag for it.")
        if list(sealed_flags(words := [f"--{name}={value}" for value in values])) != words:
            raise UserError(f"{name} has a secret, which would name folders. Give it as a flag.")
        grid[name] = values
    if not grid:
        raise UserError("What should vary? Give at least one --grid, as in --grid=seed=1,2,3.")
    if (count := math.prod(map(len, grid.values()))) > _MOST_RUNS:
        raise UserError(f"The grid has {count:,} runs, and the limit is {_MOST_RUNS:,}. Split it.")
    return dict(sorted(grid.items()))


def _members(root: Path, grid: dict[str, list[str]], shared: list[str]) -> list[Member]:
    members = []
    for values in itertools.product(*grid.values()):
        pairs = list(zip(grid, values, strict=True))
        name = ",".join(f"{key}={urllib.parse.quote(value, safe='+')}" for key, value in pairs)
        if len(name) > _LONGEST_NAME:
            raise UserError(f"The folder {name:.60}... has too long a name. Use shorter values.")
        own = [f"--{key}={value}" for key, value in pairs]
        members.append(Member(root / name, [*shared, *own, f"--run_dir={root / name}"]))
    return members


def _check(members: list[Member]) -> list[Config]:
    """Every run's settings, before any of them starts."""
    configs, seen = [], dict[str, str]()
    for folder, arguments in members:
        try:
            config = parse_config(flags.FlagValues(), arguments, __doc__)
            preflight.check_folder(RunFolder(folder), config)
        except UserError as error:
            raise UserError(f"For {folder.name}: {error}") from error
        if (settings := repr(config.updated({"run_dir": ""}))) in seen:
            raise UserError(f"{seen[settings]} and {folder.name} are the same run. Leave one out.")
        seen[settings] = folder.name
        configs.append(config)
    return configs


def _warn_of_changed_sources(configs: list[Config]) -> None:
    counts = collections.Counter[str]()
    for config in configs:
        if (folder := RunFolder(config.run_dir)).holds_run():
            counts.update(list(changed_sources(folder.recorded_provenance(), config)))
    for module, count in counts.items():
        _log.warning(
            f"The source of {module} has changed since {count} of the runs trained. They are not "
            "started again: if the change matters, use another --run_dir."
        )


@command
def main(arguments: list[str]) -> None:
    values = flags.FlagValues()
    flags.DEFINE_string("run_dir", None, "The folder for the runs' folders.", values)
    flags.DEFINE_multi_string("grid", [], "A flag of train and its values: seed=1,2,3.", values)
    flags.DEFINE_integer(
        "parallel", None, "Runs at a time (default: one for each GPU, or 1).", 1, 1000, values
    )
    packing = "Seeds that train together in one process, as with train's --seeds (default: 1)."
    flags.DEFINE_integer("pack", 1, packing, 1, packs.MOST_SEEDS, values)
    flags.DEFINE_bool("print", False, "Only print each run's command, one to a line.", values)
    flags.DEFINE_string(
        "plot", None, "A figure of the runs, to draw once all are finished.", values
    )
    if {"-h", "--help", "--helpfull"} & set(arguments):
        parse(values, arguments, __doc__)
    shared = list(sealed_flags(parse_known(values, arguments, known_only=True)))
    if any(re.search(r"[\r\n]", argument) for argument in arguments):
        raise UserError("A flag has a line break in it. Each command must fit on one line.")
    if not values.run_dir:
        raise UserError("Where should the runs go? Give a folder with --run_dir.")
    root = RunFolder(values.run_dir)
    if root.holds_run():
        raise UserError(f"{root.path} is a run. Give the sweep a folder of its own.")
    members = _members(root.path, _read_grid(values.grid, shared), shared)
    configs = _check(members)
    plot.destination("plot", values.plot, figure.FORMATS)
    if values.pack > 1:
        if values.print:
            raise UserError("--print gives a command for each run. Leave out --pack.")
        for config in configs:
            packs.check_can_pack([config])
    if values.print:
        print("\n".join(shlex.join(["drqv2", "train", *member.arguments]) for member in members))
        return

    gpus = [] if all(config.device == "cpu" for config in configs) else visible_gpus()
    if any(config.devices > 1 for config in configs):
        raise UserError("A sweep gives each process one device. Use --parallel, not --devices.")
    with root.locked():
        _warn_of_changed_sources(configs)
        due = []
        for member, config in zip(members, configs, strict=True):
            if preflight.has_finished(config):
                preflight.relabel(config)
            else:
                due.append((member, config))
        _log.info(f"{len(members)} runs, of which {len(members) - len(due)} are finished.")
        failures = train_all(packs_of(due, values.pack), values.parallel or max(len(gpus), 1), gpus)
    if failures:
        raise UserError(
            f"{len(failures)} of {len(members)} runs failed: "
            f"{'; '.join(folder.name for folder in failures):.600}.\n"
            "Each has its train.log. Mend the cause, and the same command continues them."
        )
    if values.plot:
        plot.compare([str(root.path.absolute()), f"--output={values.plot}", "--nopublished"])
    else:
        folder = shlex.quote(str(root.path))
        _log.info(f"All are finished. Next: drqv2 plot {folder} --output=curves.pdf")


if __name__ == "__main__":
    sys.exit(main(None))
