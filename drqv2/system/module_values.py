"""Gives a run's other processes what a script has set in the user's modules, as a fork would.

Those processes import the modules anew. This also runs under --env.python.
"""

import argparse
import ast
import contextlib
import dataclasses
import hashlib
import math
import os
import sys
from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from drqv2.errors import UserError
from drqv2.system.processes import for_children

_adopted: set[str] = set()
_VARIABLE = "DRQV2_MODULE_VALUES"
_MOST_NUMBERS = 1000  # In one value. A variable can hold only 128 kB.
_MOST_CHARACTERS = 100_000
_PLAIN = (type(None), bool, int, float, str)
_HASH = "hash"  # In place of an array's type, for a value that is too large to send.


def offer_values(modules: Iterable[str]) -> None:
    """Their plain values and arrays, and those of their classes and settings, as they are now."""
    offered = [
        (module, owner, name, *written)
        for module in modules
        for owner, name, value in _members(module)
        if (written := _written(value))
    ]
    offered.sort(key=lambda each: len(repr(each)))
    while len(repr(offered)) > _MOST_CHARACTERS:
        offered.pop()
    for_children[_VARIABLE] = repr(offered)


def adopt_values() -> None:
    """In the modules that have been imported since the last call."""
    offered = ast.literal_eval(os.environ.get(_VARIABLE, "[]"))
    _adopted.update(wanted := {each[0] for each in offered} & sys.modules.keys() - _adopted)
    for module, owner, name, text, dtype in (each for each in offered if each[0] in wanted):
        target = getattr(sys.modules[module], owner, None) if owner else sys.modules[module]
        if target is None or _written(now := getattr(target, name, None)) == (text, dtype):
            continue
        if dtype == _HASH:
            raise UserError(
                f"{'.'.join(filter(None, (module, owner, name)))} is not what it is in the run's "
                "own process, and is too large to send. Have the module or the task compute it."
            )
        value = np.array(_read(text), dtype)[()] if dtype else _read(text)
        if isinstance(now, dict) and isinstance(value, dict):  # Others may refer to it.
            now.clear()
            now.update(value)
        elif isinstance(target, type):
            setattr(target, name, value)
        else:
            vars(target)[name] = value  # Even in a frozen dataclass.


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
    owners = {name: vars(x) for name, x in members.items() if _holds_values(x, module)}
    for owner, names in {"": members, **owners}.items():
        yield from ((owner, n, x) for n, x in list(names.items()) if not n.startswith("_"))


def _holds_values(thing: Any, module: str) -> bool:
    """Other objects, such as a connection, have values that are only for their own process."""
    if isinstance(thing, type):
        return thing.__module__ == module
    is_record = dataclasses.is_dataclass(type(thing)) and hasattr(thing, "__dict__")
    return is_record or isinstance(thing, SimpleNamespace | argparse.Namespace)


def _written(value: Any) -> tuple[str, str] | None:
    """With an array's type."""
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind not in "biuf":
            return None
        if value.size > _MOST_NUMBERS:
            return hashlib.sha256(value.tobytes()).hexdigest(), _HASH
        return repr(value.tolist()), value.dtype.name
    if type(value) in (str, tuple, list, dict) and len(value) > _MOST_NUMBERS:
        items = value.values() if isinstance(value, dict) else value
        is_plain = all(type(each) in _PLAIN for each in items)
        return (hashlib.sha256(ascii(value).encode()).hexdigest(), _HASH) if is_plain else None
    if type(value) in (*_PLAIN, tuple, list, dict):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError):
            if repr(_read(text := repr(value))) == text:
                return text, ""
    return None


class _Numbers(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        number = {"inf": math.inf, "nan": math.nan}.get(node.id)
        return node if number is None else ast.Constant(number)


def _read(text: str) -> Any:
    return ast.literal_eval(_Numbers().visit(ast.parse(text, mode="eval")))
