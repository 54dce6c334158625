"""The algorithms, one to a file."""

from drqv2.agents.drqv2 import DrQV2
from drqv2.agents.protocol import Agent
from drqv2.errors import unknown_name

AGENTS: dict[str, type[Agent]] = {"drqv2": DrQV2}


def find_agent(name: str) -> type[Agent]:
    if name not in AGENTS:
        raise unknown_name("agent", name, AGENTS)
    return AGENTS[name]
