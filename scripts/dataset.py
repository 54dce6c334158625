"""Usage: drqv2 dataset info DIR [--json]
       drqv2 dataset verify DIR [--drop_damaged]

Describes a store, or reads all of it to check it. DIR may be a run's folder or its replay/.
"""

import contextlib
import json
import sys
from pathlib import Path

from absl import flags

from drqv2.errors import UserError, unknown_name
from drqv2.replay.inspection import check_chunks, count_dropped, describe, drop_chunk
from drqv2.replay.store import store_in
from drqv2.scripts.command import command, parse
from drqv2.training.run_folder import RunFolder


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


@command
def main(arguments: list[str]) -> None:
    values = flags.FlagValues()
    flags.DEFINE_bool("json", False, "With info: print JSON.", values)
    flags.DEFINE_bool("drop_damaged", False, "With verify: set damaged chunks aside.", values)
    words = parse(values, arguments, __doc__, positional=2)
    if words and words[0] not in ("info", "verify"):
        raise unknown_name("action", words[0], ("info", "verify"))
    if len(words) < 2:
        raise UserError("Give an action and a folder: `drqv2 dataset info DIR`, or verify.")
    action, directory = words[0], store_in(words[1])
    stray = "drop_damaged" if action == "info" else "json"
    if values[stray].value:
        raise UserError(f"--{stray} does not go with {action}. Leave it out.")
    if action == "info":
        _info(directory, values.json)
        return
    run = RunFolder(directory.absolute().parent)
    with run.locked() if values.drop_damaged and run.holds_run() else contextlib.nullcontext():
        _verify(directory, values.drop_damaged)


if __name__ == "__main__":
    sys.exit(main(None))
