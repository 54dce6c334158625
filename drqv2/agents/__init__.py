"""The algorithms, one to a file."""

from drqv2.agents.ddpg import DDPG, DDPGConfig
from drqv2.agents.drq import DrQ, DrQConfig
from drqv2.agents.drqv2 import DrQV2, DrQV2Config
from drqv2.agents.parts import ActorCriticConfig, every, minimize, transition_of
from drqv2.agents.sac import SAC, SACConfig
from drqv2.agents.sac_ae import SACAE, SACAEConfig
from drqv2.agents.td3 import TD3, TD3Config
from drqv2.agents.wrapper import Wrapper

__all__ = [
    "DDPG",
    "SAC",
    "SACAE",
    "TD3",
    "ActorCriticConfig",
    "DDPGConfig",
    "DrQ",
    "DrQConfig",
    "DrQV2",
    "DrQV2Config",
    "SACAEConfig",
    "SACConfig",
    "TD3Config",
    "Wrapper",
    "every",
    "minimize",
    "transition_of",
]
