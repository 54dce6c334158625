"""Asks a goal environment what it would have given for other goals. It runs under --env.python."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drqv2.errors import UserError

GOAL_KEYS = ("achieved_goal", "desired_goal")
Judgement = tuple[NDArray[np.float32], NDArray[np.bool_] | None]


def judgement(env: Any, achieved: NDArray[Any], desired: NDArray[Any]) -> Judgement:
    """Each pair's reward, and whether it ends the episode, if the environment says."""
    reward, terminated = _method(env, "compute_reward"), _method(env, "compute_terminated")
    if reward is None:
        raise UserError(
            "agent.hindsight needs the environment's compute_reward(achieved_goal, desired_goal, "
            "info). Add that method, or leave out the flag."
        )
    try:
        rewards = _of_each(reward, achieved, desired).astype(np.float32)
    except KeyError as error:
        raise UserError(
            f"compute_reward reads {error} from its info, which a replay does not keep. "
            "Move that into achieved_goal, or leave out --agent.hindsight."
        ) from None
    with contextlib.suppress(NotImplementedError):
        return rewards, _of_each(terminated, achieved, desired) != 0 if terminated else None
    return rewards, None


def _method(env: Any, name: str) -> Any:
    with contextlib.suppress(AttributeError):
        return env.get_wrapper_attr(name)
    return getattr(env, name, None)


def _of_each(method: Callable[..., Any], achieved: NDArray[Any], desired: NDArray[Any]) -> Any:
    """In one call, if the method takes a batch. A square one could pass for a goal's."""
    count = len(achieved)
    if count not in (1, *achieved.shape[1:]):
        with contextlib.suppress(Exception):  # A real fault shows again with one pair.
            values = np.asarray(method(achieved, desired, np.full(count, {})))
            if values.shape == (count,):
                return values
    pairs = zip(achieved, desired, strict=True)
    return np.array([method(*pair, {}) for pair in pairs]).reshape(count)
