"""Usage: drqv2 dataset import SRC DST [--task=T] [--action_repeat=N] [--skip_bad]
       drqv2 dataset export SRC DST --format=drqv2|minari
       drqv2 dataset info DIR [--json]
       drqv2 dataset video DIR FILE [--episode=N]
       drqv2 dataset verify DIR [--drop_damaged]

import makes a store of the episodes under SRC, from Minari, D4RL, robomimic, OGBench, LeRobot,
RLDS, DrQ-v2, V-D4RL, Dreamer or ExORL. export writes a store in another format. info describes one,
video shows one of its episodes, and verify reads all of it to check it.
A store may be a dataset, a run's folder or its replay/.
"""

import contextlib
import functools
import itertools
import json
import math
import sys
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

from drqv2.analysis.tables import printable
from drqv2.datasets.conversion import Reading
from drqv2.datasets.exporting import episode_rows, export_drqv2
from drqv2.datasets.from_arrays import stated_source
from drqv2.datasets.importing import import_files
from drqv2.datasets.resimulation import Resimulation
from drqv2.datasets.to_minari import export_minari
from drqv2.errors import UserError, unknown_name
from drqv2.observations import as_rgb
from drqv2.replay.store.inspection import check_chunks, count_dropped, describe, drop_chunk
from drqv2.replay.store.manifest import Manifest
from drqv2.replay.store.reading import Store, store_in
from drqv2.reporting.video import beside, video_writer
from drqv2.runs.folder import RunFolder
from drqv2.scripts.command import command, parse

_EXPORTS = {"drqv2": export_drqv2, "minari": export_minari}
_IMPORT_FLAGS = ("task", "action_repeat", "skip_bad", "max_steps", "renderer")
# Each one's folders, and its flags.
_ACTIONS = {
    "import": ("SRC DST", _IMPORT_FLAGS + Reading._fields),
    "export": ("SRC DST", ("format",)),
    "info": ("DIR", ("json",)),
    "video": ("DIR FILE", ("episode", "size", "fps")),
    "verify": ("DIR", ("drop_damaged",)),
}


def _info(directory: Path, as_json: bool) -> None:
    report = describe(directory)
    if as_json:
        print(json.dumps(report))
        return
    arrays = report.pop("observation").items()
    report |= {name: f"{array['dtype']} {tuple(array['shape'])}" for name, array in arrays}
    source, returns = report.pop("source"), report["returns"] or {}
    report["returns"] = ", ".join(f"{k} {x:.5g}" for k, x in returns.items()) or "no whole episode"
    parts, _ = source.pop("keys", {}).items(), source.pop("sizes", None)
    source |= (
        {"keys": "; ".join(f"{n}: {', '.join(k)}" for n, k in parts if any(k)) or "none"}
        if parts
        else {}
    )
    for name, value in (report | source).items():
        print(f"{name:<15} {value}")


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
    as_seen = values.action_bounds == ["seen"]
    if as_seen and values.task:
        raise UserError("A --task has bounds of its own. Give those as --action_bounds=LOW,HIGH.")
    given = None if as_seen else values.action_bounds
    facts = stated_source(values.task, values.action_repeat, given)
    facts |= {"seen_bounds": True} if as_seen else {}
    said: dict[str, Any] = {name: values[name].value for name in Reading._fields}
    how = Reading(**said)._replace(action_bounds=given and tuple(map(float, given)))
    prepare = Resimulation(facts, values.observation, values.image_size, values.renderer)
    with contextlib.closing(prepare):
        options = values.skip_bad, prepare, how, values.max_steps or math.inf
        episodes, steps, left_out, account = import_files(source, destination, facts, *options)
    for line in account.lines():
        print(printable(line))
    for line in left_out:
        print(f"Left out {line}")
    size = sum(path.stat().st_size for path in destination.glob("chunk-*"))
    print(
        f"Imported {episodes} episodes, {steps} steps, into {destination} ({size / 1e6:.1f} MB)."
        + (f" Files left out: {len(left_out)}." if left_out else "")
    )
    if Manifest.read(destination).source.get("no_rewards"):
        print("The files have no rewards, so each is 0. --agent=bc learns without them.")


def _export(source: Path, destination: Path, kind: str) -> None:
    lengths = _EXPORTS[kind](source, destination)
    print(f"Exported {len(lengths)} episodes, {sum(lengths)} steps, into {destination}.")


def _video(directory: Path, output: Path, values: flags.FlagValues) -> None:
    with contextlib.closing(Store(directory)) as store:
        if not store.manifest.images:
            raise UserError(f"{directory} holds states, and no image to show.")
        rows = next(itertools.islice(episode_rows(store), values.episode, None), None)
        if rows is None:
            count = sum(1 for _ in episode_rows(store))
            raise UserError(
                f"{directory} has {count} episodes. Give an --episode from 0 to {count - 1}."
            )
        with video_writer(output, values.fps) as add:
            for row in rows:
                views = [as_rgb(image) for image in store.images(np.array(row)).values()]
                add(functools.reduce(beside, views, np.zeros((values.size, 0, 3), np.uint8)))
        reward = store.rows.get("reward", rows[1:]).sum()
    steps = len(rows) - 1
    print(
        f"Wrote {output}: episode {values.episode}, of {steps} steps, with a return of {reward:.5g}"
    )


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
        "With import: LOW,HIGH of the files' actions, or `seen` for the range that they span.",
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
    clip = "With import: clip the actions to their bounds, as the environment did."
    flags.DEFINE_bool("clip_actions", False, clip, values)
    flags.DEFINE_bool("skip_bad", False, "With import: leave bad files out, and list them.", values)
    flags.DEFINE_enum(
        "observation",
        None,
        ["pixels", "state"],
        "With import: state keeps only the vectors, and pixels renders ExORL's states for --task.",
        values,
    )
    flags.DEFINE_integer(
        "image_size",
        None,
        "With import: the side to resize images to, or to render ExORL's at (default: 84).",
        8,
        512,
        values,
    )
    flags.DEFINE_enum(
        "renderer", None, ["gl", "warp"], "With import: what renders them (default: gl).", values
    )
    keys = "With import: the observation's arrays to keep, in order, each as KEY or KEY=NAME."
    flags.DEFINE_list("keys", [], keys, values)
    done = "With import: what the files' done flags mean, where their format leaves it open."
    flags.DEFINE_enum("done", None, ["terminate", "mask", "ignore"], done, values)
    flags.DEFINE_string(
        "split", None, "With import: a split of RLDS, or a mask of robomimic.", values
    )
    limit = "With import: the most steps in an episode, for D4RL's files without timeouts."
    flags.DEFINE_integer("time_limit", None, limit, 1, None, values)
    flags.DEFINE_integer(
        "max_steps", None, "With import: take only the first so many.", 1, None, values
    )
    flags.DEFINE_integer("episode", 0, "With video: which, from 0 (the default).", 0, 2**31, values)
    flags.DEFINE_integer("size", 256, "With video: its height (default: 256).", 16, 2048, values)
    flags.DEFINE_integer("fps", 25, "With video: steps a second (default: 25).", 1, 240, values)
    flags.DEFINE_enum("format", "drqv2", list(_EXPORTS), "With export: the files' format.", values)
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
        _export(directory, paths[1], values.format)
    elif action == "video":
        _video(directory, paths[1], values)
    elif action == "info":
        _info(directory, values.json)
    else:
        run = RunFolder(directory.absolute().parent)
        with run.locked() if values.drop_damaged and run.holds_run() else contextlib.nullcontext():
            _verify(directory, values.drop_damaged)


if __name__ == "__main__":
    sys.exit(main(None))
