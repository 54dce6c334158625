"""Settings in a file: a user's JSON or YAML, and a run's config.json."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from drqv2.config.schema import Config
from drqv2.config.settings import ARGUMENTS, check_not_a_switch, flatten, nest
from drqv2.errors import UserError
from drqv2.storage.archive import FORMAT_VERSION, check_version
from drqv2.storage.atomic import atomic_write

_LARGEST_FILE, _DEEPEST = 2**20, 32


class ConfigFile(NamedTuple):
    path: Path
    settings: dict[str, Any]  # Dotted.
    provenance: dict[str, Any]  # Empty unless a run wrote it.


def absolute(path: str) -> str:
    """So that the run can be continued from another working folder."""
    return path and str(Path(path).expanduser().absolute())


def folders_in(text: str) -> list[str]:
    """Those that a setting joins by commas. A single one may have commas in its name."""
    if "," in text and os.path.isdir(os.path.expanduser(text)):
        return [text]
    return [path.strip() if "," in text else path for path in text.split(",") if path.strip()]


def dotted_settings(nested: Mapping[str, Any]) -> dict[str, Any]:
    """Flattens settings. As in the flags, `agent` alone names the agent."""
    dotted = flatten(nested)
    return {"agent.name" if name == "agent" else name: value for name, value in dotted.items()}


def read_config(path: Path) -> ConfigFile:
    is_yaml = path.suffix.lower() in (".yaml", ".yml")
    try:
        with path.open("rb") as file:
            text = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    try:
        if len(text) > _LARGEST_FILE:
            raise ValueError("it is larger than 1 MB")
        data = _from_yaml(text) if is_yaml else json.loads(text, object_pairs_hook=_without_repeats)
        if not isinstance(data, dict) or not isinstance(data.get("provenance", {}), dict):
            raise ValueError("it is not an object of settings")
        check_version(data.pop("format_version", FORMAT_VERSION), path)
        provenance = data.pop("provenance", {})
        return ConfigFile(path, dotted_settings(data), provenance)
    except (ValueError, RecursionError) as error:
        form = 'JSON like {"seed": 2, "agent": {"name": "drq", "batch_size": 128}}'
        form = "YAML with lines like `agent.batch_size: 128`" if is_yaml else form
        raise UserError(f"Cannot read {path}: {error}.\nIt should be {form}.") from error


def _from_yaml(text: bytes) -> Any:
    """Version 1.2, in which 1e-4 is a number. It builds nothing but plain values."""
    from ruamel import yaml

    try:
        _check_events(yaml.YAML(typ="safe", pure=True).parse(text), yaml.events)
        reader = yaml.YAML(typ="safe", pure=True)
        kinds = reader.constructor.yaml_constructors
        as_text = {"tag:yaml.org,2002:timestamp": kinds["tag:yaml.org,2002:str"]}  # As in a label.
        reader.constructor.yaml_constructors = kinds | as_text  # type: ignore[misc,unused-ignore]
        return reader.load(text)
    except AssertionError:
        raise ValueError("it declares a version of YAML other than 1.1 or 1.2") from None
    except KeyError as error:
        raise ValueError(f"{error} does not fit its tag") from None
    except yaml.error.YAMLError as error:
        mark, cause = (
            getattr(error, "problem_mark", None),
            getattr(error, "problem", "it is not UTF-8"),
        )
        raise ValueError(f"on line {mark.line + 1}, {cause:.100}" if mark else cause) from None


def _check_events(events: Iterable[Any], kinds: Any) -> None:
    """As they come, since a few aliases can fill the memory, and deep nesting takes minutes."""
    keys: list[list[Any]] = []  # In each open collection: its newest key, and whether one is next.
    for event in events:
        if isinstance(event, kinds.AliasEvent):
            raise ValueError("it has an alias (*NAME), which is not read")
        if isinstance(event, kinds.CollectionEndEvent):
            keys.pop()
        elif isinstance(event, kinds.NodeEvent):
            is_key = bool(keys) and keys[-1][1] is True
            if keys and keys[-1][1] is not None:
                keys[-1] = [getattr(event, "value", "") if is_key else keys[-1][0], not is_key]
            name = ".".join(key for key, _ in keys if key)
            if isinstance(event, kinds.CollectionStartEvent):
                keys.append(["", isinstance(event, kinds.MappingStartEvent) or None])
            elif name.startswith(ARGUMENTS) and not (is_key or event.style):
                check_not_a_switch(name, event.value, f'"{event.value}"')
        if len(keys) > _DEEPEST:
            raise ValueError(f"it is nested more than {_DEEPEST} deep")


def write_config(path: Path, config: Config, provenance: Mapping[str, Any]) -> None:
    # Without run_dir, so that the folder can move.
    settings = {s.name: s.value for s in config.walk() if s.name != "run_dir"}
    data = {"format_version": FORMAT_VERSION, **nest(settings), "provenance": provenance}
    with atomic_write(path) as file:
        file.write(json.dumps(data, indent=2).encode() + b"\n")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    data: dict[str, Any] = {}
    for key, value in pairs:
        if key in data:
            raise ValueError(f"it sets {key!r} twice")
        data[key] = value
    return data
