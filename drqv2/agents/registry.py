"""The agents by name."""

from drqv2.agents.base import Agent, Algorithm
from drqv2.agents.custom import find_custom_agent
from drqv2.agents.ddpg import DDPG
from drqv2.agents.drq import DrQ
from drqv2.agents.drqv2 import DrQV2
from drqv2.agents.normalized import Normalized
from drqv2.agents.offline.awac import AWAC
from drqv2.agents.offline.bc import BC
from drqv2.agents.offline.cql import CQL
from drqv2.agents.offline.crr import CRR
from drqv2.agents.offline.iql import IQL
from drqv2.agents.offline.td3_bc import TD3BC
from drqv2.agents.re3 import RE3
from drqv2.agents.sac import SAC
from drqv2.agents.sac_ae import SACAE
from drqv2.agents.td3 import TD3
from drqv2.config.schema import Config
from drqv2.errors import unknown_name
from drqv2.specs import Spec

AGENTS: dict[str, type[Algorithm]] = {
    "drqv2": DrQV2,
    "drq": DrQ,
    "sac_ae": SACAE,
    "sac": SAC,
    "td3": TD3,
    "ddpg": DDPG,
    "bc": BC,
    "td3_bc": TD3BC,
    "cql": CQL,
    "iql": IQL,
    "awac": AWAC,
    "crr": CRR,
}


def find_agent(name: str) -> type[Algorithm]:
    if ":" in name:
        return find_custom_agent(name)
    if name not in AGENTS:
        raise unknown_name("agent", name, AGENTS)
    return AGENTS[name]


def make_agent(config: Config, spec: Spec) -> Agent:
    agent: Agent = find_agent(config.agent.name)(config.agent, spec)
    if config.exploration == "re3":
        agent = RE3(agent, config.re3, spec)
    return (
        agent if config.env.normalize == "none" else Normalized(agent, config.env.normalize, spec)
    )
