"""The config that a run has stored, and what may not change in it."""

from collections.abc import Mapping
from typing import Any

from drqv2.agents.registry import find_agent
from drqv2.config.schema import Config
from drqv2.config.settings import ARGUMENTS, values_of
from drqv2.errors import UserError
from drqv2.runs.folder import RunFolder
from drqv2.runs.migrations import completed
from drqv2.runs.trust import TO_ACT, check_trusted
from drqv2.system.secrets import hidden


def defaults(given: Mapping[str, Any]) -> Config:
    """For the agent that is `given`, before any preset."""
    name = str(given.get("agent.name", Config().agent.name))
    agent = find_agent(name)
    return Config(agent=agent.config_class(name=name), observation=agent.observes[0])


def migrated(stored: Mapping[str, Any]) -> dict[str, Any]:
    """What a user's agent has gained since takes its default, and never a preset's value."""
    usual = values_of(defaults(stored))
    return {n: x for n, x in usual.items() if n.startswith("agent.")} | completed(stored, usual)


def config_as_recorded(run_dir: str) -> Config:
    """Without looking its task up. It imports the agent's code, if the user trusts that."""
    folder = RunFolder(run_dir)
    if not (run_dir and folder.holds_run()):
        raise UserError(
            f"{run_dir} holds no run: it has no config.json. "
            "Give a folder that `drqv2 train` wrote, or one inside a sweep's or that of --seeds."
        )
    check_trusted(folder.recorded(), TO_ACT)
    given = migrated(folder.recorded_settings()) | {"run_dir": run_dir}
    return defaults(given).updated(given)


def refuse_changes(recorded: Config, config: Config) -> None:
    # A secret may be renewed.
    recorded, config = (c.updated({ARGUMENTS: hidden(c.env.arguments)}) for c in (recorded, config))
    before = values_of(recorded)
    changes = [
        f"{setting.name} from {before.get(setting.name)!r} to {setting.value!r}"
        for setting in config.walk()
        if setting.rule.defines_run and setting.value != before.get(setting.name)
    ]
    after = values_of(config)
    changes += [  # Actors may come and go, and data may move: it is compared when it is opened.
        f"{name} from {before[name]!r} to {after[name]!r}"
        for name in ("dataset", "demos", "distributed.actors")
        if bool(before[name]) != bool(after[name])
    ]
    if changes:
        raise cannot_change(config.run_dir, changes)


def cannot_change(run_dir: object, changes: list[str]) -> UserError:
    return UserError(
        f"{run_dir} holds a run, and continuing it cannot change {', '.join(changes)}.\n"
        "Leave that as it was, or choose another --run_dir."
    )
