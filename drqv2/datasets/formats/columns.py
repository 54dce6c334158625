"""Which arrays of a source's observation are stored, under which names, and why not the others."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from drqv2.datasets.account import Account
from drqv2.datasets.conversion import Reading
from drqv2.envs.custom.values import logged_name
from drqv2.errors import UserError, unknown_name
from drqv2.matching import plain_name
from drqv2.observations import is_image
from drqv2.specs import is_privileged

_LONGEST_VECTOR, _SMALLEST_SIDE = 4096, 15
DEPTH = "it is a depth map"


class Column(NamedTuple):
    """One array of an observation. Its rows are read only when they are asked for."""

    shape: tuple[int, ...]  # Of a row.
    dtype: Any
    rows: Callable[[], Iterable[NDArray[Any]]]
    unwanted: str = ""  # Why its format leaves it out, unless --keys asks for it.
    unreadable: str = ""  # Why its format cannot give it at all.

    @classmethod
    def of(cls, array: NDArray[Any]) -> "Column":
        return cls(array.shape[1:], array.dtype, lambda: array)

    @classmethod
    def never(cls, why: str) -> "Column":
        return cls((), np.float32, tuple, unreadable=why)


def choose_arrays(
    columns: Mapping[str, Column], how: Reading, account: Account
) -> dict[str, dict[str, str]]:
    """For each of the store's arrays, its keys in the source, and what a policy will call them."""
    asked = dict(item.partition("=")[::2] for item in how.keys)
    for key in asked:
        if key not in columns:
            raise unknown_name("array in --keys:", key, columns)
        if why := _why_unreadable(columns[key]):
            raise UserError(f"{key} cannot be imported: {why}. Leave it out of --keys.")
    reasons = {
        key: "it is not in --keys" * (key not in asked) if asked else _why_unwanted(key, column)
        for key, column in columns.items()
    }
    names = {key: plain_name(asked.get(key) or key) for key in asked or columns if not reasons[key]}
    images = [key for key in names if is_image(*columns[key][:2])]
    as_state = how.observation == "state" or not images
    if (as_state and len(images) == len(names)) or (how.observation == "pixels" and not images):
        held = ", ".join(f"{k or 'observations'} {c.dtype}{c.shape}" for k, c in columns.items())
        raise UserError(
            f"There is no {'vector' if as_state and images else 'uint8 image'} to import among "
            f"{held:.200}. Change --observation or --keys."
        )
    if as_state and how.image_size:
        raise UserError("--image_size has no effect, since no image is imported. Leave it out.")
    if len({name or "pixels" for name in names.values()}) < len(names):
        raise UserError("Two arrays would get one name. Give each its own, with --keys=KEY=NAME.")
    reasons |= dict.fromkeys(images * as_state, "--observation=state takes no images")
    for key, why in reasons.items():
        role = "the state" if as_state else "an image" if key in images else "a vector"
        (account.left_out if why else account.used)[key or "observations"] = why or role
    if as_state:
        return {"state": {key: name for key, name in names.items() if key not in images}}
    return {name or "pixels": {key: plain_name(key)} for key, name in names.items()}


def _why_unreadable(column: Column) -> str:
    shape, dtype = column.shape, np.dtype(column.dtype)
    if column.unreadable or dtype.kind not in "biuf":
        return column.unreadable or "it is not numbers"
    if min(shape, default=1) < 1:
        return "it is empty, or has no fixed shape"
    if is_image(shape, dtype) or (len(shape) < 3 and math.prod(shape) <= _LONGEST_VECTOR):
        return ""
    if len(shape) == 3:
        return f"it is {dtype}{shape}, and an image must be uint8. Save it so, from 0 to 255"
    return f"it is {dtype}{shape}, and a vector may have at most {_LONGEST_VECTOR:,} numbers"


def _why_unwanted(key: str, column: Column) -> str:
    if "depth" in key.lower() and len(column.shape) > 1:
        return DEPTH
    if is_privileged(plain_name(key)):
        return "no actor may see a privileged key"
    if why := _why_unreadable(column) or column.unwanted:
        return why
    is_picture = len(column.shape) == 2 and min(column.shape) >= _SMALLEST_SIDE
    if is_picture and not is_image(*column[:2]):
        return "it looks like a depth map, or a picture of floats. --keys can make it a vector"
    return "a task's value of that name is for the logs" * (
        logged_name(plain_name(key)) is not None
    )
