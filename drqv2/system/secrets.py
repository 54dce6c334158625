"""Keeps the secrets among a task's arguments out of all that a run stores or prints.

A config has a mark in place of each. The value lies in the user's private folder, and in a variable
for the run's other processes. This also runs under --env.python.
"""

import contextlib
import os
import re
import secrets
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from drqv2.errors import UserError
from drqv2.system.private import private_folder, remember
from drqv2.system.processes import for_children

HIDDEN = "<secret>"
_VARIABLE = "DRQV2_SECRET_"
_MARK = re.compile(r"<secret(?::([0-9a-f]{16}))?>")
_WORDS = (
    r"token|secret|pass(word|wd|phrase)|pwd|credentials?|auth(orization)?|bearer|cookie"
    r"|(api|access|private|license)_?key"
)
_NAME = re.compile(rf"(^|_)({_WORDS})(_|$)")
_NAMES_ITS_PLACE = re.compile(r"_(file|path|dir|env|url|type|mode|method)$")
_VALUE = re.compile(rf"://[^/@\s]*:[^/@\s]+@|[?&](\w*_)?({_WORDS}|key|sig)=", re.IGNORECASE)


def is_secret(name: str, value: Any) -> bool:
    """By its name, or as an address with a password in it."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", name).lower()
    named = _NAME.search(words) and not _NAMES_ITS_PLACE.search(words)
    if type(value) is int:  # As a flag gives a password of digits.
        return bool(named) and value >= 1000
    text = value if isinstance(value, str) else ""
    return bool(text and (named or _VALUE.search(text) or _MARK.fullmatch(text)))


def sealed(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """With marks, which only this user can turn back."""
    return _replaced(arguments, lambda _, value: _mark_of(value))


def hidden(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """With one mark for all, which nobody can turn back."""
    return _replaced(arguments, lambda *_: HIDDEN)


def revealed(arguments: Mapping[str, Any]) -> dict[str, Any]:
    def value_of(name: str, value: Any) -> Any:
        if not (mark := _MARK.fullmatch(str(value))):
            return value
        if (text := _known().get(mark[1])) is None:
            raise UserError(
                f"The task's argument {name} is a secret, which no run or dataset stores. "
                f"Give it again, as in --env.arguments.{name}=VALUE."
            )
        for_children[_VARIABLE + mark[1]] = text
        return int(text[1:]) if text[0] == "#" else text[1:]

    return _replaced(arguments, value_of)


def pass_on(text: str) -> None:
    """The secrets whose marks it holds, to processes that cannot read the private folder."""
    for_children.update({_VARIABLE + n: x for n, x in _known().items() if n in _MARK.findall(text)})


def without_secrets(text: str) -> str:
    """Those that this process has met."""
    for value in (value[1:] for value in _met().values() if len(value) > 4):
        text = text.replace(value, HIDDEN)
    return text


@contextlib.contextmanager
def keeping_secrets() -> Iterator[None]:
    """Gymnasium, for one, quotes all the arguments in an error."""
    try:
        yield
    except Exception as error:
        if (text := without_secrets(str(error))) == str(error):
            raise
        raise UserError(f"The task raised {type(error).__name__}: {text:.500}") from None


def _replaced(arguments: Mapping[str, Any], change: Callable[[str, Any], Any]) -> dict[str, Any]:
    def within(name: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: within(str(key), each) for key, each in value.items()}
        if isinstance(value, list):
            return [within(name, each) for each in value]
        return change(name, value) if is_secret(name, value) else value

    return dict(within("", arguments))


def _mark_of(value: str | int) -> str:
    if _MARK.fullmatch(str(value)):
        return str(value)
    text = f"#{value}" if isinstance(value, int) else f"'{value}"
    same = sorted(number for number, known in _known().items() if known == text)
    number = same[0] if same else secrets.token_hex(8)
    for_children[_VARIABLE + number] = text
    if not (private_folder("secrets") / number).exists():
        remember("secrets", number, text)
    return f"<secret:{number}>"


def _met() -> dict[str, str]:
    """By their numbers. Each begins with the sign of its type."""
    variables = (os.environ | for_children).items()
    return {n.removeprefix(_VARIABLE): x for n, x in variables if n.startswith(_VARIABLE)}


def _known() -> dict[str, str]:
    known = _met()
    with contextlib.suppress(OSError):
        known |= {
            path.name: path.read_text("utf-8") for path in private_folder("secrets").iterdir()
        }
    return {number: text for number, text in known.items() if text}
