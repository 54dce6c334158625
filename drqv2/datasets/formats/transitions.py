"""D4RL and OGBench: all the episodes end to end, in a few long arrays."""

import itertools
import zipfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import numpy as np

from drqv2.datasets.conversion import Reading
from drqv2.datasets.faults import BadDataError, check_lengths
from drqv2.datasets.formats.cursor import Cursor, in_hdf5, in_npz
from drqv2.datasets.formats.recording import Array, Column, Recording
from drqv2.datasets.hdf5 import open_hdf5
from drqv2.datasets.npz import names_in
from drqv2.errors import UserError

_NEEDED = ("observations", "actions", "terminals")
_NAMES = (*_NEEDED, "rewards", "timeouts", "masks", "next_observations")
_ROWS_AT_A_TIME = 256


def is_transitions(names: Collection[str]) -> bool:
    if {"observations", "actions"} <= set(names) and not {"terminals", "action"} & set(names):
        raise BadDataError("it is like D4RL's, but lacks `terminals`. Give its flags that name.")
    return set(_NEEDED) <= set(names)


def read_npz_transitions(path: Path, how: Reading) -> Iterator[Recording]:
    with zipfile.ZipFile(path) as archive:
        yield from _read({n: in_npz(archive, n) for n in _NAMES if n in names_in(archive)}, how)


def read_hdf5_transitions(path: Path, how: Reading) -> Iterator[Recording]:
    with open_hdf5(path) as file:
        yield from _read({name: in_hdf5(file[name]) for name in _NAMES if name in file}, how)


def _read(arrays: Mapping[str, Cursor], how: Reading) -> Iterator[Recording]:
    check_lengths({name: array.shape for name, array in arrays.items()})
    total, follows = arrays["actions"].shape[0], arrays.get("next_observations")
    terminals = _flags(arrays["terminals"])
    # OGBench's terminals are time limits.
    is_ogbench = "timeouts" not in arrays and ("rewards" not in arrays or "masks" in arrays)
    if is_ogbench and (how.done or how.time_limit):
        raise UserError("--done and --time_limit do not go with OGBench's format. Leave them out.")
    ends = terminals if is_ogbench else _d4rls_ends(arrays, terminals, how)
    for start, stop in itertools.pairwise([0, *(np.flatnonzero(ends[:-1]) + 1).tolist(), total]):
        seen = arrays["observations"].column(start, stop)
        if follows:
            rows = seen.rows, follows.column(stop - 1, stop).rows
            seen = Column(*seen[:2], lambda rows=rows: itertools.chain(*(x() for x in rows)))  # type: ignore[misc]
        last = stop - (is_ogbench and not follows)  # That row's action has no result.
        discount = np.ones(last - start)
        if "masks" in arrays:
            discount = arrays["masks"].array(start, last).ravel()
        elif not is_ogbench and how.done != "ignore":
            discount = discount * ~terminals[start:last]
        yield Recording(
            {"": seen},
            arrays["actions"].array(start, last),
            arrays["rewards"].array(start, last) if "rewards" in arrays else None,
            discount,
            share=(stop - start) / total,
            lacks_last=not (follows or is_ogbench),
        )


def _d4rls_ends(arrays: Mapping[str, Cursor], terminals: Array, how: Reading) -> Array:
    goes_on = bool((terminals[1:] & terminals[:-1]).any())
    if how.done is None and goes_on:
        raise UserError(
            "`terminals` is set on rows that follow each other, as in AntMaze, where the episode "
            "goes on. Give --done=mask for that, or else --done=terminate or --done=ignore."
        )
    ends = terminals & (how.done != "mask" and not (how.done == "ignore" and goes_on))
    if "timeouts" in arrays:
        ends |= _flags(arrays["timeouts"])
    if "next_observations" in arrays:
        ends[:-1] |= _breaks(arrays["observations"], arrays["next_observations"])
    elif "timeouts" not in arrays and not how.time_limit:
        raise UserError(
            "These files have no `timeouts`, so nothing says where an episode ran out of time. "
            "Give the task's limit in steps, as in --time_limit=1000."
        )
    if how.time_limit:
        for start, stop in itertools.pairwise([0, *(np.flatnonzero(ends) + 1), len(ends)]):
            ends[start:stop][how.time_limit - 1 :: how.time_limit] = True
    return ends


def _breaks(seen: Cursor, following: Cursor) -> Array:
    """Where a row's next observation is not that of the next row."""
    breaks = np.zeros(total := seen.shape[0] - 1, bool)
    for start in range(0, total, _ROWS_AT_A_TIME):
        stop = min(start + _ROWS_AT_A_TIME, total)
        same = np.isclose(following.array(start, stop), seen.array(start + 1, stop + 1), 1e-5, 1e-6)
        breaks[start:stop] = ~same.reshape(len(same), -1).all(axis=1)
    return breaks


def _flags(array: Cursor) -> Array:
    if array.shape[1:] not in ((), (1,)):
        raise BadDataError(f"an array of flags has shape {array.shape}. It needs one in each row.")
    return np.fromiter((row.any() for row in array.rows(0, array.shape[0])), bool)
