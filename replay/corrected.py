"""Finds the steps of a store that `Corrections` draws from."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from drqv2.replay.store.reading import Store
from drqv2.replay.store.writer import StoreWriter
from drqv2.sampling.selectors import Steps
from drqv2.specs import CORRECTED


class CorrectedSteps:
    def __init__(self, store: Store) -> None:
        self._store, self._searched = store, 0
        self._found: Steps = np.zeros(0, np.int64)

    def offers(
        self, random: np.random.Generator, held: range, count: int
    ) -> Iterator[tuple[Steps, NDArray[np.float32]]]:
        """Steps and their weights, and then those that stand in if these have too few windows."""
        is_dataset = not isinstance(self._store, StoreWriter)
        if not is_dataset and len(found := self._within(held)):
            yield random.choice(found, count), np.full(count, len(found), np.float32)
        weights = np.full(count, len(held) * is_dataset, np.float32)
        yield random.integers(held.start, held.stop, count), weights

    def _within(self, held: range) -> Steps:
        store = self._store
        if CORRECTED in store.manifest.extras and held.stop > self._searched:
            new = np.arange(max(held.start, self._searched), held.stop)
            marks = store.rows.get(f"extra/{CORRECTED}", store.steps.get("row", new))
            self._found, self._searched = np.append(self._found, new[marks]), held.stop
        self._found = self._found[self._found.searchsorted(held.start) :]
        return self._found
