"""A shard of V-D4RL: rows of many episodes, which may begin in one shard and end in the next."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from drqv2.datasets.account import Account
from drqv2.datasets.conversion import ROLES, Reading, scalars, to_episode, usual_name
from drqv2.datasets.episode import Piece
from drqv2.datasets.faults import (
    LARGEST_ARRAY,
    BadDataError,
    check_declared,
    check_lengths,
    check_present,
    reading,
    terminations_in,
)
from drqv2.errors import UserError

_NAMES = ("observation", "action", "reward", "discount", "step_type")
_FIRST, _MID, _LAST = range(3)
_LARGEST_OBSERVATIONS = 100 * LARGEST_ARRAY  # They are read in slices.
_SLICE_BYTES, _DEEPEST = 32_000_000, 16


def load_h5py() -> Any:
    try:
        import h5py
    except ImportError as error:
        raise UserError("Reading HDF5 files needs h5py. Run `pip install h5py`.") from error
    return h5py


def open_hdf5(path: Path) -> Any:
    """A lock would fail on many cluster file systems, and nothing is written."""
    return load_h5py().File(path, "r", locking=False)


def arrays_in(group: Any, path: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """By their paths in it. A link to nothing is no array."""
    if depth > _DEEPEST:
        raise BadDataError(f"its groups are nested more than {_DEEPEST} deep, or in a loop.")
    for name, item in group.items():
        if hasattr(item, "items"):
            yield from arrays_in(item, f"{path}{name}/", depth + 1)
        elif item is not None:
            yield path + name, item


def read_hdf5(path: Path, how: Reading, account: Account) -> Iterator[Piece]:
    h5py = load_h5py()
    with reading(), open_hdf5(path) as file:
        names = [name for name in file if isinstance(file.get(name), h5py.Dataset)]
        check_present(_NAMES, names)
        arrays = {name: file[name] for name in (*_NAMES, *terminations_in(names))}
        roles = {name: ROLES.get(name, ROLES["discount"]) for name in arrays}
        account.sort(dict(arrays_in(file)), roles | {"observation": "the observation"})
        for name, array in arrays.items():
            limit = _LARGEST_OBSERVATIONS if name == "observation" else LARGEST_ARRAY
            check_declared(name, array.shape, array.dtype, limit)
            check_declared(f"a chunk of {name}", array.chunks or (), array.dtype)
        check_lengths({name: array.shape for name, array in arrays.items()})
        observations, kinds = arrays.pop("observation"), arrays.pop("step_type")[:]
        check_declared("one observation", observations.shape[1:], observations.dtype)
        kinds = _checked_step_types(kinds)
        columns = {name: array[:] for name, array in arrays.items()}
        for start, seen in _slices(observations, np.flatnonzero(kinds == _FIRST)):
            stop, continues = start + len(seen), kinds[start] != _FIRST
            rows = how.apply(
                {name: array[start:stop] for name, array in columns.items()}, not continues
            )
            yield Piece(
                to_episode({usual_name(seen): seen}, rows, start),
                continues=continues,
                ends=kinds[stop - 1] == _LAST,
                share=(stop - start) / len(kinds),
            )


def _slices(observations: Any, firsts: Any) -> Iterator[tuple[int, Any]]:
    """Each within one episode. It reads whole chunks, so that each is decompressed only once."""
    row_bytes = max(1, math.prod(observations.shape[1:]) * observations.dtype.itemsize)
    most = max(1, _SLICE_BYTES // row_bytes)
    chunk = min((observations.chunks or [1])[0], max(1, LARGEST_ARRAY // row_bytes))
    together = max(most // chunk, 1) * chunk
    for offset in range(0, len(observations), together):
        block = observations[offset : offset + together]
        inside = firsts[(firsts > offset) & (firsts < offset + len(block))] - offset
        cuts = sorted({*range(0, len(block), most), *inside.tolist(), len(block)})
        for start, stop in itertools.pairwise(cuts):
            yield offset + start, block[start:stop]


def _checked_step_types(array: Any) -> Any:
    kinds = scalars("step_type", array)
    if not (known := np.isin(kinds, (_FIRST, _MID, _LAST))).all():
        row = np.argmin(known)
        raise BadDataError(f"step_type is {kinds[row]:g} at row {row}, not 0, 1 or 2.")
    if (unopened := (kinds[:-1] == _LAST) & (kinds[1:] != _FIRST)).any():
        row = np.argmax(unopened)
        raise BadDataError(f"an episode ends at row {row}, but the next row's step_type is not 0.")
    return kinds
