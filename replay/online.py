"""The replay of an online run: steps go in, and batches come out on the device."""

import abc
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from drqv2.batch import Batch
from drqv2.replay.store.manifest import Manifest
from drqv2.replay.store.writer import StoreWriter
from drqv2.specs import Spec

Position = Mapping[str, Any]  # JSON that a checkpoint keeps.


def empty_position(spec: Spec, source: Mapping[str, Any]) -> Position:
    manifest = Manifest(spec.observation, spec.action_size, source)
    return {"store": manifest.to_json(), "batches": 0, "as_of": []}


class Replay(abc.ABC):
    """Wherever its batches come from, it keeps its steps in a store, which checkpoints commit."""

    location: str  # Where the batches come from.

    def __init__(self, directory: Path, position: Position) -> None:
        self._store = StoreWriter(directory, Manifest.from_json(position["store"]))

    def add(self, stream: int, action: NDArray[Any] | None, timestep: Any) -> None:
        """Stores a dm_env time step, and the action that led to it."""
        observation = timestep.observation
        if action is None:
            self._store.add_reset(stream, observation)
        else:
            self._store.add_step(
                stream, action, timestep.reward, timestep.discount, observation, timestep.last()
            )

    @abc.abstractmethod
    def take(self, count: int) -> Batch:
        """The next batches, on the device, along a new first axis."""

    def prepare(self, count: int) -> None:
        """Does now, while the device works, what it can of the next `take(count)`."""
        return

    def commit(self) -> Position:
        return {"store": self._store.commit().to_json()}

    def retain(self, positions: Iterable[Position]) -> None:
        """Frees the disk of what is not needed to go on, or to return to one of `positions`."""
        self._store.retain(Manifest.from_json(position["store"]) for position in positions)

    def close(self) -> None:
        self._store.close()
