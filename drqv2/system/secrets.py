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
_PASSWORD = r"pass(?:word|wd|phrase)|pwd"
_WORDS = (
    rf"{_PASSWORD}|token|secret|credential|auth(?:orization)?|bearer|cookie"
    r"|(?:api|access|private|secret|license|wandb|openai)_?key"
)
_NAME = re.compile(rf"(^|_)({_WORDS})(s|_header|_value|_?\d+)?$")
# In each of these, the secret follows the first group.
_WITHIN_TEXT = re.compile(
    r"(://[^/@\s:<]*:|https?://(?=<|[^/@\s:]*@))[^/@\s]+(?=@)"
    rf"|((?:^|[?&;\s])(?:\w*_)?(?:{_WORDS})=|[?&](?:key|sig)=)[^&;\s]+",
    re.IGNORECASE,
)


def sealed(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """With marks, which only this user can turn back."""
    return _replaced(arguments, _mark_of)


def hidden(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """With one mark for all, which nobody can turn back."""
    return _replaced(arguments, lambda _: HIDDEN)


def revealed(arguments: Mapping[str, Any]) -> dict[str, Any]:
    known = _known()
    lacking = [n for n, x in arguments.items() if {*_MARK.findall(str(x))} - known.keys()]
    if lacking:
        raise UserError(
            "The task takes a secret, which no run or dataset stores. Give it again, as in "
            f"{' '.join(f'--env.arguments.{name}=VALUE' for name in lacking)}."
        )

    def value_of(value: str | int) -> str | int:
        if not (mark := _MARK.fullmatch(str(value))):
            return value
        for_children[_VARIABLE + mark[1]] = text = known[mark[1]]
        return int(text[1:]) if text[0] == "#" else text[1:]

    return _replaced(arguments, value_of)


def unmarked(text: str) -> str:
    return _MARK.sub(HIDDEN, text)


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


def _replaced(arguments: Mapping[str, Any], change: Callable[[Any], Any]) -> dict[str, Any]:
    def piece(found: re.Match[str]) -> str:
        before = found[1] or found[2]
        return f"{before}{change(found[0].removeprefix(before))}"

    def within(name: str, value: Any, is_secret: bool) -> Any:
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|\W", "_", name).lower()
        is_secret = is_secret or bool(_NAME.search(words))
        if isinstance(value, Mapping):
            return {key: within(str(key), each, is_secret) for key, each in value.items()}
        if isinstance(value, list):
            return [within(name, each, is_secret) for each in value]
        if type(value) is int:  # As a flag gives a secret of digits. A count of tokens is none.
            least = 1000 if re.search(_PASSWORD, words) else 10**7
            return change(value) if is_secret and value >= least else value
        if not (isinstance(value, str) and value):
            return value
        if is_secret or _MARK.fullmatch(value):
            return change(value)
        return _WITHIN_TEXT.sub(piece, value)

    return dict(within("", arguments, False))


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
