"""Gathers a user's code for actors on other machines, which cannot see the learner's folder."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from drqv2.config.schema import Config, code_of
from drqv2.errors import UserError
from drqv2.system.sources import file_of, top_of
from drqv2.system.user_code import modules_named

_MOST_BYTES, _MOST_FILES = 100 * 10**6, 10_000
# What gives away a run, a dataset, and Python's own folders.
_NOT_CODE = ({"config.json", "train.csv"}, {"store.json"}, {"pyvenv.cfg"}, {"conda-meta"})


def copy_user_code(config: Config, target: Path) -> bool:
    """Returns whether there is any.

    A module takes its folder along, for what it imports and opens. So does a package in the
    working folder, but one from elsewhere goes alone. Whatever is installed stays behind.
    """
    files: dict[Path, Path] = {}
    total = 0
    for root, top in _sources(config):
        for path in _files_in(top):
            if files.setdefault(path.relative_to(root), path) is path:
                total += path.stat().st_size
            if total > _MOST_BYTES or len(files) > _MOST_FILES:
                raise UserError(
                    f"{top} is too large to send to the actors: it passes {_MOST_BYTES // 10**6} "
                    f"MB or {_MOST_FILES:,} files at {path.relative_to(root)}.\n"
                    "Run from a folder that has only your code, or install that on every node."
                )
    for name, path in files.items():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, target / name)
    return bool(files)


def _sources(config: Config) -> Iterator[tuple[Path, Path]]:
    """A folder on Python's path, and what to take from it."""
    for module in modules_named([config.task, *code_of(config.agent)]):
        if not (file := file_of(module)):
            continue
        root = (top := top_of(module, file)).parent
        if root.name not in ("site-packages", "dist-packages"):
            yield root, top if top.is_dir() and root != Path.cwd() else root


def _files_in(top: Path) -> Iterator[Path]:
    for folder, inner, names in os.walk(top, followlinks=True):
        if Path(folder) != top and any(marks <= {*inner, *names} for marks in _NOT_CODE):
            inner.clear()
            continue
        inner[:] = [n for n in inner if not n.startswith(".") and n != "__pycache__"]
        paths = (Path(folder, name) for name in names if not name.startswith("."))
        yield from (path for path in paths if path.is_file())
