"""Worlds, with what the agent has seen and remembers of each, as pure functions."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from drqv2.agents.parts.base import Agent, Params
from drqv2.envs.device.worlds import State, Worlds, where
from drqv2.evaluation.policy import act_on_frames


class Players(NamedTuple):
    state: State
    frames: dict[str, jax.Array]  # [worlds, depth, ...], oldest first.
    carry: Any
    starting: jax.Array  # Whether the newest frame is an episode's first.


def begun(agent: Agent, worlds: Worlds, state: State, count: int) -> Players:
    frames = {
        name: jnp.repeat(x[:, None], worlds.spec.depth(name), axis=1)
        for name, x in worlds.observe(state).items()
    }
    return Players(state, frames, agent.initial_carry(count), jnp.ones(count, bool))


def acted(
    agent: Agent, params: Params, players: Players, key: jax.Array, step: jax.Array, explore: bool
) -> tuple[jax.Array, Players]:
    seen = players.frames, players.starting
    actions, carry = act_on_frames(agent, params, players.carry, key, *seen, step, explore)
    return actions, players._replace(carry=carry)


def moved(worlds: Worlds, players: Players, state: State, starting: jax.Array) -> Players:
    """An episode's first image fills the whole stack."""
    frames = {}
    for name, newest in worlds.observe(state).items():
        older = where(starting, newest[:, None], players.frames[name][:, 1:])
        frames[name] = jnp.concatenate([older, newest[:, None]], axis=1)
    return Players(state, frames, players.carry, starting)
