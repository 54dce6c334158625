"""Chooses a run's loop."""

from drqv2.config.schema import Config
from drqv2.training.base_loop import BaseLoop
from drqv2.training.distributed.loop import DistributedLoop
from drqv2.training.loop import Loop
from drqv2.training.offline_loop import OfflineLoop


def make_loop(config: Config) -> BaseLoop:
    if config.dataset:
        return OfflineLoop(config)
    return DistributedLoop(config) if config.distributed.actors else Loop(config)
