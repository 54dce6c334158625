"""Masses in slots, from which a slot is found in proportion to its mass."""

import itertools

import numpy as np
from numpy.typing import NDArray

_BRANCHES, _ROOTS = 16, 4096  # NumPy pays by the call, so a wide, shallow tree is the quick one.
Slots = NDArray[np.int64]
Masses = NDArray[np.float64]


class SumTree:
    """Each node is computed anew from its children, so the tree depends on its leaves alone.

    `size` is a power of two.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self._sums: list[Masses] = [np.zeros(size)]  # From the leaves up to the roots.
        while len(self._sums[-1]) > _ROOTS:
            self._sums.append(np.zeros(len(self._sums[-1]) // _BRANCHES))
        # A like tree of the largest inverse, where an empty slot has 0. Many runs never need it.
        self._inverses: list[Masses] = []
        self._edges, self._edges_are_stale = np.zeros(len(self._sums[-1]) + 1), False

    @property
    def total(self) -> float:
        return float(self._between_roots()[-1])

    @property
    def smallest(self) -> float:
        """Of the masses above 0."""
        if not self._inverses:
            self._inverses = [np.zeros_like(level) for level in self._sums]
            for slots in np.array_split(np.arange(self.size), max(self.size >> 16, 1)):
                self._invert(slots)
        return 1 / float(self._inverses[-1].max())

    def get(self, slots: Slots) -> Masses:
        return self._sums[0].take(slots)

    def set(self, slots: Slots, masses: Masses | float) -> None:
        self._sums[0].put(slots, masses)
        _renew(self._sums, slots, np.add)
        self._edges_are_stale = True
        if self._inverses:
            self._invert(slots)

    def find(self, shares: Masses) -> Slots:
        """The slots at these places in [0, 1) along the masses. None of them is empty."""
        edges = self._between_roots()
        left = np.minimum(shares * edges[-1], np.nextafter(edges[-1], 0))  # Rounding may pass it.
        slots: Slots = edges[1:].searchsorted(left, "right")
        left -= edges.take(slots)
        rows, ends = np.arange(len(shares)), np.zeros((len(shares), _BRANCHES + 1))
        for sums in self._sums[-2::-1]:
            sums.reshape(-1, _BRANCHES).take(slots, 0).cumsum(axis=1, out=ends[:, 1:])
            left = np.minimum(left, np.nextafter(ends[:, -1], 0))
            child = (ends[:, 1:] > left[:, None]).argmax(axis=1)
            left, slots = left - ends[rows, child], slots * _BRANCHES + child
        return slots

    def _between_roots(self) -> Masses:
        if self._edges_are_stale:
            self._sums[-1].cumsum(out=self._edges[1:])
            self._edges_are_stale = False
        return self._edges

    def _invert(self, slots: Slots) -> None:
        masses = self.get(slots)
        self._inverses[0].put(slots, np.divide(1, masses, np.zeros(len(slots)), where=masses > 0))
        _renew(self._inverses, slots, np.maximum)


def _renew(levels: list[Masses], slots: Slots, join: np.ufunc) -> None:
    """The nodes above these slots."""
    for below, level in itertools.pairwise(levels):
        slots = slots // _BRANCHES if len(slots) <= len(level) else np.arange(len(level))
        level.put(slots, join.reduce(below.reshape(-1, _BRANCHES).take(slots, 0), axis=1))
