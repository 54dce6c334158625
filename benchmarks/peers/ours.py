"""Our loop. This file must also run on the released commit."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import drqv2
from benchmarks.peers.turns import measure
from drqv2.training.loop import Loop


@contextlib.contextmanager
def _started(config: drqv2.Config, folder: Path) -> Iterator[Loop]:
    if hasattr(Loop, "compile"):  # The released commit's loop makes its own parts.
        with contextlib.closing(cast(Any, Loop)(config)) as loop:
            loop.compile()
            loop.start(folder)
            yield loop
    else:
        from drqv2.launch.assembly import bare_loop

        with bare_loop(config, folder) as loop:
            yield loop


def train(settings: dict[str, Any], steps: int, turns: int) -> dict[str, Any]:
    config = drqv2.make_config(settings | {"eval_episodes": 0})
    with tempfile.TemporaryDirectory() as folder, _started(config, Path(folder)) as loop:
        while not loop.updates_pending:
            loop.tick()

        def take_steps() -> None:
            for _ in range(steps):
                loop.tick()

        figures = measure(take_steps, lambda: loop.learner.updates, turns)
    return figures | {"source": drqv2.__file__}
