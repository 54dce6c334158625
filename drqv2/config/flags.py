"""An absl flag for every setting."""

from typing import Any

from absl import flags

from drqv2.config.settings import Settings


def _flag_name(setting_name: str) -> str:
    return "agent" if setting_name == "agent.name" else setting_name


def define_flags(defaults: Settings, values: flags.FlagValues) -> None:
    """The flags default to None, so that only those that were given override a preset or a file."""
    for setting in defaults.walk():
        choices = f" One of {', '.join(setting.rule.choices)}." if setting.rule.choices else ""
        default = f" (default: {setting.value})" if setting.value != "" else ""
        define: Any = flags.DEFINE_bool if setting.kind is bool else flags.DEFINE_string
        define(_flag_name(setting.name), None, setting.rule.help + choices + default, values)


def given_settings(defaults: Settings, values: flags.FlagValues) -> dict[str, Any]:
    return {
        setting.name: setting.parsed(text)
        for setting in defaults.walk()
        if (text := values[_flag_name(setting.name)].value) is not None
    }
