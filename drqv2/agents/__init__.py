"""The algorithms, and the parts for writing another.

This file is also the registry. An agent that it imports is exported with its config, and
`--agent` takes the name of its file.
"""

from drqv2.agents.imitation.gail import GAIL as GAIL, GAILConfig as GAILConfig
from drqv2.agents.imitation.value_dice import (
    ValueDice as ValueDice,
    ValueDiceConfig as ValueDiceConfig,
)
from drqv2.agents.offline.abm import ABM as ABM, ABMConfig as ABMConfig
from drqv2.agents.offline.awac import AWAC as AWAC, AWACConfig as AWACConfig
from drqv2.agents.offline.bc import BC as BC, BCConfig as BCConfig
from drqv2.agents.offline.bcq import BCQ as BCQ, BCQConfig as BCQConfig
from drqv2.agents.offline.bear import BEAR as BEAR, BEARConfig as BEARConfig
from drqv2.agents.offline.brac import BRAC as BRAC, BRACConfig as BRACConfig
from drqv2.agents.offline.cql import CQL as CQL, CQLConfig as CQLConfig
from drqv2.agents.offline.crr import CRR as CRR, CRRConfig as CRRConfig
from drqv2.agents.offline.iql import IQL as IQL, IQLConfig as IQLConfig
from drqv2.agents.offline.qc_fql import QCFQL as QCFQL, QCFQLConfig as QCFQLConfig
from drqv2.agents.offline.td3_bc import TD3BC as TD3BC, TD3BCConfig as TD3BCConfig
from drqv2.agents.online.d4pg import D4PG as D4PG, D4PGConfig as D4PGConfig
from drqv2.agents.online.ddpg import DDPG as DDPG, DDPGConfig as DDPGConfig
from drqv2.agents.online.dmpo import DMPO as DMPO, DMPOConfig as DMPOConfig
from drqv2.agents.online.drq import DrQ as DrQ, DrQConfig as DrQConfig
from drqv2.agents.online.drqv2 import DrQV2 as DrQV2, DrQV2Config as DrQV2Config
from drqv2.agents.online.impala import IMPALA as IMPALA, IMPALAConfig as IMPALAConfig
from drqv2.agents.online.mo_mpo import MOMPO as MOMPO, MOMPOConfig as MOMPOConfig
from drqv2.agents.online.mpo import MPO as MPO, MPOConfig as MPOConfig
from drqv2.agents.online.mrq import MRQ as MRQ, MRQConfig as MRQConfig
from drqv2.agents.online.pets import PETS as PETS, PETSConfig as PETSConfig
from drqv2.agents.online.rlpd import RLPD as RLPD, RLPDConfig as RLPDConfig
from drqv2.agents.online.sac import SAC as SAC, SACConfig as SACConfig
from drqv2.agents.online.sac_ae import SACAE as SACAE, SACAEConfig as SACAEConfig
from drqv2.agents.online.svg0 import SVG0 as SVG0, SVG0Config as SVG0Config
from drqv2.agents.online.td3 import TD3 as TD3, TD3Config as TD3Config
from drqv2.agents.online.tdmpc2 import TDMPC2 as TDMPC2, TDMPC2Config as TDMPC2Config
from drqv2.agents.parts.chunks import Chunk as Chunk
from drqv2.agents.parts.settings import ActorCriticConfig as ActorCriticConfig
from drqv2.agents.parts.steps import (
    every as every,
    fit as fit,
    minimize as minimize,
    transition_of as transition_of,
)
from drqv2.agents.parts.vision import augmented as augmented
from drqv2.agents.parts.wrapper import Wrapper as Wrapper

__all__ = sorted(name for name, value in globals().items() if callable(value))
