"""Finds a user's agent, and says what it lacks."""

import dataclasses
import inspect
from typing import Any

from drqv2.agents.protocol import Algorithm
from drqv2.config.schema import AgentConfig
from drqv2.errors import UserError
from drqv2.user_code import find

_NEEDED = (
    "config_class",
    "observes",
    "preset",
    "init",
    "policy_params",
    "initial_carry",
    "act",
    "update",
)


def find_own_agent(reference: str) -> type[Algorithm]:
    agent: Any = find(reference)
    if lacking := [name for name in _NEEDED if not hasattr(agent, name)]:
        raise UserError(
            f"{reference} is not an agent's class: it lacks {', '.join(lacking)}. "
            "Add those, or extend one of drqv2.agents."
        )
    _check_config_class(agent.config_class, reference)
    found: type[Algorithm] = agent
    return found


def _check_config_class(kind: Any, reference: str) -> None:
    remedy = "It should extend drqv2.AgentConfig, under @dataclass(frozen=True)."
    if not (isinstance(kind, type) and issubclass(kind, AgentConfig)):
        raise UserError(f"The config_class of {reference} is {kind!r:.80}. {remedy}")
    if inspect.get_annotations(kind) and "__dataclass_fields__" not in vars(kind):
        raise UserError(
            f"{kind.__name__} is no dataclass, so its settings would be ignored. {remedy}"
        )
    for field in dataclasses.fields(kind):
        if field.default is field.default_factory is dataclasses.MISSING:
            raise UserError(f"{kind.__name__}.{field.name} has no default. Give it one.")
    for setting in kind().walk():
        if setting.kind not in (bool, int, float, str):
            raise UserError(
                f"{kind.__name__}.{setting.name} cannot be a flag. "
                "Declare it as bool, int, float or str."
            )
