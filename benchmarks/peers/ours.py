"""Our loop. This file must also run on the released commit."""

import importlib
import tempfile
from pathlib import Path
from typing import Any

import drqv2
from benchmarks.peers.turns import measure

_HOME = "experiment.build" if drqv2.__version__ == "0.1.0" else "launch.assembly"
bare_loop = importlib.import_module(f"drqv2.{_HOME}").bare_loop


def train(settings: dict[str, Any], steps: int, turns: int) -> dict[str, Any]:
    config = drqv2.make_config(settings | {"eval_episodes": 0})
    with tempfile.TemporaryDirectory() as folder, bare_loop(config, Path(folder)) as loop:
        while not loop.updates_pending:
            loop.tick()

        def take_steps() -> None:
            for _ in range(steps):
                loop.tick()

        figures = measure(take_steps, lambda: loop.learner.updates, turns)
    defining = {x.name: x.value for x in config.walk() if x.rule.defines_run}
    return figures | {"source": drqv2.__file__, "settings": defining}
