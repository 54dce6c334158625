"""Usage: drqv2 COMMAND [FLAGS]

  train      Train an agent, or continue a run.
  agents     List the agents by use.
  evaluate   Score a saved policy.
  video      Film a saved policy.
  export     Write a saved policy as ONNX or StableHLO.
  profile    Measure where training's time goes.
  sweep      Train a grid of runs.
  plot       Draw learning curves, and write a table of scores.
  dataset    Import, export, describe or verify episodes.
  record     Record a person's demonstrations on a robot.
  reward     Train a classifier of success, for a task with no reward.
  replay     Train a robot's run again, without the robot.
  doctor     Check this machine, a task, or why a run fails.
  trust      Allow the code that someone else's run names.

`drqv2 COMMAND --help` lists a command's flags."""

import gc
import importlib
import sys

import drqv2
from drqv2.errors import unknown_name

_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_MODULES = {
    "train": "train",
    "agents": "agents",
    "evaluate": "evaluate",
    "video": "video",
    "export": "export",
    "profile": "profile_fps",  # profile.py would shadow a standard module.
    "sweep": "sweep",
    "plot": "plot",
    "dataset": "dataset",
    "record": "record",
    "reward": "reward",
    "replay": "replay",
    "doctor": "doctor",
    "trust": "trust",
}


def main(arguments: list[str] | None = None) -> int:
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in ("-h", "--help", "help", "--version"):
        print(drqv2.__version__ if name == "--version" else __doc__)
        return 0
    if name not in _MODULES:
        print(f"Error: {unknown_name('command', name, _MODULES)}", file=sys.stderr)
        return 1
    status: int = importlib.import_module(f"drqv2.scripts.{_MODULES[name]}").main(rest)
    return status


def run() -> int:
    """As a process of its own, which need not look for garbage among what JAX loads and traces."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    status = main()
    gc.freeze()  # Or Python would go through it all once more as it ends.
    return status


if __name__ == "__main__":
    sys.exit(run())
