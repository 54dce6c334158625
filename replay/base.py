"""All that the loop knows of a replay."""

import abc
from collections.abc import Iterable, Mapping
from typing import Any

from numpy.typing import NDArray

from drqv2.batch import Batch

Position = Mapping[str, Any]  # JSON that a checkpoint keeps.


class Replay(abc.ABC):
    location: str  # Where the batches come from.

    def add(self, stream: int, action: NDArray[Any] | None, timestep: Any) -> None:
        """Stores a dm_env time step, and the action that led to it."""
        raise TypeError("This replay is only read.")

    @abc.abstractmethod
    def take(self, count: int) -> Batch:
        """The next batches, on the device, along a new first axis."""

    def prepare(self, count: int) -> None:
        """Does now, while the device works, what it can of the next `take(count)`."""
        return

    @abc.abstractmethod
    def commit(self) -> Position:
        """Writes what is not on the disk yet."""

    def retain(self, positions: Iterable[Position]) -> None:
        """Frees the disk of what is not needed to go on, or to return to one of `positions`."""
        return

    @abc.abstractmethod
    def close(self) -> None: ...
