"""Chooses what a run counts. `plot` asks too, so this imports no JAX."""

from drqv2.config.schema import Config
from drqv2.training.clock import Clock


def clock_of(config: Config) -> Clock:
    if config.dataset:
        rate = "updates_per_second", "updates a second"
        return Clock("update", config.updates, 1, 1, *rate, columns=("frame", "updates"))
    repeat = config.env.action_repeat
    return Clock("frame", config.frames, config.num_envs * repeat, repeat, "fps", "FPS")
