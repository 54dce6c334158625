"""The agents by name: those that `drqv2.agents` exports, and users'."""

import functools
import inspect
from typing import Any

from drqv2 import agents
from drqv2.agents.custom import find_custom_agent
from drqv2.agents.imitation.gail import gail_around
from drqv2.agents.parts.averaged import Averaged
from drqv2.agents.parts.base import Agent, Preset, reads_reward
from drqv2.agents.parts.normalized import Normalized
from drqv2.agents.parts.re3 import RE3
from drqv2.config.schema import Config
from drqv2.errors import UserError, unknown_name
from drqv2.specs import PRIVILEGED, Spec

_EXPORTED = [kind for kind in vars(agents).values() if hasattr(kind, "config_class")]
AGENTS: dict[str, Any] = {
    kind.__module__.rpartition(".")[2]: kind
    for kind in sorted(_EXPORTED, key=lambda kind: (kind.offline, kind.observes[0]))
}
assert len(AGENTS) == len(_EXPORTED), "Each agent needs a name of its own."


def find_agent(name: str) -> Any:
    if name.startswith("gail+"):
        learner = find_agent(name.removeprefix("gail+"))
        return gail_around(learner, functools.partial(preset_of, learner))
    if ":" in name:
        return find_custom_agent(name)
    if name not in AGENTS:
        known = f"Choose from: {', '.join(AGENTS)}. For your own, write module:Class."
        raise unknown_name("agent", name, AGENTS, known)
    return AGENTS[name]


def preset_of(kind: Any, preset: str, task: str, method: str = "preset") -> Preset:
    """Without the settings that its config declares again, which count as if they were flags."""
    settings = getattr(kind, method)(preset, task) if hasattr(kind, method) else {}
    declared = declared_after(kind, method)
    return {name: value for name, value in settings.items() if name not in declared}


def declared_after(kind: Any, method: str) -> set[str]:
    """The settings of the config classes that are newer than the preset which `method` gives."""
    function = getattr(kind, method, None)
    users = (k for k in (*AGENTS.values(), *kind.__mro__[::-1]) if hasattr(k, "config_class"))
    author = next((k for k in users if getattr(k, method, None) == function), kind)
    built_in = {agents.ActorCriticConfig, *(each.config_class for each in AGENTS.values())}
    newer = set(kind.config_class.__mro__) - set(author.config_class.__mro__) - built_in
    return {f"agent.{name}" for config in newer for name in inspect.get_annotations(config)}


def is_asymmetric(kind: Any) -> bool:
    return bool(getattr(kind, "asymmetric", False))


def make_agent(config: Config, spec: Spec) -> Agent:
    """Returns the agent that `train` would train, for a loop of your own.

    `spec` is an environment's, as in `drqv2.environment_of(config).spec`.
    """
    kind = find_agent(config.agent.name)
    if PRIVILEGED in spec.observation and not is_asymmetric(kind):
        able = ", ".join(name for name in AGENTS if is_asymmetric(AGENTS[name]))
        raise UserError(
            f"{config.agent.name} has no critic that sees more than its actor.\n"
            f"Use --env.privileged=none, or an --agent that has: {able}."
        )
    agent: Agent = kind(config.agent, spec)
    if config.exploration == "re3":
        if not reads_reward(agent):
            raise UserError(
                f"{config.agent.name} does not learn from the reward to which RE3 adds its bonus. "
                "Leave out --exploration."
            )
        agent = RE3(agent, config.re3, spec)
    if config.env.normalize != "none":
        agent = Normalized(agent, config.env.normalize, spec)
    return Averaged(agent, config.policy_average) if config.policy_average else agent
