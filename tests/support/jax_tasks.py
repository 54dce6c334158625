"""Environments in JAX whose steps say where they came from."""

import types
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp


class State(NamedTuple):
    obs: Any
    reward: jax.Array
    done: jax.Array
    info: dict


class Counting:
    """It sees its count, its episode's tag and its last action. The reward is the count.

    An odd tag terminates after tag % 7 steps, or at once for 0, and an even one meets the limit.
    With `breaks`, tags that end in 4 give NaN at their third step.
    """

    action_size, episode_length = 2, 9

    def __init__(self, pixels=False, breaks=False, info=()):
        self.pixels, self.breaks, self.info = pixels, breaks, info

    def reset(self, key):
        tag = jax.random.randint(key, (), 0, 250) * 1.0
        return self._state(jnp.zeros(()), tag, jnp.zeros(2))._replace(reward=0)  # An integer.

    def step(self, state, action):
        return self._state(state.info["count"] + 1, state.info["tag"], action)

    def _state(self, count, tag, action):
        obs = {"state": jnp.array([count / 16, tag / 256, *action])}
        if self.pixels:
            obs["pixels"] = jnp.full((16, 16, 3), jnp.array([count, tag, 0]), jnp.uint8)
        reward = jnp.where(self.breaks & (tag % 10 == 4) & (count == 3), jnp.nan, count)
        info = {"count": count, "tag": tag} | dict.fromkeys(self.info, 0)
        return State(obs, reward, (tag % 2 == 1) & (count >= tag % 7) & (count > 0), info)


class Chase:
    """A point should follow a goal. It logs `success`, and its distance only as `log_gap`.

    An episode that starts left of -0.5 terminates at its fifth step. With `breaks`, one that starts
    right of 0.5 gives NaN at its third.
    """

    action_size, episode_length = 1, 12

    def __init__(self, breaks=False, unused=0):
        self.breaks = breaks

    def reset(self, key):
        start, goal = jax.random.uniform(key, (2,), minval=-1)
        return self._state(start, {"start": start, "goal": goal, "count": jnp.zeros(())})

    def step(self, state, action):
        place = jnp.clip(state.obs["place"][0] + 0.2 * action[0], -1, 1)
        return self._state(place, state.info | {"count": state.info["count"] + 1})

    def _state(self, place, info):
        gap, count = jnp.abs(place - info["goal"]), info["count"]
        obs = {"goal": info["goal"][None], "place": jnp.stack([place, count / 12])}
        obs |= {"success": (gap < 0.5).astype(jnp.float32), "log_gap": gap}
        reward = jnp.where(self.breaks & (info["start"] > 0.5) & (count == 3), jnp.nan, 1 - gap)
        return State(obs, reward, (info["start"] < -0.5) & (count == 5), info)


class Repeating(Chase):
    """As Playground's tasks say how long to hold an action."""

    _config = types.SimpleNamespace(action_repeat=4)
