"""Reads --eval_tasks: what each of its tests changes in a run's settings."""

import re
from typing import Any

from drqv2.config.files import absolute
from drqv2.config.schema import Config
from drqv2.config.settings import ARGUMENTS, argument_from, json_or_text
from drqv2.errors import UserError, unknown_name
from drqv2.system.secrets import sealed, unmarked

_MOST = 16
_CHANGEABLE = (
    "task",
    "renderer",
    "env.camera",
    "env.color_shift",
    "env.camera_shift",
    "env.backgrounds",
)


def changes_by_test(text: str) -> dict[str, dict[str, Any]]:
    """Commas separate the tests, and + joins one's changes. A bare word is a task."""
    tests: dict[str, dict[str, Any]] = {}
    for entry in filter(None, map(str.strip, text.split(","))):
        pairs = [(x if "=" in x else f"task={x}").split("=", 1) for x in entry.split("+")]
        given = {name.strip().lstrip("-"): value.strip() for name, value in pairs}
        if len(given) < len(pairs):
            raise UserError(f"{entry!r:.80} in eval_tasks sets one thing twice. Use a comma.")
        usual = re.sub(r"env\.(arguments\.)?|task=|(?<=backgrounds=)[^+]*/(?=[^+])", "", entry)
        usual = unmarked(usual).replace("=-", "=minus_")
        name = re.sub(r"[^a-z\d.]+", "_", given.pop("name", usual).lower()).strip("_")
        if not name or name in tests:
            raise UserError(f"{entry!r:.80} in eval_tasks needs a name of its own. Add +name=NAME.")
        tests[name] = {key: _parsed(key, value) for key, value in given.items()}
    if len(tests) > _MOST:
        raise UserError(f"eval_tasks has {len(tests)} tests, and the limit is {_MOST}.")
    return tests


def with_absolute_paths(text: str) -> str:
    def whole(match: re.Match[str]) -> str:
        path = absolute(match[0].strip() or ".")
        return match[0] if re.search(r"[+,]", path) else path  # Those would split the test.

    return re.sub(r"(?<=env\.backgrounds=)[^+,]+", whole, text)


def with_secrets_sealed(text: str) -> str:
    def safe(match: re.Match[str]) -> str:
        given = {match[2]: json_or_text(match[3].strip())}
        return match[0] if sealed(given) == given else f"{match[1]}{sealed(given)[match[2]]}"

    return re.sub(rf"({re.escape(ARGUMENTS)}\.(\w+)\s*=)([^+,]*)", safe, text)


def _parsed(name: str, text: str) -> Any:
    if name.startswith(f"{ARGUMENTS}."):
        return argument_from(name, text)
    if name not in _CHANGEABLE:
        known = f"It may change {', '.join(_CHANGEABLE)} and {ARGUMENTS}.NAME."
        raise unknown_name("setting in eval_tasks:", name, _CHANGEABLE, known)
    return next(each for each in Config().walk() if each.name == name).parsed(text)
