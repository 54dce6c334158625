"""Which code a run trains with: its hashes, a copy of the user's part, and its commits."""

import ast
import hashlib
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from drqv2.agents.registry import AGENTS
from drqv2.config.schema import Config, code_of, code_of_run
from drqv2.storage.atomic import atomic_write
from drqv2.system.secrets import without_secrets
from drqv2.system.sources import files_behind, is_local, syntax_of
from drqv2.system.user_code import modules_named

OURS = "drqv2.agents"  # In place of a module, for all of our code that the agent is made of.
_LEARNING = ("drqv2.agents.", "drqv2.nn.", "drqv2.batch")
_QUOTED = re.compile(r"""(["']).*?\1""")
_ONLY_SETTINGS = {"preset", "pixel_preset", "check_run", "doubt_about"}  # A run records those.


def users_files(names: Iterable[str]) -> dict[str, Path]:
    """By module: those that `names` refer to, and the user's own that these import."""
    files = files_behind(named := modules_named(names))
    return {module: x for module, x in files.items() if module in named or x.stat().st_size}


def open_to_changes(config: Config) -> list[str]:
    """The run's modules that this process has imported, and a script so may have changed."""
    files = users_files(code_of_run(config))
    return [name for name in files if name in sys.modules and name != "__main__"]


def source_hashes(config: Config, with_task: bool = True) -> dict[str, str]:
    files = users_files(code_of_run(config) if with_task else code_of(config.agent))
    hashes = {module: hashlib.sha256(x.read_bytes()).hexdigest() for module, x in files.items()}
    return hashes | {OURS: _our_hash(config)}


def keep_copy(config: Config, folder: Path) -> None:
    """An older copy that differs stays, with its hash in the name."""
    for module, file in users_files(code_of_run(config)).items():
        if not is_local(module, file):
            continue
        text = file.read_bytes().decode(errors="surrogateescape")
        text = _QUOTED.sub(lambda quoted: without_secrets(quoted[0]), text)
        shown, parts = text.encode(errors="surrogateescape"), module.split(".")
        copy = folder.joinpath(*parts, *["__init__"] * (file.stem == "__init__")).with_suffix(".py")
        if copy.exists() and (older := copy.read_bytes()) != shown:
            copy.replace(copy.with_suffix(f".{hashlib.sha256(older).hexdigest()[:8]}.py"))
        copy.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(copy) as target:
            target.write(shown)


def users_commits(config: Config) -> dict[str, str]:
    """By module, for those in a repository."""
    files, named = users_files(names := code_of_run(config)), modules_named(names)
    own = {name: x for name, x in files.items() if name in named and is_local(name, x)}
    return {name: commit for name, x in own.items() if (commit := commit_at(x.parent))}


def commit_at(folder: Path) -> str | None:
    """It ends in -dirty if a file has changed since."""
    command = ["git", "-C", str(folder), "describe", "--always", "--dirty", "--abbrev=40"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None


def _our_hash(config: Config) -> str:
    """Of the agents that the run or the user's code names, and of the parts that they use."""
    words = set(config.agent.name.split("+"))
    for file in users_files(code_of(config.agent)).values():
        words |= {word.strip("'") for word in _words(syntax_of(file))}
    modules = {k.__module__ for name, k in AGENTS.items() if {name, k.__name__} & words}
    modules |= {f"{OURS}.parts.{name}" for name in ("averaged", "normalized", "re3", "steps")}
    files = files_behind(
        modules, lambda name, x: name.startswith(_LEARNING) and x.stem != "__init__"
    )
    text = " ".join(word for name in sorted(files) for word in _words(syntax_of(files[name])))
    return hashlib.sha256(text.encode()).hexdigest()


def _words(node: object) -> Iterator[str]:
    """What a program does, in any version of Python, whatever its layout and its docstrings."""
    if isinstance(node, list):
        for each in node:
            yield from _words(each)
    elif not isinstance(node, ast.AST):
        yield from [repr(node)] * (node is not None)
    elif not (
        (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
        or (isinstance(node, ast.FunctionDef) and node.name in _ONLY_SETTINGS)
    ):
        yield f"({type(node).__name__}"
        yield from _words([value for _, value in ast.iter_fields(node)])
        yield ")"
