"""Matches an observation's parts by name, wherever files, datasets, policies and tasks meet."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from drqv2.errors import UserError
from drqv2.specs import PRIVILEGED, ArraySpec, Spec


class MisfitError(Exception):
    """Its message completes a sentence about an observation."""


class Layout(NamedTuple):
    arrays: Mapping[str, ArraySpec]
    parts: Mapping[str, int]  # Those that `state` joins, in order. A size is 0 if it is unknown.
    for_critic: Sequence[str] = ()  # Those that the privileged vector joins, if they are known.

    @classmethod
    def of(cls, spec: Spec) -> "Layout":
        keys = spec.sources.get("state", ())
        parts = {key: spec.part_sizes.get(key, 0) for key in keys}
        return cls(spec.observation, parts, spec.sources.get(PRIVILEGED, ()))

    @classmethod
    def ordered(cls, spec: Spec, order: str) -> "Layout":
        """As `env.state_order` asks."""
        keys = [plain_name(key.strip()) for key in order.split(",") if order]
        if len(keys) == 1:
            raise UserError("env.state_order must name all the state's parts, as in goal,position.")
        return cls(spec.observation, dict.fromkeys(keys, 0))

    def __str__(self) -> str:
        parts = (f"{key} {size}" if size else key for key, size in self.parts.items())
        joined = {"state": f" ({', '.join(parts)})"} if len(self.parts) > 1 else {}
        joined |= {PRIVILEGED: f" ({', '.join(self.for_critic)})"} if self.for_critic else {}
        return " and ".join(
            f"{name} {'x'.join(map(str, array.shape))}{joined.get(name, '')}"
            for name, array in sorted(self.arrays.items())
        )


class Reordering(NamedTuple):
    parts: list[str]  # As they were given, in the order in which they are wanted.
    numbers: NDArray[np.intp]  # Takes a state that is given to one that is wanted.


def plain_name(key: str) -> str:
    """One that may serve for layers and in files."""
    return re.sub(r"^(?=\d)|\W", "_", key, flags=re.ASCII)


def stem(key: str) -> str:
    """robomimic's files say `object` where robosuite says `object-state`."""
    return key.removesuffix("_state")


def match(given: Layout, wanted: Layout) -> Reordering | None:
    """None if `given` will do as it is. A state of one part says nothing about the other's."""
    misfit = MisfitError(f"has {given!s:.300}, where {wanted!s:.300} is needed")
    if dict(given.arrays) != dict(wanted.arrays):
        raise misfit
    names = [tuple(side.for_critic) for side in (given, wanted)]
    if PRIVILEGED in given.arrays and all(names) and names[0] != names[1]:
        raise misfit
    if min(len(given.parts), len(wanted.parts)) < 2:
        return None
    stems = {stem(key): key for key in given.parts}
    order = [key if key in given.parts else stems.get(stem(key), "") for key in wanted.parts]
    if sorted(order) != sorted(given.parts):
        raise misfit
    needed = dict(zip(order, wanted.parts.values(), strict=True))
    sizes = {key: size or needed[key] for key, size in given.parts.items()}
    if any(needed[key] not in (0, size) for key, size in sizes.items()):
        raise misfit
    if order == list(given.parts):
        return None
    if sum(sizes.values()) != (total := given.arrays["state"].shape[0]):
        raise misfit
    pieces = np.split(np.arange(total), np.cumsum(list(sizes.values()))[:-1])
    numbers = dict(zip(sizes, pieces, strict=True))
    return Reordering(order, np.concatenate([numbers[key] for key in order]))


def order_for(policy: Spec) -> dict[str, str]:
    """The setting with which a task gives its state as that policy takes it."""
    parts = Layout.of(policy).parts
    return {"env.state_order": ",".join(parts)} if len(parts) > 1 else {}


def check_fits(policy: Spec, task: Spec, name: str, own_units: bool = False) -> None:
    """A policy from a dataset alone acts in its `own_units`, unless its bounds are -1 and 1."""
    try:
        change = match(Layout.of(task.for_the_actor()), Layout.of(policy.for_the_actor()))
    except MisfitError as error:
        raise UserError(
            f"The policy does not fit {name}, which {error}.\n"
            "Choose a task of the same names and sizes."
        ) from None
    if change:
        raise UserError(
            f"{name} has the parts of its state in another order than the policy learned.\n"
            f"Restore that order, or give a new run --env.state_order={','.join(change.parts)}."
        )
    if policy.action_size != task.action_size:
        raise UserError(
            f"The policy does not fit {name}, whose actions have {task.action_size} numbers and "
            f"not {policy.action_size}. Choose a task of the same sizes."
        )
    ours, theirs = policy.action_bounds, task.action_bounds
    if not (ours and theirs) or np.allclose(ours, theirs):
        return
    if not own_units:
        raise UserError(
            f"The policy learned actions within {shown_bounds(ours)}, and {name} has "
            f"{shown_bounds(theirs)}, to which they would be stretched.\n"
            "Give the task the old bounds, or play the policy with drqv2.load_policy."
        )
    if not np.allclose(ours, [-1, 1]):
        raise UserError(
            f"The policy acts within its dataset's bounds, {shown_bounds(ours)}, and {name} has "
            "others.\n"
            "Import the data with the task's --action_bounds, or play it with drqv2.load_policy."
        )


def shown_bounds(bounds: Sequence[Sequence[float]]) -> str:
    return textwrap.shorten(", ".join(f"[{low:g}, {high:g}]" for low, high in bounds), 80)
