"""Decides whether a run evaluates in the background."""

import jax

from drqv2.config.schema import Config
from drqv2.envs.tasks import is_custom_task
from drqv2.errors import UserError
from drqv2.system.device import takes_several_processes
from drqv2.system.user_code import modules_named


def obstacle(config: Config) -> str:
    """Why it cannot, or ""."""
    if config.eval_in_training_env:
        return "eval_in_training_env leaves no environment for it"
    if "__main__" in modules_named([config.task, config.agent.name]):
        return "another process cannot import __main__"
    return ""


def in_background(config: Config) -> bool:
    """Call it once JAX has started."""
    if config.eval_mode == "inline" or not config.eval_episodes:
        return False
    on_gpu = jax.default_backend() != "cpu"
    has_room = not on_gpu or takes_several_processes()
    if config.eval_mode == "auto":
        # A CPU has no idle cores. A user's two environments may not be safe to move at once.
        return on_gpu and has_room and not is_custom_task(config.task) and not obstacle(config)
    if not has_room:
        raise refusal("the GPU is set to serve one process alone")
    return True


def refusal(why: str) -> UserError:
    return UserError(f"Evaluation cannot run in the background: {why}. Use --eval_mode=inline.")
