"""Keeps the episodes that a saved policy plays, as a dataset."""

from pathlib import Path

import dm_env
import numpy as np
from numpy.typing import NDArray

from drqv2.datasets.dataset import source_of
from drqv2.datasets.episode import Episode
from drqv2.datasets.writer import new_dataset
from drqv2.evaluation.outcomes import Outcome
from drqv2.launch.playback import Playback
from drqv2.specs import Observation

_Row = tuple[Observation, NDArray[np.float32], float, float]


def record(playback: Playback, episodes: int, directory: Path) -> list[Outcome]:
    """Episodes are stored in the order of their numbers, however many are played at a time."""
    spec, together = playback.envs.spec, len(playback.envs)
    rows: dict[int, list[_Row]] = {}

    def keep(env: int, action: NDArray[np.float32] | None, timestep: dm_env.TimeStep) -> None:
        # Copied, since a worker's next frame takes the same memory.
        observation = {name: array.copy() for name, array in timestep.observation.items()}
        if action is None:
            rows[env] = [(observation, np.zeros(spec.action_size, np.float32), 0.0, 1.0)]
        else:
            taken = np.clip(action, -1, 1)  # As the environment does.
            rows[env].append((observation, taken, timestep.reward, timestep.discount))

    outcomes = []
    with new_dataset(
        directory, source_of(playback.config, spec) | {"scaled_actions": True}
    ) as dataset:
        for first in range(0, episodes, together):
            outcomes += playback.play(min(together, episodes - first), first=first, keep=keep)
            for env in sorted(rows):
                dataset.add(_joined(rows.pop(env)))
    return outcomes


def _joined(rows: list[_Row]) -> Episode:
    observations, *columns = zip(*rows, strict=True)
    arrays = {name: np.stack([each[name] for each in observations]) for name in observations[0]}
    action, reward, discount = (np.array(column, np.float32) for column in columns)
    return Episode(arrays, action, reward, discount)
