"""Finds what `module:name` stands for, in the working folder or among the installed packages."""

import contextlib
import importlib
import importlib.util
import inspect
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from types import ModuleType
from typing import Any

from drqv2.errors import TaskError, UserError, unknown_name
from drqv2.system.module_values import adopt_values, replaced_by_the_script

_REFERENCE = re.compile(r"\w+(\.\w+)*:\w+")
_imported_by_us: set[str] = set()


def find(reference: str) -> Any:
    if not _REFERENCE.fullmatch(reference) or ".py:" in reference:
        raise UserError(
            f"{reference!r:.80} is not module:name. For `make` in robots/arm.py, "
            "write robots.arm:make."
        )
    module_name, name = reference.split(":")
    module = import_module(module_name)
    if not hasattr(module, name):
        known = [each for each in vars(module) if not each.startswith("_")]
        place = getattr(module, "__file__", None) or "a folder with no code of its own"
        raise unknown_name(f"name in {module_name}:", name, known, f"That module is {place}.")
    return getattr(module, name)


def import_module(name: str) -> ModuleType:
    if (package := name.partition(".")[0]) in sys.stdlib_module_names - {"__main__"}:
        raise UserError(f"{package} is one of Python's own modules. Give yours another name.")
    _search_the_working_folder()
    before = set(sys.modules)
    try:
        with keeping_the_traceback():
            module = importlib.import_module(name)
        _imported_by_us.update(sys.modules.keys() - before)
        adopt_values()
        return module
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):  # One that the user's module imports.
            raise
        raise UserError(
            f"Cannot import {name}: there is no {name.replace('.', '/')}.py in {os.getcwd()}, "
            f"and it is not installed for {sys.executable}.\nRun from the folder that has it, or "
            "add that to PYTHONPATH. For a simulator, --env.python can name another interpreter."
        ) from error


@contextlib.contextmanager
def keeping_the_traceback() -> Iterator[None]:
    """Around the user's code. An OSError would be put in a line, and blamed on the run's disk."""
    try:
        yield
    except SystemExit as error:  # Or the run would end with its status, which may be 0.
        raise TaskError(f"Your code called sys.exit({error.code!r:.100}).") from error
    except OSError as error:
        raise RuntimeError(f"Your code raised the {type(error).__name__} above.") from error


def imported_by_the_caller(module: str) -> bool:
    return module in sys.modules and module not in _imported_by_us


def only_here(names: Iterable[str]) -> str:
    """Why another process cannot have the same code, or ""."""
    if "__main__" in (modules := modules_named(names)):
        return "another process cannot import __main__"
    replaced = replaced_by_the_script(name for name in modules if name in sys.modules)
    return f"another process would lack this script's {replaced}" * bool(replaced)


def modules_named(names: Iterable[str]) -> list[str]:
    return [name.partition(":")[0] for name in names if ":" in name]


def _search_the_working_folder() -> None:
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    importlib.invalidate_caches()


def find_function(name: str, setting: str, arguments: Sequence[str]) -> Any:
    function = find(name)
    try:
        inspect.signature(function).bind(*arguments)
    except (TypeError, ValueError):
        raise UserError(
            f"{setting} names {name}, which is not a function of ({', '.join(arguments)}). "
            "Name one."
        ) from None
    return function
