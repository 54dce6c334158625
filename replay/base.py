"""All that the loop knows of a replay."""

import abc
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any

from numpy.typing import NDArray

from drqv2.sampling.draws import Samples
from drqv2.sampling.report import Report

Position = Mapping[str, Any]  # JSON that a checkpoint keeps.
Extras = Mapping[str, NDArray[Any]]  # What the agent recorded with one action.
NO_EXTRAS: Extras = MappingProxyType({})


class Replay(abc.ABC):
    @property
    @abc.abstractmethod
    def location(self) -> str:
        """Where the batches come from."""

    def add(
        self, stream: int, action: NDArray[Any] | None, timestep: Any, extras: Extras = NO_EXTRAS
    ) -> None:
        """Stores a dm_env time step, and the action that led to it, or else its `executed` one."""
        raise TypeError("This replay is only read.")

    @abc.abstractmethod
    def take(self, count: int) -> Samples:
        """The next batches, on the device, along a new first axis."""

    def prepare(self, count: int) -> None:
        """Does now, while the device works, what it can of the next `take(count)`."""
        return

    def prioritize(self, report: Report, starts: Mapping[str, int]) -> None:
        """Hears from the updates on the last `take`.

        `starts` says where this replay's part of each draw begins, if not at the first window.
        """
        raise TypeError("This replay samples uniformly.")

    def snapshot(self) -> dict[str, Any]:
        """The arrays that a checkpoint needs beside the position."""
        return {}

    def restore(self, saved: Mapping[str, NDArray[Any]]) -> None:
        """Takes those back, by their paths, before any batch is taken."""
        return

    @abc.abstractmethod
    def commit(self) -> Position:
        """Writes what is not on the disk yet."""

    def retain(self, positions: Iterable[Position]) -> None:
        """Frees the disk of what is not needed to go on, or to return to one of `positions`."""
        return

    @abc.abstractmethod
    def close(self) -> None: ...
