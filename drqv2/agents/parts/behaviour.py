"""Stores how likely each action was, for the agents that correct for older policies."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from drqv2.agents.parts.base import Algorithm, Observations, Params
from drqv2.nn.distributions import Gaussian
from drqv2.sampling.draws import Sample


class Behaviour(NamedTuple):
    log_prob: jax.Array  # [E], of the action as it was drawn.
    overshoot: jax.Array  # [E, A]: what clamping it to [-1, 1] took away.


class RecordsBehaviour(Algorithm):
    """Its actor gives a `Gaussian`, whose actions are clamped only for the environment."""

    def initial_carry(self, count: int) -> Behaviour:
        """It is what is stored with the uniform actions of the seed frames."""
        size = self.spec.action_size
        log_prob = jnp.full(count, -size * math.log(2), jnp.float32)
        return Behaviour(log_prob, jnp.zeros((count, size)))

    def act(
        self,
        params: Params,
        carry: Behaviour,
        key: jax.Array,
        observations: Observations,
        step: jax.Array,
        explore: bool,
    ) -> tuple[jax.Array, Behaviour]:
        policy = self.actor.apply(params["actor"], self._actors_input(params, observations))
        drawn = policy.unclamped(key, 1)[0] if explore else policy.mean
        action = jnp.clip(drawn, -1, 1)
        return action, Behaviour(policy.log_prob(drawn), drawn - action) if explore else carry

    def recorded(self, carry: Behaviour) -> dict[str, jax.Array]:
        return carry._asdict()


def log_ratios(policy: Gaussian, sample: Sample) -> jax.Array:
    """[B, T]: the log of each stored action's density now, over its density when it was taken."""
    drawn = sample.batch.action + sample.extras["overshoot"]
    ratios: jax.Array = policy.log_prob(drawn) - sample.extras["log_prob"]
    return ratios
