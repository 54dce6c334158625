"""One episode in an .npz file, as DrQ-v2, Dreamer, ExORL and URLB write them."""

import math
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from drqv2.datasets.account import Account
from drqv2.datasets.conversion import (
    ROLES,
    Reading,
    scalars,
    to_episode,
    usual_name,
    without_grey_stack,
)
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

_OFFICIAL_NAME = re.compile(r"\d{8}T\d{6}_\d+_(\d+)")  # DrQ-v2's: TIME_NUMBER_STEPS
_FLAGS = ("is_terminal", "is_first")
_COLUMNS = ("action", "reward", "discount", *_FLAGS)


def read_npz(path: Path, how: Reading, account: Account) -> Piece:
    """Arrays that no format names are never read."""
    with reading(), zipfile.ZipFile(path) as archive:
        names = names_in(archive)
        seen = _observation_key(archive, names)
        ending = "is_terminal" if "is_terminal" in names else "discount"
        check_present((seen, "action", "reward", ending), names)
        wanted = (seen, *_COLUMNS, *terminations_in(names))
        shapes = {name: shape_in(archive, name) for name in wanted if name in names}
        if "physics" in names and len(shapes[seen]) <= 2:
            shapes["physics"] = shape_in(archive, "physics")
        # One of V-D4RL's files lacks the last row of all but its flags.
        rows = shapes[seen][0] if shapes[seen] else 0
        longer = list(_FLAGS) if {shapes.get(name) for name in _FLAGS} == {(rows + 1,)} else []
        check_lengths({name: shape for name, shape in shapes.items() if name not in longer})
        arrays = {name: array_in(archive, name) for name in shapes}
        stated = "channels" in names and shape_in(archive, "channels") == (rows,)
        channels = int(array_in(archive, "channels")[0]) if stated else None
    roles = {name: ROLES.get(name, ROLES["discount"]) for name in arrays} | {
        seen: "the observation"
    }
    account.sort(names, roles | ({"channels": "the observation"} if stated else {}))
    if named := _OFFICIAL_NAME.fullmatch(path.stem):
        missing = max(int(named[1]) - (rows - 1), 0)
        account.drop(missing, "the files' names count them, but the files do not hold them")
    if longer and arrays["is_terminal"][-1]:
        raise BadDataError("it terminates in a row that its other arrays lack. Copy it again.")
    arrays |= {name: arrays[name][:-1] for name in longer}
    observation, physics = arrays.pop(seen), arrays.pop("physics", None)
    if seen == "observation":
        observation = without_grey_stack(observation, channels)
    if "is_first" in arrays and scalars("is_first", arrays["is_first"])[1:].any():
        raise BadDataError("is_first marks several episodes. Save each in a file of its own.")
    episode = to_episode({usual_name(observation): observation}, how.apply(arrays))
    return Piece(episode, physics=physics)


def names_in(archive: zipfile.ZipFile) -> list[str]:
    return [name.removesuffix(".npy") for name in archive.namelist()]


def _observation_key(archive: zipfile.ZipFile, names: list[str]) -> str:
    """Dreamer's `image`, unless `observation` holds images too."""
    if "image" not in names or (
        "observation" in names and len(shape_in(archive, "observation")) > 2
    ):
        return "observation"
    return "image"


def shape_in(archive: zipfile.ZipFile, name: str, limit: int = LARGEST_ARRAY) -> tuple[int, ...]:
    """From the header alone, which must declare numbers, within the limit, that the file holds."""
    member = archive.getinfo(f"{name}.npy")
    with archive.open(member) as stream:
        if (version := npy.read_magic(stream)) != (1, 0):  # The later ones are for record types.
            raise BadDataError(f"{name} has .npy version {version}. Save it with numpy.savez.")
        shape, _, dtype = npy.read_array_header_1_0(stream)
        check_declared(name, shape, dtype, limit)
        if math.prod(shape) * dtype.itemsize != member.file_size - stream.tell():
            raise ValueError(f"the shape of {name} disagrees with its size")
    return tuple(shape)


def array_in(archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
    with archive.open(f"{name}.npy") as stream:
        return np.asarray(npy.read_array(stream, allow_pickle=False))
