"""Our loop. This file must also run on the released commit."""

import contextlib
import tempfile
from pathlib import Path
from typing import Any

import drqv2
from benchmarks.peers.turns import measure
from drqv2.training.loop import Loop


def train(settings: dict[str, Any], steps: int, turns: int) -> dict[str, Any]:
    config = drqv2.make_config(settings | {"eval_episodes": 0})
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Loop(config)) as loop:
        loop.compile()
        loop.start(Path(folder, "replay"))
        while not loop.updates_pending:
            loop.tick()
        figures = measure(
            lambda: [loop.tick() for _ in range(steps)], lambda: loop.learner.updates, turns
        )
    return figures | {"source": drqv2.__file__}
