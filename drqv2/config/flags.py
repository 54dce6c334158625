"""An absl flag for every setting."""

from collections.abc import Iterable, Mapping
from typing import Any

from absl import flags

from drqv2.config.settings import Settings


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
        default = f" (default: {setting.value})" if setting.value != "" else ""
        define: Any = flags.DEFINE_bool if setting.kind is bool else flags.DEFINE_string
        define(flag_name(setting.name), None, text + default, values)


def given_settings(defaults: Settings, values: flags.FlagValues) -> dict[str, Any]:
    return {
        setting.name: setting.parsed(text)
        for setting in defaults.walk()
        if (text := values[flag_name(setting.name)].value) is not None
    }
