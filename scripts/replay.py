"""Usage: drqv2 replay --run_dir=DIR --output=DIR

Trains a run with a --control_rate again, without its robot: the same steps come between the same
updates. It then says whether the weights are equal bit for bit.
"""

import sys

from absl import flags

from drqv2.errors import UserError
from drqv2.launch.replaying import replay
from drqv2.scripts.command import command, parse


@command
def main(arguments: list[str]) -> None:
    values = flags.FlagValues()
    flags.DEFINE_string("run_dir", None, "The robot's run, which is only read.", values)
    flags.DEFINE_string("output", None, "A folder for the new run.", values)
    flags.DEFINE_string("demos", None, "Where the run's demonstrations now lie.", values)
    parse(values, arguments, __doc__)
    if not (values.run_dir and values.output):
        raise UserError("Give the run's folder as --run_dir, and a new one as --output.")
    frame = replay(values.run_dir, values.output, values.demos)
    print(f"At frame {frame}, the weights equal those of {values.run_dir}, bit for bit.")


if __name__ == "__main__":
    sys.exit(main(None))
