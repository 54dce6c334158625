"""Decides whether a run evaluates in the background."""

import jax

from drqv2.config.schema import Config
from drqv2.envs.tasks import is_own_task
from drqv2.training.device import takes_several_processes
from drqv2.user_code import modules_named


def obstacle(config: Config) -> str:
    """Why it cannot, or ""."""
    if config.eval_in_training_env:
        return "eval_in_training_env leaves no environment for it"
    if "__main__" in modules_named([config.task, config.agent.name]):
        return "another process cannot import __main__"
    return ""


def in_background(config: Config) -> bool:
    """Call it once JAX has started."""
    if config.eval_mode != "auto" or not config.eval_episodes:
        return config.eval_mode == "background" and config.eval_episodes > 0
    # A CPU has no idle cores. A user's two environments may not be safe to move at once.
    wanted = jax.default_backend() != "cpu" and not is_own_task(config.task)
    return wanted and not obstacle(config) and takes_several_processes()
