"""The replay of an online run: steps go in, and batches come out on the device."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drqv2.errors import TaskError
from drqv2.replay.base import NO_EXTRAS, Extras, Position, Replay
from drqv2.replay.store.manifest import Manifest
from drqv2.replay.store.writer import StoreWriter
from drqv2.specs import CORRECTED, OBJECTIVES, ArraySpec, Spec


def empty_position(
    spec: Spec, source: Mapping[str, Any], extras: Mapping[str, ArraySpec] | None = None
) -> Position:
    rewards = {OBJECTIVES: ArraySpec((spec.objectives,), "float32")} if spec.objectives else {}
    columns = {**(extras or {}), **rewards}
    manifest = Manifest(spec.observation, spec.action_size, source, extras=columns)
    return {"store": manifest.to_json(), "batches": 0, "as_of": []}


class OnlineReplay(Replay):
    """Wherever its batches come from, it keeps its steps in a store, which checkpoints commit."""

    _needs_objectives = _needs_own_actions = False

    def __init__(self, directory: Path, position: Position) -> None:
        self._store = StoreWriter(directory, Manifest.from_json(position["store"]))

    def add(
        self, stream: int, action: NDArray[Any] | None, timestep: Any, extras: Extras = NO_EXTRAS
    ) -> None:
        observation, executed = timestep.observation, getattr(timestep, "executed", None)
        if action is None:
            self._store.add_reset(stream, observation)
        else:
            result = timestep.reward, timestep.discount, observation, timestep.last()
            if OBJECTIVES in self._store.manifest.extras and OBJECTIVES not in extras:
                extras = {**extras, OBJECTIVES: self._objectives_of(timestep.reward)}
            if CORRECTED in self._store.manifest.extras:
                extras = {**extras, CORRECTED: np.array(executed is not None)}
            if executed is not None and self._needs_own_actions:
                raise TaskError(
                    "The environment carried out a person's action, and this agent can learn only "
                    "from its own. Use another, such as rlpd, or no operator."
                )
            self._store.add_step(stream, action if executed is None else executed, *result, extras)

    def _objectives_of(self, reward: float) -> Any:
        """A wrapper may have made one number of the vector that its environment declares."""
        if not hasattr(reward, "objectives") and self._needs_objectives:
            raise TaskError(
                "The environment declares a vector of rewards, and gave one number. The agent "
                "needs the vector: remove the wrapper that combines it."
            )
        return getattr(reward, "objectives", math.nan)

    def commit(self) -> Position:
        return {"store": self._store.commit().to_json()}

    def retain(self, positions: Iterable[Position]) -> None:
        self._store.retain(Manifest.from_json(position["store"]) for position in positions)

    def close(self) -> None:
        self._store.close()
