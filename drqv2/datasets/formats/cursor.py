"""Reads stretches of a long array in order, holding only a block of it at a time."""

import functools
import math
import zipfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib import format as npy

from drqv2.datasets.faults import LARGEST_ARRAY, check_declared
from drqv2.datasets.formats.columns import Column
from drqv2.datasets.formats.recording import Array
from drqv2.datasets.npz import shape_in

_BLOCK_BYTES = 8_000_000
_LARGEST_STREAM = 1000 * LARGEST_ARRAY
Blocks = Callable[[], Iterator[Sequence[Array] | Array]]


class Cursor:
    """`blocks` starts again from row 0. That is needed only for a row before the block in hand."""

    def __init__(self, shape: tuple[int, ...], dtype: Any, blocks: Blocks) -> None:
        self.shape, self.dtype, self._start_again = shape, np.dtype(dtype), blocks
        self._first, self._blocks = math.inf, iter(())  # type: Any, Any
        self._block: Any = ()

    def column(self, start: int, stop: int) -> Column:
        return Column(self.shape[1:], self.dtype, functools.partial(self.rows, start, stop))

    def array(self, start: int, stop: int) -> Array:
        check_declared("an episode", (stop - start, *self.shape[1:]), self.dtype)
        return np.array(list(self.rows(start, stop)), self.dtype)

    def rows(self, start: int, stop: int) -> Iterator[Array]:
        """Fewer, if the array ends."""
        if start < self._first:
            self._first, self._block, self._blocks = 0, (), self._start_again()
        while start < stop and self._block is not None:
            part = self._block[start - self._first : stop - self._first]
            yield from part
            if (start := start + len(part)) < stop:
                self._first, self._block = self._first + len(self._block), next(self._blocks, None)


def in_hdf5(array: Any) -> Cursor:
    """It reads whole chunks, so that each is decompressed only once."""
    check_declared(array.name, array.shape, array.dtype, _LARGEST_STREAM)
    chunk = (array.chunks or [1])[0]
    check_declared(f"a chunk of {array.name}", (chunk, *array.shape[1:]), array.dtype)
    size = max(_rows_in_a_block(array.shape, array.dtype) // chunk, 1) * chunk
    starts = range(0, len(array), size)
    return Cursor(array.shape, array.dtype, lambda: (array[at : at + size] for at in starts))


def in_npz(archive: zipfile.ZipFile, name: str) -> Cursor:
    shape = shape_in(archive, name, _LARGEST_STREAM)
    with archive.open(f"{name}.npy") as stream:
        npy.read_magic(stream)
        _, by_columns, dtype = npy.read_array_header_1_0(stream)
        start = stream.tell()
    size = shape[0] if by_columns else _rows_in_a_block(shape, dtype)
    check_declared(name, (size, *shape[1:]), dtype)

    def blocks() -> Iterator[Array]:
        with archive.open(f"{name}.npy") as stream:
            stream.read(start)
            while data := stream.read(size * math.prod(shape[1:]) * dtype.itemsize):
                numbers = np.frombuffer(data, dtype)
                yield numbers.reshape(-1, *shape[1:], order="F" if by_columns else "C")

    return Cursor(shape, dtype, blocks)


def _rows_in_a_block(shape: tuple[int, ...], dtype: Any) -> int:
    return max(_BLOCK_BYTES // max(math.prod(shape[1:]) * int(dtype.itemsize), 1), 1)
