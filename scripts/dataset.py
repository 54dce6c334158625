"""Usage: drqv2 dataset import SRC DST [--task=T] [--action_repeat=N] [--skip_bad]
       drqv2 dataset export SRC DST --format=drqv2
       drqv2 dataset info DIR [--json]
       drqv2 dataset verify DIR [--drop_damaged]

import makes a store of the episodes under SRC: DrQ-v2's, V-D4RL's, Dreamer's or ExORL's.
export writes a store as DrQ-v2's files. info describes one, and verify reads all of it to check it.
A store may be a dataset, a run's folder or its replay/.
"""

import contextlib
import json
import sys
from pathlib import Path

from absl import flags

from drqv2.data.from_arrays import stated_source
from drqv2.data.resimulation import Resimulation
from drqv2.errors import UserError, unknown_name
from drqv2.replay.datasets.conversion import Reading
from drqv2.replay.datasets.exporting import export_drqv2
from drqv2.replay.datasets.importing import import_files
from drqv2.replay.store.inspection import check_chunks, count_dropped, describe, drop_chunk
from drqv2.replay.store.reading import store_in
from drqv2.runs.folder import RunFolder
from drqv2.scripts.command import command, parse

_READING_FLAGS = ("action_bounds", "action_leads", "reward_column")
_IMPORT_FLAGS = ("task", "action_repeat", "skip_bad", "observation", "image_size", "renderer")
# Each one's folders, and its flags.
_ACTIONS = {
    "import": ("SRC DST", _IMPORT_FLAGS + _READING_FLAGS),
    "export": ("SRC DST", ("format",)),
    "info": ("DIR", ("json",)),
    "verify": ("DIR", ("drop_damaged",)),
}


def _info(directory: Path, as_json: bool) -> None:
    report = describe(directory)
    if as_json:
        print(json.dumps(report))
        return
    arrays = report.pop("observation").items()
    report |= {name: f"{array['dtype']} {tuple(array['shape'])}" for name, array in arrays}
    source = report.pop("source")
    for name, value in (report | source).items():
        print(f"{name:<16}{value}")


def _verify(directory: Path, drop_damaged: bool) -> None:
    sound = damaged = 0
    for path, error in check_chunks(directory):
        if error is None:
            sound += 1
        elif drop_damaged:
            print(f"{error} Set aside as {drop_chunk(path).name}.")
        else:
            damaged += 1
            print(error)
    if damaged:
        raise UserError(
            f"{damaged} of {sound + damaged} chunks are damaged. "
            "Restore them, or add --drop_damaged to go on without their steps."
        )
    dropped = count_dropped(directory)
    aside = f" {dropped} set aside as damaged, whose steps are not sampled." if dropped else ""
    print(f"{sound} chunks are sound.{aside}")


def _import(source: Path, destination: Path, values: flags.FlagValues) -> None:
    facts = stated_source(values.task, values.action_repeat, values.action_bounds)
    bounds = values.action_bounds and tuple(map(float, values.action_bounds))
    how = Reading(bounds, values.action_leads, values.reward_column)
    prepare = Resimulation(facts, values.observation, values.image_size, values.renderer)
    with contextlib.closing(prepare):
        left_out = import_files(source, destination, facts, values.skip_bad, prepare, how)
    for line in left_out:
        print(f"Left out {line}")
    report = describe(destination)
    print(
        f"Imported {report['episodes']} episodes, {report['steps']} steps, into {destination} "
        f"({report['bytes'] / 1e6:.1f} MB)."
        + (f" Files left out: {len(left_out)}." if left_out else "")
    )


def _export(source: Path, destination: Path) -> None:
    lengths = export_drqv2(source, destination)
    print(f"Exported {len(lengths)} episodes, {sum(lengths)} steps, into {destination}.")


def _define_flags() -> flags.FlagValues:
    values = flags.FlagValues()
    flags.DEFINE_string(
        "task",
        None,
        "With import: the episodes' task. ExORL's rewards are recomputed for it.",
        values,
    )
    flags.DEFINE_integer(
        "action_repeat",
        None,
        "With import: the frames in each of the files' steps.",
        1,
        1000,
        values,
    )
    flags.DEFINE_list(
        "action_bounds",
        None,
        "With import: LOW,HIGH of the files' actions (default: -1,1).",
        values,
    )
    flags.DEFINE_bool(
        "action_leads",
        False,
        "With import: row t's action led to observation t, though row 0's is not zero.",
        values,
    )
    flags.DEFINE_integer(
        "reward_column", None, "With import: which of a row's rewards, from 0.", 0, None, values
    )
    flags.DEFINE_bool("skip_bad", False, "With import: leave bad files out, and list them.", values)
    flags.DEFINE_enum(
        "observation",
        None,
        ["pixels", "state"],
        "With import: pixels renders ExORL's states for --task (default: what the files hold).",
        values,
    )
    flags.DEFINE_integer(
        "image_size",
        None,
        "With import: the side of rendered images (default: 84).",
        8,
        512,
        values,
    )
    flags.DEFINE_enum(
        "renderer", None, ["gl", "warp"], "With import: what renders them (default: gl).", values
    )
    flags.DEFINE_enum("format", "drqv2", ["drqv2"], "With export: the files' format.", values)
    flags.DEFINE_bool("json", False, "With info: print JSON.", values)
    flags.DEFINE_bool("drop_damaged", False, "With verify: set damaged chunks aside.", values)
    return values


@command
def main(arguments: list[str]) -> None:
    values = _define_flags()
    words = parse(values, arguments, __doc__, positional=3)
    if not words:
        raise UserError(f"Give an action and a folder. The actions: {', '.join(_ACTIONS)}.")
    action, paths = words[0], [Path(word).expanduser() for word in words[1:]]
    if action not in _ACTIONS:
        raise unknown_name("action", action, _ACTIONS)
    folders, own_flags = _ACTIONS[action]
    if len(paths) != len(folders.split()):
        raise UserError(f"Give the action and its folders: `drqv2 dataset {action} {folders}`.")
    for name in values:
        if values[name].present and name not in own_flags:
            raise UserError(f"--{name} does not go with {action}. Leave it out.")
    if action == "import":
        _import(paths[0], paths[1], values)
        return
    directory = store_in(paths[0])
    if action == "export":
        _export(directory, paths[1])
    elif action == "info":
        _info(directory, values.json)
    else:
        run = RunFolder(directory.absolute().parent)
        with run.locked() if values.drop_damaged and run.holds_run() else contextlib.nullcontext():
            _verify(directory, values.drop_damaged)


if __name__ == "__main__":
    sys.exit(main(None))
