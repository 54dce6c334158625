"""The run on the demonstrations alone that --offline_updates puts before an online one."""

import math
from pathlib import Path

from drqv2.config.schema import Config
from drqv2.config.settings import values_of
from drqv2.launch.rules import checked

_EVALUATIONS = 5
_NOT_OFFLINE = (
    "demos",
    "demo_share",
    "offline_updates",
    "exploration",
    "keep_every",
    "replay.backend",
    "replay.address",
    "distributed.actors",
    "distributed.address",
)


def offline_config(config: Config, folder: Path) -> Config:
    usual, every = values_of(Config()), math.ceil(config.offline_updates / _EVALUATIONS)
    own = {"dataset": config.demos, "updates": config.offline_updates, "run_dir": str(folder)}
    own |= {"eval_every": every, "checkpoint_every": every, "video_every": 0}
    return checked(config.updated({name: usual[name] for name in _NOT_OFFLINE} | own))
