"""Usage: drqv2 record --task=TASK --output=DIR [FLAGS]

Records a person's demonstrations as a dataset. The environment gets the middle of its range of
actions, and reports the person's action in its info. Give the task's flags as you will to train.
"""

import sys
from pathlib import Path

from absl import flags

from drqv2.errors import UserError
from drqv2.launch.recording import record_operator
from drqv2.scripts.command import command
from drqv2.scripts.config_flags import parse_config


@command
def main(arguments: list[str]) -> None:
    values = flags.FlagValues()
    flags.DEFINE_integer("episodes", 20, "How many to keep (default: 20).", 1, flag_values=values)
    flags.DEFINE_string("output", None, "A new folder for the dataset.", values)
    config = parse_config(values, arguments, __doc__)
    if not values.output:
        raise UserError("Where should the episodes go? Name a new folder with --output.")
    record_operator(config, values.episodes, Path(values.output).expanduser())


if __name__ == "__main__":
    sys.exit(main(None))
