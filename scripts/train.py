"""Usage: drqv2 train [FLAGS]

Trains an agent, or continues the run in --run_dir. The defaults below are the paper's for the
default task. Flags override --config, which overrides the preset. A frame is one step of the
simulator, and a step is one action.
"""

import sys

from absl import flags

from drqv2.experiment.train import train
from drqv2.scripts.command import command
from drqv2.scripts.config_flags import parse_config


@command
def main(arguments: list[str]) -> None:
    train(parse_config(flags.FlagValues(), arguments, __doc__))


if __name__ == "__main__":
    sys.exit(main(None))
