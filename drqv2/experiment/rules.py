"""Refuses what does not go with the chosen agent, and names the agents that it would go with."""

from collections.abc import Iterable

from drqv2.agents.registry import AGENTS, find_agent
from drqv2.config.schema import Config
from drqv2.errors import UserError


def choices_with(agent: str) -> dict[str, Iterable[str]]:
    """The values of the settings that depend on the registry."""
    return {"agent.name": AGENTS, "observation": find_agent(agent).observes}


def check_observation(agent: str, observation: str) -> None:
    observes = find_agent(agent).observes
    if observation not in observes:
        others = [name for name in AGENTS if observation in AGENTS[name].observes]
        raise UserError(
            f"{agent} cannot learn from --observation={observation}. Use "
            f"--observation={observes[0]}, or an --agent that can: {', '.join(others)}."
        )


def refuse_other_agents_settings(agent: str, names: Iterable[str]) -> None:
    own = _settings_of(agent)
    for name in names:
        if not name.startswith("agent.") or name in own:
            continue
        if owners := [other for other in AGENTS if name in _settings_of(other)]:
            listed = ", ".join(each.removeprefix("agent.") for each in own[1:])
            raise UserError(
                f"{name} is a setting of {', '.join(owners)}, and not of {agent}. "
                f"Leave it out, or change --agent.\n{agent} has: {listed}."
            )


def refuse_idle_re3_settings(config: Config, names: Iterable[str]) -> None:
    for name in names:
        if name.startswith("re3.") and config.exploration != "re3":
            raise UserError(f"{name} has no effect without RE3. Add --exploration=re3.")


def _settings_of(agent: str) -> list[str]:
    return [setting.name for setting in find_agent(agent).config_class().walk("agent.")]
