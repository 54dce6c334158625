"""Columns in memory for a moving range of row numbers."""

import math
import mmap
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drqv2.specs import ArraySpec

_ROWS_PER_COPY = 16_384


class Ring:
    """Holds rows `start` to `stop`. One thread writes, and any may read rows that are held."""

    def __init__(self, columns: Mapping[str, ArraySpec], start: int) -> None:
        self.start = self.stop = start
        self._size = 1024
        self._columns = {
            name: np.zeros((self._size, *shape), dtype) for name, (shape, dtype) in columns.items()
        }

    def get(self, name: str, rows: Any) -> NDArray[Any]:
        column = self._columns[name]  # Once, since growing swaps it.
        values: NDArray[Any] = column.take(rows % len(column), axis=0)
        return values

    def set(self, name: str, rows: Any, values: Any) -> None:
        self._columns[name][rows % self._size] = values

    def append(self, values: Mapping[str, Any]) -> None:
        """Adds a row. Columns that are not given get zeros."""
        self._add(self.stop, 1, values)

    def extend(self, count: int, values: Mapping[str, Any]) -> None:
        self._add(np.arange(self.stop, self.stop + count), count, values)

    def _add(self, rows: Any, count: int, values: Mapping[str, Any]) -> None:
        needed = self.stop + count - self.start
        if needed > self._size:
            self._grow(needed + needed // 4)
        slots = rows % self._size
        for name, column in self._columns.items():
            column[slots] = values.get(name, 0)
        self.stop += count

    def _grow(self, size: int) -> None:
        for name, column in self._columns.items():
            larger = _zeros((size, *column.shape[1:]), column.dtype)
            for first in range(self.start, self.stop, _ROWS_PER_COPY):
                held = np.arange(first, min(first + _ROWS_PER_COPY, self.stop))
                larger[held % size] = column[held % self._size]
            self._columns[name] = larger
        self._size = size


def _zeros(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Mapped apart from malloc, which would keep the memory of each outgrown column."""
    count = math.prod(shape)
    pages = mmap.mmap(-1, max(count * dtype.itemsize, 1), flags=mmap.MAP_PRIVATE)
    return np.frombuffer(pages, dtype, count).reshape(shape)
