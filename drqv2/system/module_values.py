"""Gives a run's other processes what a script has set in the user's modules, as a fork would.

Those processes import the modules anew. This also runs under --env.python.
"""

import ast
import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from drqv2.system.processes import for_children

_adopted: set[str] = set()
_VARIABLE = "DRQV2_MODULE_VALUES"
_MOST_NUMBERS = 1000  # In one value. A variable can hold only 128 kB.
_MOST_CHARACTERS = 100_000


def offer_values(modules: Iterable[str]) -> None:
    """Their plain values and arrays, and those of their classes, as they are now."""
    offered = [
        (module, owner, name, *literal)
        for module in modules
        for owner, name, value in _members(module)
        if (literal := _as_literal(value))
    ]
    offered.sort(key=lambda each: len(repr(each)))
    while len(repr(offered)) > _MOST_CHARACTERS:
        offered.pop()
    for_children[_VARIABLE] = repr(offered)


def adopt_values() -> None:
    """In the modules that have been imported since the last call."""
    offered = ast.literal_eval(os.environ.get(_VARIABLE, "[]"))
    _adopted.update(wanted := {each[0] for each in offered} & sys.modules.keys() - _adopted)
    for module, owner, name, value, dtype in (each for each in offered if each[0] in wanted):
        target = getattr(sys.modules[module], owner, None) if owner else sys.modules[module]
        now = getattr(target, name, None)
        if target is not None and _as_literal(now) != (value, dtype):
            if isinstance(now, dict) and isinstance(value, dict):  # Others may refer to it.
                now.clear()
                now.update(value)
            else:
                setattr(target, name, np.array(value, dtype)[()] if dtype else value)


def replaced_by_the_script(modules: Iterable[str]) -> str:
    """A function or a class of theirs that the script defines, which no other process can have."""
    found = (
        ".".join(filter(None, (module, owner, name)))
        for module in modules
        for owner, name, value in _members(module)
        if callable(value) and getattr(value, "__module__", "") == "__main__"
    )
    return next(found, "")


def _members(module: str) -> Iterator[tuple[str, str, Any]]:
    members = dict(vars(sys.modules[module]))
    own = {n: x for n, x in members.items() if isinstance(x, type) and x.__module__ == module}
    for owner, names in {"": members, **{n: vars(kind) for n, kind in own.items()}}.items():
        yield from ((owner, n, x) for n, x in list(names.items()) if not n.startswith("_"))


def _as_literal(value: Any) -> tuple[Any, str] | None:
    """With an array's type."""
    dtype = ""
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind not in "biuf" or value.size > _MOST_NUMBERS:
            return None
        value, dtype = value.tolist(), value.dtype.name
    is_long = type(value) in (str, tuple, list, dict) and len(value) > _MOST_NUMBERS
    if not is_long and type(value) in (type(None), bool, int, float, str, tuple, list, dict):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError):
            if ast.literal_eval(repr(value)) == value:
                return value, dtype
    return None
