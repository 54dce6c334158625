"""DreamerV3's chunks: rows of many episodes, each with the action that was taken from it."""

import itertools
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from drqv2.datasets.account import Account
from drqv2.datasets.conversion import ROLES, Reading, scalars, to_episode
from drqv2.datasets.episode import Piece
from drqv2.datasets.faults import BadDataError, check_lengths, check_present, reading
from drqv2.datasets.npz import array_in, names_in, shape_in

_NAMES = ("image", "action", "reward", "is_first", "is_terminal")


class _Name(NamedTuple):
    """TIME-UUID-NEXT-LENGTH.npz"""

    uuid: str
    next: str
    length: int


def _name_of(path: Path) -> _Name | None:
    found = re.fullmatch(r"\d{8}T\d{6}F\d+-(\w+)-(\w+)-(\d+)", path.stem)
    return _Name(found[1], found[2], int(found[3])) if found else None


def is_chunk(path: Path, names: list[str]) -> bool:
    return "stepid" in names or _name_of(path) is not None


def in_chains(files: list[Path]) -> list[Path]:
    """Puts each chunk after the one that it continues. Of one that was saved twice, the longer."""
    named = {path: name for path in files if (name := _name_of(path))}
    chunks = {named[path].uuid: path for path in sorted(named, key=lambda p: named[p].length)}
    ordered = []
    for path in files:  # They are in the order of their times, so a chain's head comes first.
        if path not in named:
            ordered.append(path)
            continue
        uuid = named[path].uuid
        while chunk := chunks.pop(uuid, None):
            ordered.append(chunk)
            uuid = named[chunk].next
    return ordered


def read_chunk(path: Path, how: Reading, before: Path | None, account: Account) -> Iterator[Piece]:
    """`before` is the file that was imported just before it, if any."""
    theirs, ours = before and _name_of(before), _name_of(path)
    with reading(), zipfile.ZipFile(path) as archive:
        check_present(_NAMES, names_in(archive))
        check_lengths({name: shape_in(archive, name) for name in _NAMES})
        # Older versions save a chunk's unused rows too.
        arrays = {name: array_in(archive, name)[: ours and ours.length] for name in _NAMES}
        account.sort(
            names_in(archive), {name: ROLES.get(name, "the observation") for name in _NAMES}
        )
    if ours and len(arrays["action"]) < ours.length:
        raise BadDataError(f"it has fewer rows than the {ours.length} in its name. Copy it again.")
    if (actions := arrays["action"]).dtype.kind != "f":
        raise BadDataError("its actions are discrete. These agents need continuous ones.")
    firsts, lead = scalars("is_first", arrays.pop("is_first")) != 0, np.zeros_like(actions[:1])
    chained = bool(theirs and ours and theirs.next == ours.uuid and not firsts[0])
    if before and theirs and chained:
        with reading(), zipfile.ZipFile(before) as archive:
            lead = array_in(archive, "action")[: theirs.length][-1:]
    # Its environments clip each action, and it stores them as they were before that.
    arrays["action"] = np.clip(how.rescaled(np.concatenate([lead, actions[:-1]])), -1, 1)
    images = arrays.pop("image")
    account.drop(not (chained or firsts[0]), "each begins a chunk whose predecessor is missing")
    for start, stop in itertools.pairwise(
        sorted({0, *np.flatnonzero(firsts).tolist(), len(firsts)})
    ):
        columns = {name: array[start:stop] for name, array in arrays.items()}
        continues = chained and start == 0
        if not continues:
            columns["action"][0] = 0
        yield Piece(
            to_episode({"pixels": images[start:stop]}, columns, start),
            continues=continues,
            ends=stop < len(firsts),
            share=(stop - start) / len(firsts),
        )
