"""An absl flag for every setting."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from absl import flags

from drqv2.config.eval_tasks import with_secrets_sealed
from drqv2.config.settings import ARGUMENTS, Settings, argument_from, flatten, json_or_text
from drqv2.system.secrets import sealed


def flag_name(setting_name: str) -> str:
    return "agent" if setting_name == "agent.name" else setting_name


def define_flags(
    defaults: Settings, values: flags.FlagValues, choices: Mapping[str, Iterable[str]]
) -> None:
    """The flags default to None, so that only those that were given override a preset or a file.

    `choices` are for the help of settings whose own rules cannot know them.
    """
    for setting in defaults.walk():
        listed = ", ".join(choices.get(setting.name, setting.rule.choices))
        text = setting.rule.help + (f" One of {listed}." if listed else "")
        default = f" (default: {setting.value})" if setting.value not in ("", {}) else ""
        define: Any = flags.DEFINE_bool if setting.kind is bool else flags.DEFINE_string
        define(flag_name(setting.name), None, text + default, values)


def define_argument_flags(values: flags.FlagValues, arguments: Iterable[str]) -> None:
    """One for each --env.arguments.NAME on the command line."""
    matches = (re.match(rf"--?({re.escape(ARGUMENTS)}\.\w+)(=|$)", word) for word in arguments)
    for name in {match[1] for match in matches if match}:
        flags.DEFINE_string(name, None, "An argument of the task.", values)


def given_arguments(values: flags.FlagValues) -> dict[str, Any]:
    names = (name for name in values if name.startswith(f"{ARGUMENTS}."))
    return {name: argument_from(name, str(values[name].value)) for name in names}


def given_settings(defaults: Settings, values: flags.FlagValues) -> dict[str, Any]:
    given = {
        setting.name: setting.parsed(text)
        for setting in defaults.walk()
        if (text := values[flag_name(setting.name)].value) is not None
    }
    return flatten(given) | given_arguments(values)


def sealed_flags(words: list[str]) -> Iterator[str]:
    """Those that may be printed, and mean the same to this user."""
    rest = iter(words)
    for word in rest:
        name, has_value, text = word.partition("=")
        if not (name.startswith("-") and name.lstrip("-").startswith((ARGUMENTS, "eval_tasks"))):
            yield word
            continue
        text = text if has_value else next(rest, "")
        given = {name.rpartition(".")[2]: json_or_text(text)}
        if name.lstrip("-") == "eval_tasks":
            text = with_secrets_sealed(text)
        elif (safe := sealed(given)) != given:
            text = json.dumps(*safe.values())
        yield f"{name}={text}"
