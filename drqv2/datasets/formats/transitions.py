"""D4RL and OGBench: all the episodes end to end, in a few long arrays."""

import functools
import itertools
import zipfile
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path

import numpy as np

from drqv2.datasets.account import Account
from drqv2.datasets.conversion import Reading
from drqv2.datasets.faults import BadDataError, check_lengths
from drqv2.datasets.formats.columns import Column
from drqv2.datasets.formats.cursor import Cursor, in_hdf5, in_npz
from drqv2.datasets.formats.recording import Array, Recording
from drqv2.datasets.hdf5 import arrays_in, open_hdf5
from drqv2.datasets.npz import names_in
from drqv2.errors import UserError

_NEEDED = ("observations", "actions", "terminals")
_SEEN, _NEXT = "observations", "next_observations"
_ROLES = {"actions": "the action", "rewards": "the reward"}
_ROLES |= dict.fromkeys(("terminals", "timeouts", "masks", "valids"), "the episodes' ends")
_ROWS_AT_A_TIME = 256
Cursors = Mapping[str, Cursor]


def is_transitions(names: Collection[str]) -> bool:
    names = {name.partition("/")[0] for name in names}
    if {"observations", "actions"} <= names and not {"terminals", "action"} & names:
        raise BadDataError("it is like D4RL's, but lacks `terminals`. Give its flags that name.")
    return set(_NEEDED) <= names


def read_npz_transitions(path: Path, how: Reading, account: Account) -> Iterator[Recording]:
    with zipfile.ZipFile(path) as archive:
        yield from _read(names_in(archive), functools.partial(in_npz, archive), how, account)


def read_hdf5_transitions(path: Path, how: Reading, account: Account) -> Iterator[Recording]:
    with open_hdf5(path) as file:
        yield from _read(dict(arrays_in(file)), lambda name: in_hdf5(file[name]), how, account)


def _read(
    names: Collection[str], cursor: Callable[[str], Cursor], how: Reading, account: Account
) -> Iterator[Recording]:
    """An observation is one array, or a group of them."""
    groups = {name: name.partition("/")[::2] for name in names}
    seen, follows = (
        {key: cursor(name) for name, (top, key) in groups.items() if top == group}
        for group in (_SEEN, _NEXT)
    )
    arrays = {name: cursor(name) for name in _ROLES if name in names}
    others = {f"{top}/*" if key else top for top, key in groups.values() if top != _SEEN}
    last_ones = dict.fromkeys((_NEXT, f"{_NEXT}/*"), "each episode's last observation")
    account.sort(sorted(others), _ROLES | last_ones)
    if follows and follows.keys() != seen.keys():
        raise BadDataError(f"its {_NEXT} have other parts than its {_SEEN}.")
    parts = {f"{_SEEN}/{k}": x for k, x in seen.items()} | {
        f"{_NEXT}/{k}": x for k, x in follows.items()
    }
    check_lengths({name.rstrip("/"): array.shape for name, array in (parts | arrays).items()})
    total = arrays["actions"].shape[0]
    terminals = _flags(arrays["terminals"])
    # OGBench's terminals are time limits.
    flags = {"masks", "valids"} & arrays.keys()
    is_ogbench = "timeouts" not in arrays and ("rewards" not in arrays or bool(flags))
    if is_ogbench and (how.done or how.time_limit):
        raise UserError("--done and --time_limit do not go with OGBench's format. Leave them out.")
    if is_ogbench and "valids" in arrays:  # Its compact layout sets `terminals` a row early too.
        ends = ~_flags(arrays["valids"])
    else:
        ends = terminals if is_ogbench else _d4rls_ends(arrays, seen, follows, terminals, how)
    for start, stop in itertools.pairwise([0, *(np.flatnonzero(ends[:-1]) + 1).tolist(), total]):
        last = stop - (is_ogbench and not follows)  # That row's action has no result.
        discount = np.ones(last - start)
        if "masks" in arrays:
            discount = arrays["masks"].array(start, last).ravel()
        elif not is_ogbench and how.done != "ignore":
            discount = discount * ~terminals[start:last]
        yield Recording(
            {key: _column(x, follows.get(key), start, stop) for key, x in seen.items()},
            arrays["actions"].array(start, last),
            arrays["rewards"].array(start, last) if "rewards" in arrays else None,
            discount,
            share=(stop - start) / total,
            lacks_last=not (follows or is_ogbench),
        )


def _column(seen: Cursor, follows: Cursor | None, start: int, stop: int) -> Column:
    def rows() -> Iterator[Array]:
        yield from seen.rows(start, stop)
        yield from follows.rows(stop - 1, stop) if follows else ()

    return Column(seen.shape[1:], seen.dtype, rows)


def _d4rls_ends(
    arrays: Cursors, seen: Cursors, follows: Cursors, terminals: Array, how: Reading
) -> Array:
    goes_on = bool((terminals[1:] & terminals[:-1]).any())
    if how.done is None and goes_on:
        raise UserError(
            "`terminals` is set on rows that follow each other, as in AntMaze, where the episode "
            "goes on. Give --done=mask for that, or else --done=terminate or --done=ignore."
        )
    ends = terminals & (how.done != "mask" and not (how.done == "ignore" and goes_on))
    if "timeouts" in arrays:
        ends |= _flags(arrays["timeouts"])
    for key, following in follows.items():
        ends[:-1] |= _breaks(seen[key], following)
    if not (follows or "timeouts" in arrays or how.time_limit):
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
