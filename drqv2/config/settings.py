"""Declares settings as dataclass fields, checks them, and names them with dots as flags do."""

import dataclasses
import json
import math
import numbers
import re
import typing
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from drqv2.errors import UserError, unknown_name

T = TypeVar("T")
G = TypeVar("G", bound="Settings")

_LARGEST_INTEGER = 2**31 - 1  # Counters are int32 on the device.
IMAGES, STATES = ("observation", "pixels"), ("observation", "state")  # For `Rule.needs`.
ARGUMENTS = "env.arguments"  # The one setting that is a dict. Its keys are set one by one.
_KINDS: dict[type, tuple[type, str]] = {
    bool: (bool, "true or false"),
    int: (numbers.Real, "a whole number"),
    float: (numbers.Real, "a number"),
    str: (str, "text"),
    dict: (Mapping, "a JSON object"),
}


class Rule(NamedTuple):
    help: str
    minimum: float | None = None
    above: float | None = None
    maximum: float | None = None
    choices: tuple[str, ...] = ()
    defines_run: bool = True  # If false, it may change when a run is resumed.
    needs: tuple[str, object] | None = None  # Another setting's value, without which it is ignored.


def setting(default: T, help: str, **rule: Any) -> T:
    """Declares a field of an agent's config, with a help text and limits.

        @dataclass(frozen=True)
        class MyConfig(DrQV2Config):
            penalty: float = drqv2.setting(0.1, "Weight of the penalty.", minimum=0)

    Args:
        default: The value if none is given: a bool, int, float or str.
        help: What `drqv2 train --help` says about the flag.
        **rule: Any of `minimum` and `maximum`, which are allowed values themselves, `above`, which
            is not, and `choices`, a tuple of the allowed strings. `make_config` raises `UserError`
            for a value that breaks one.

    Returns:
        A dataclass field.
    """
    return dataclasses.field(default=default, metadata={"rule": Rule(help, **rule)})


class Setting(NamedTuple):
    name: str  # Dotted.
    kind: type
    value: Any
    rule: Rule

    def checked(self, value: Any) -> Any:
        """Returns `value` as this setting's type, or refuses it."""
        accepted, description = _KINDS[self.kind]

        def refuse(wanted: str) -> UserError:
            return UserError(f"{self.name} must be {wanted}, not {value!r:.60}.")

        if not isinstance(value, accepted) or isinstance(value, bool) != (self.kind is bool):
            raise refuse(description)
        rule = self.rule
        if rule.choices and value not in rule.choices:
            raise refuse("one of " + ", ".join(rule.choices))
        if self.kind in (int, float):
            number: Any = value
            if not -math.inf < number < math.inf:
                raise refuse("a finite number")
            if rule.minimum is not None and number < rule.minimum:
                raise refuse(f"at least {rule.minimum}")
            if rule.above is not None and number <= rule.above:
                raise refuse(f"above {rule.above}")
            maximum = _LARGEST_INTEGER if rule.maximum is None else rule.maximum
            if number > maximum:
                raise refuse(f"at most {maximum}")
            if self.kind is int and number != int(number):
                raise refuse(description)
        if self.kind is dict:
            try:  # As config.json will give it back, so that a resumed run gets the same.
                return json.loads(json.dumps(dict(typing.cast(Any, value)), allow_nan=False))
            except (TypeError, ValueError, RecursionError):
                raise refuse("made of what JSON can hold") from None
        return self.kind(value)

    def parsed(self, text: str) -> Any:
        """Reads a flag's text. Whole numbers may be written 1e6 or 1_000_000."""
        if self.kind is dict:
            return self.checked(json_or_text(text))
        if self.kind not in (int, float):
            return self.checked(text)
        try:
            number = float(text)
        except ValueError:
            return self.checked(text)
        return self.checked(int(number) if number.is_integer() and abs(number) < 1e15 else number)


def json_or_text(text: str) -> Any:
    try:
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except (ValueError, RecursionError):
        return text


def argument_from(name: str, text: str) -> Any:
    """A task's argument, from a flag."""
    check_not_a_switch(name, text, f"""'"{text}"'""")
    return json_or_text(text)


def check_not_a_switch(name: str, text: str, quoted: str) -> None:
    """As text, `no` would count as true."""
    if text.lower() in ("yes", "no", "on", "off") or text in ("TRUE", "FALSE"):
        raise UserError(
            f"{name} is {text}, which may be a switch or text. "
            f"Write true or false, or {quoted} for the text."
        )


def check_number(name: str, value: T, minimum: float, maximum: float | None = None) -> T:
    """For an argument of the Python API. It must be whole unless `minimum` is a float."""
    rule = Rule("", minimum, maximum=maximum)
    number: T = Setting(name, type(minimum), value, rule).checked(value)
    return number


@dataclasses.dataclass(frozen=True)
class Settings:
    """A frozen group of settings and of further groups."""

    def walk(self, prefix: str = "") -> Iterator[Setting]:
        kinds = typing.get_type_hints(type(self))
        for field in dataclasses.fields(self):
            name, value = prefix + field.name, getattr(self, field.name)
            if isinstance(value, Settings):
                yield from value.walk(name + ".")
            else:
                yield Setting(name, kinds[field.name], value, self._rule(field.name))

    def _rule(self, name: str) -> Rule:
        """A field that is declared again with a plain default keeps its base class's rule."""
        fields = (getattr(base, "__dataclass_fields__", {}).get(name) for base in type(self).mro())
        rules = (field.metadata["rule"] for field in fields if field and "rule" in field.metadata)
        return next(rules, Rule(""))

    def updated(self: G, changes: Mapping[str, Any]) -> G:
        """A copy with the given dotted settings checked and replaced."""
        known = {setting.name: setting for setting in self.walk()}
        changes, prefix = dict(changes), f"{ARGUMENTS}."
        for name in [name for name in changes if name.startswith(prefix) and ARGUMENTS in known]:
            whole = changes.get(ARGUMENTS, known[ARGUMENTS].value)
            changes[ARGUMENTS] = {
                **known[ARGUMENTS].checked(whole),
                name.removeprefix(prefix): changes.pop(name),
            }
        for name in changes:
            if name not in known:
                raise unknown_name("setting", name, known, "See `drqv2 train --help`.")
        return _replace(self, nest({name: known[name].checked(changes[name]) for name in changes}))


def _replace(group: G, nested: Mapping[str, Any]) -> G:
    changes = {
        name: _replace(getattr(group, name), value)
        if isinstance(getattr(group, name), Settings)
        else value
        for name, value in nested.items()
    }
    return dataclasses.replace(group, **changes)


def values_of(group: Settings) -> dict[str, Any]:
    """By their dotted names."""
    return {each.name: each.value for each in group.walk()}


def nest(dotted: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for name, value in dotted.items():
        *groups, leaf = name.split(".")
        group = nested
        for key in groups:
            group = group.setdefault(key, {})
        group[leaf] = value
    return nested


def flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    dotted: dict[str, Any] = {}
    for name, value in nested.items():
        key = f"{prefix}{name}"
        group = isinstance(value, Mapping) and not key.startswith(f"{ARGUMENTS}.")
        found = flatten(value, f"{key}.") if group else {key: value}
        if repeated := found.keys() & dotted.keys():
            raise UserError(f"{min(repeated)} is set twice, nested and dotted. Keep one.")
        dotted |= found
    return dotted


def is_address(text: str, suffix: str = "") -> bool:
    match = re.fullmatch(r"(?:[\w.-]+|\[[\w:.%]+\]):(\d{1,5})" + suffix, text, re.ASCII)
    return match is not None and 0 < int(match[1]) < 2**16
