"""Finds the later steps of a step's episode, without walking through those between."""

import array
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drqv2.replay.store.chunk import MID
from drqv2.replay.store.reading import Store
from drqv2.replay.store.ring import Ring
from drqv2.specs import ArraySpec

_COLUMNS = dict.fromkeys(("episode", "place"), ArraySpec((), "int64"))
_ROWS_BETWEEN_SWEEPS = 65_536


class Episodes:
    """An index of a store. An episode is known by the first of its rows that the index saw."""

    def __init__(self, store: Store) -> None:
        self._store, self._rows, self._swept = store, Ring(_COLUMNS, 0), 0
        self._steps: dict[int, array.array[int]] = {}  # Each episode's rows.

    def later(
        self, rows: NDArray[np.int64], as_of: int, random: np.random.Generator
    ) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
        """For each step's row, it or a later one of its episode, and how many steps lie between.

        They are among the store's first `as_of` steps. That number must never fall.
        """
        self._take_in(int(self._store.steps.get("row", as_of - 1)) + 1)
        episodes = [self._steps[each] for each in self._rows.get("episode", rows).tolist()]
        places = self._rows.get("place", rows)
        chosen = random.integers(places, [len(episode) for episode in episodes])
        later = [episode[place] for episode, place in zip(episodes, chosen.tolist(), strict=True)]
        return np.array(later), (chosen - places).astype(np.int32)

    def _take_in(self, stop: int) -> None:
        stored, oldest = self._store.rows, self._store.rows.start
        if self._rows.stop < oldest:
            self._rows = Ring(_COLUMNS, oldest)
        self._rows.start = oldest
        if not len(new := np.arange(self._rows.stop, stop)):
            return
        before, is_step = stored.get("previous", new), stored.get("kind", new) >= MID
        goes_on = is_step & (before >= oldest) & (stored.get("kind", before) >= MID)
        known = self._rows.get("episode", before).tolist()  # Right for the rows before the new.
        first, episodes, places = int(new[0]), list[int](), list[int]()
        facts: Any = (each.tolist() for each in (new, before, goes_on, is_step))
        for row, previous, continues, counts in zip(*facts, strict=True):
            earlier = episodes[previous - first] if previous >= first else known[row - first]
            episodes.append(earlier if continues else row)
            steps = self._steps.setdefault(episodes[-1], array.array("q")) if counts else []
            places.append(len(steps))
            steps.append(row)
        self._rows.extend(len(new), {"episode": episodes, "place": places})
        if oldest > self._swept + _ROWS_BETWEEN_SWEEPS:
            self._swept = oldest
            self._steps = {key: rows for key, rows in self._steps.items() if rows[-1] >= oldest}
