"""Keeps the episodes that a saved policy or a person plays, as a dataset."""

import contextlib
import logging
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drqv2.config.schema import Config
from drqv2.datasets.dataset import source_of
from drqv2.datasets.episode import Episode
from drqv2.datasets.writer import new_dataset
from drqv2.envs.batch_pool import make_pool
from drqv2.envs.corrections import CORRECTED_SHARE
from drqv2.envs.pool import EnvironmentPool
from drqv2.envs.success import pinned_classifier
from drqv2.errors import Preempted, UserError
from drqv2.evaluation.episodes import play_episodes, seeds_of
from drqv2.evaluation.outcomes import Outcome
from drqv2.evaluation.policy import Policy
from drqv2.launch.playback import Playback
from drqv2.seeds import Purpose
from drqv2.specs import Observation, Spec
from drqv2.system.preemption import StopRequest

_log = logging.getLogger(__name__)
_Row = tuple[Observation, NDArray[np.float32], float, float]


class _Keeper:
    """Holds each environment's newest episode."""

    def __init__(self, spec: Spec) -> None:
        self.rows: dict[int, list[_Row]] = {}
        self._no_action = np.zeros(spec.action_size, np.float32)

    def __call__(self, env: int, action: NDArray[np.float32] | None, timestep: Any) -> None:
        # Copied, since a worker's next frame takes the same memory.
        observation = {name: array.copy() for name, array in timestep.observation.items()}
        if action is None:
            self.rows[env] = [(observation, self._no_action, 0.0, 1.0)]
        else:
            taken = np.clip(action, -1, 1)  # As the environment does.
            self.rows[env].append((observation, taken, timestep.reward, timestep.discount))


class _HandsOff(Policy):
    def __init__(self, spec: Spec) -> None:
        self._middle, self._in_chunks = np.zeros((1, spec.action_size), np.float32), False

    def observe(self, env: int, timestep: Any) -> None:
        pass

    def act(self, params: Any, step: int) -> NDArray[np.float32]:
        return self._middle


def record(playback: Playback, episodes: int, directory: Path) -> list[Outcome]:
    """Episodes are stored in the order of their numbers, however many are played at a time."""
    spec, together = playback.envs.spec, len(playback.envs)
    outcomes, keep = [], _Keeper(spec)
    with new_dataset(directory, _source(playback.config, spec)) as dataset:
        for first in range(0, episodes, together):
            outcomes += playback.play(min(together, episodes - first), first=first, keep=keep)
            for env in sorted(keep.rows):
                dataset.add(_joined(keep.rows.pop(env)))
    return outcomes


def record_operator(config: Config, episodes: int, directory: Path) -> None:
    """Whatever stops it, the environment is closed first, and the finished episodes are kept."""
    config, failure = config.updated(pinned_classifier(config.env)), None
    with contextlib.ExitStack() as saving, contextlib.ExitStack() as closing:
        stop = saving.enter_context(StopRequest())
        envs = closing.enter_context(contextlib.closing(make_pool(config, 1)))
        dataset = saving.enter_context(new_dataset(directory, _source(config, envs.spec)))
        try:
            with closing.pop_all():
                for number in range(episodes):
                    with stop.interrupting("the recording"):
                        episode = _demonstration(config, envs, number)
                    dataset.add(episode)
        except BaseException as error:
            if not dataset.steps:
                raise
            failure = error
    _log.info(f"Recorded {dataset.episodes} episodes, of {dataset.steps} steps, in {directory}.")
    if failure and not isinstance(failure, Preempted):
        raise failure


def _demonstration(config: Config, envs: EnvironmentPool, number: int) -> Episode:
    keep, seeds = _Keeper(envs.spec), seeds_of(config, [number], Purpose.RECORDED_EPISODES)
    (outcome,) = play_episodes(envs, _HandsOff(envs.spec), None, config, seeds, keep=keep)
    if not outcome.values.get(CORRECTED_SHARE):
        raise UserError(
            f"Nobody acted in episode {number + 1}, so the recording ends there. The environment's "
            "step should put the person's action in info['intervene_action']."
        )
    _log.info(f"Episode {number + 1}: {outcome.frames} frames, return {outcome.reward:g}.")
    return _joined(keep.rows[0])


def _source(config: Config, spec: Spec) -> dict[str, Any]:
    return source_of(config, spec) | {"scaled_actions": True}


def _joined(rows: list[_Row]) -> Episode:
    observations, *columns = zip(*rows, strict=True)
    arrays = {name: np.stack([each[name] for each in observations]) for name in observations[0]}
    action, reward, discount = (np.array(column, np.float32) for column in columns)
    return Episode(arrays, action, reward, discount)
