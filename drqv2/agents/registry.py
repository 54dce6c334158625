"""The agents by name: those that `drqv2.agents` exports, and users'."""

from typing import Any

from drqv2 import agents
from drqv2.agents.custom import find_custom_agent
from drqv2.agents.imitation.gail import gail_around
from drqv2.agents.parts.averaged import Averaged
from drqv2.agents.parts.base import Agent, reads_reward
from drqv2.agents.parts.normalized import Normalized
from drqv2.agents.parts.re3 import RE3
from drqv2.config.schema import Config
from drqv2.errors import UserError, unknown_name
from drqv2.specs import Spec

_EXPORTED = [kind for kind in vars(agents).values() if hasattr(kind, "config_class")]
AGENTS: dict[str, Any] = {
    vars(kind).get("_flag", kind.__module__.rpartition(".")[2]): kind
    for kind in sorted(_EXPORTED, key=lambda kind: (kind.offline, kind.observes[0]))
}
assert len(AGENTS) == len(_EXPORTED), "Each agent needs a name of its own."


def find_agent(name: str) -> Any:
    if name.startswith("gail+"):
        return gail_around(find_agent(name.removeprefix("gail+")))
    if ":" in name:
        return find_custom_agent(name)
    if name not in AGENTS:
        known = f"Choose from: {', '.join(AGENTS)}. For your own, write module:Class."
        raise unknown_name("agent", name, AGENTS, known)
    return AGENTS[name]


def make_agent(config: Config, spec: Spec) -> Agent:
    """Returns the agent that `train` would train, for a loop of your own.

    `spec` is an environment's, as in `drqv2.environment_of(config).spec`.
    """
    agent: Agent = find_agent(config.agent.name)(config.agent, spec)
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
