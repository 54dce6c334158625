"""Real frames for the replay's benchmarks: walker_walk under GL, at random. Rendered once."""

import contextlib
import itertools
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from benchmarks.measuring import SCRATCH
from drqv2.config.schema import EnvConfig
from drqv2.envs.factory import make_environment
from drqv2.replay.store.manifest import Manifest
from drqv2.replay.store.writer import StoreWriter
from drqv2.specs import ArraySpec

EPISODES, STEPS = 40, 500
EMPTY = Manifest({"pixels": ArraySpec((84, 84, 3), "uint8")}, 6, {"task": "walker_walk"})


def episode(number: int) -> NDArray[np.uint8]:
    """[STEPS + 1, 84, 84, 3]"""
    path = SCRATCH / f"frames/{number}.npy"
    if not path.exists():
        config, random = EnvConfig(action_repeat=2), np.random.default_rng(number)
        with contextlib.closing(make_environment("walker_walk", config, "gl")) as env:
            env.seed(number)
            steps = [env.reset(), *(env.step(random.uniform(-1, 1, 6)) for _ in range(STEPS))]
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, [step.observation["pixels"] for step in steps])
    frames: NDArray[np.uint8] = np.load(path)
    return frames


def fill(store: StoreWriter) -> Iterator[int]:
    """Adds episodes for ever, and yields the count of steps after each.

    The pool repeats, which gains the codec nothing: each frame is compressed alone.
    """
    action = np.zeros(6, np.float32)
    for number in itertools.cycle(range(EPISODES)):
        first, *rest = episode(number)
        store.add_reset(0, {"pixels": first})
        for step, frame in enumerate(rest, 1):
            store.add_step(0, action, 0.0, 1.0, {"pixels": frame}, last=step == STEPS)
        yield store.steps.stop
