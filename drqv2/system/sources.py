"""Finds the files of a user's code, and imports none of it."""

import ast
import contextlib
import importlib.machinery
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

_MOST_FILES = 500


def file_of(module: str) -> Path | None:
    """That which importing it would run."""
    if module in sys.modules:
        file = getattr(sys.modules[module], "__file__", None)
    else:
        file = getattr(_spec_of(module), "origin", None)
    return Path(os.path.abspath(file)) if file and os.path.isfile(file) else None


def top_of(module: str, file: Path) -> Path:
    """The file or the package that lies on Python's path."""
    return [file, *file.parents][module.count(".") + (file.stem == "__init__")]


def is_local(module: str, file: Path) -> bool:
    """Whether it is the user's own: not ours, not Python's, and not an installed package's."""
    installed = {"site-packages", "dist-packages"} & set(file.parts)
    standard = file.is_relative_to(sysconfig.get_path("stdlib"))
    return file.suffix == ".py" and not (installed or standard or _top(module) == "drqv2")


def files_behind(
    modules: Iterable[str], follows: Callable[[str, Path], bool] = is_local
) -> dict[str, Path]:
    """Theirs, and in turn those of the modules that they import, as far as it `follows` those."""
    files = {module: file for module in modules if (file := file_of(module))}
    waiting, seen = list(files), set(files)
    while waiting and len(files) < _MOST_FILES:
        if not follows(module := waiting.pop(0), files[module]):
            continue
        for name in sorted(set(_imports_in(module, files[module])) - seen):
            seen.add(name)
            if (file := file_of(name)) and follows(name, file):
                files[name] = file
                waiting.append(name)
    return files


def syntax_of(file: Path) -> ast.Module:
    """Empty if it has a mistake, which importing it will show."""
    with contextlib.suppress(SyntaxError, ValueError, RecursionError):
        return ast.parse(file.read_bytes())
    return ast.Module([], [])


def _imports_in(module: str, file: Path) -> Iterator[str]:
    """Also names that turn out to be no modules."""
    package = module if file.stem == "__init__" else module.rpartition(".")[0]
    yield package
    for node in ast.walk(syntax_of(file)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with contextlib.suppress(ImportError):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


def _spec_of(module: str) -> importlib.machinery.ModuleSpec | None:
    """Unlike `importlib.util.find_spec`, it does not import the packages above."""
    parent, finder = module.rpartition(".")[0], importlib.machinery.PathFinder
    with contextlib.suppress(ImportError, ValueError, KeyError):
        if not parent:
            finder.invalidate_caches()
            here = os.getcwd() not in sys.path and finder.find_spec(module, [os.getcwd()])
            usual = importlib.util.find_spec(module)
            return here if here and (here.origin or not usual) else usual
        places = getattr(sys.modules.get(parent), "__path__", None)
        places = places or getattr(_spec_of(parent), "submodule_search_locations", None)
        # By its last name alone, since a folder with no __init__.py would ask for its parent.
        return finder.find_spec(module.rpartition(".")[2], list(places)) if places else None
    return None


def _top(module: str) -> str:
    return module.partition(".")[0]
