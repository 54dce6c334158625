"""Keeps a run that someone sent from running the code, or calling the servers, that it names."""

import ast
import hashlib
import json
import shlex
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from drqv2.config.eval_tasks import changes_by_test
from drqv2.config.files import ConfigFile
from drqv2.config.settings import ARGUMENTS, flatten
from drqv2.envs.custom.registered import looks_like_id
from drqv2.errors import UserError
from drqv2.system.private import private_folder, remember
from drqv2.system.secrets import hidden
from drqv2.system.sources import file_of, is_local, syntax_of
from drqv2.system.user_code import imported_by_the_caller

TO_ACT = ("agent.",)  # The settings that each use of a run takes up, by how they begin.
TO_PLAY = (*TO_ACT, "task", "env.python")
TO_TRAIN = (*TO_PLAY, "eval_tasks", "replay.address", "distributed.address")
_trusted: set[str] = set()  # In this process, for a user whose private folder cannot be written.


class Named(NamedTuple):
    setting: str
    text: str
    file: Path | None = None
    arguments: Mapping[str, Any] = {}

    @property
    def key(self) -> str:
        facts = self.text, str(self.file and self.file.resolve()), hidden(self.arguments)
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()

    def __str__(self) -> str:
        given = f" with {json.dumps(hidden(self.arguments)):.300}" * bool(self.arguments)
        place = f" in {str(self.file)!r}" * bool(self.file)
        return f"{self.setting} {self.text!r:.200}{place}{given}"


def named_in(settings: Mapping[str, Any], use: tuple[str, ...] = TO_TRAIN) -> Iterator[Named]:
    settings = flatten(settings)
    arguments = _arguments_in(settings)
    for name, value in settings.items():
        if not (name.startswith(use) and isinstance(value, str) and value):
            continue
        if name == "eval_tasks":
            for changes in changes_by_test(value).values():
                task = changes.get("task", str(settings.get("task", "")))
                yield from _code(name, task, arguments | _arguments_in(changes))
        elif name == "task":
            yield from _code(name, value, arguments)
        elif name.startswith("agent."):
            if not name.endswith("_file"):
                yield from (each for text in value.split("+") for each in _code(name, text, {}))
        else:
            yield Named(name, value)


def trust(settings: Mapping[str, Any]) -> bool:
    """All that they name, from now on. Returns False if that cannot outlast this process."""
    named = {each.key: str(each) for each in named_in(settings)}
    _trusted.update(named)
    new = (key for key in named if not (private_folder("trusted") / key).exists())
    return all(remember("trusted", key, named[key]) for key in new)


def check_trusted(file: ConfigFile, use: tuple[str, ...], given: Collection[str] = ()) -> None:
    """`given` are the settings for which the user has values of their own."""
    for each in named_in(file.settings, use):
        known = each.key in _trusted or (private_folder("trusted") / each.key).exists()
        if not (known or each.setting in given or _is_users_own(each)):
            run = file.path.parent if file.path.name == "config.json" else file.path
            raise UserError(
                f"{run} names the {each}, which you have not trained with here.\n"
                f"If you trust that, say so once with `drqv2 trust {shlex.quote(str(run))}`."
            )


def _code(setting: str, text: str, arguments: Mapping[str, Any]) -> Iterator[Named]:
    if ":" in text:
        yield Named(setting, text, file_of(text.rpartition(":")[0]), arguments)


def _arguments_in(settings: Mapping[str, Any]) -> dict[str, Any]:
    prefix = f"{ARGUMENTS}."
    return {n.removeprefix(prefix): x for n, x in settings.items() if n.startswith(prefix)}


def _is_users_own(named: Named) -> bool:
    """Whether the calling script has itself imported the file that defines it.

    That a file lies outside the run, or has its recorded hash, proves nothing: both were sent.
    """
    (module, _, name), file = named.text.rpartition(":"), named.file
    if not (file and is_local(module, file)) or hidden(named.arguments) != named.arguments:
        return False
    defines = any(
        name in (getattr(node, "name", ""), *map(ast.unparse, getattr(node, "targets", ())))
        for node in syntax_of(file).body
    )
    return imported_by_the_caller(module) and (defines or looks_like_id(name))
