"""Makes any agent act with a moving average of its policy's weights. Its updates stay the same."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from drqv2.agents.parts.base import Agent, Moments, Params
from drqv2.agents.parts.steps import copied
from drqv2.agents.parts.wrapper import Wrapper
from drqv2.errors import UserError


def _is_float(array: jax.Array) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.floating))


class State(NamedTuple):
    agent: Any
    average: Params
    policies: jax.Array  # How many the average has taken in, up to the span.


class Averaged(Wrapper):
    """The plain mean for `span` updates. From then on, each new policy has a share of 1 / span."""

    inner_field = "agent"

    def __init__(self, agent: Agent, span: int) -> None:
        super().__init__(agent)
        self.span = span

    def init(self, key: jax.Array) -> State:
        return self.starting_from(self.inner.init(key))

    def starting_from(self, inner: Any) -> State:
        params = self.inner.policy_params(inner)
        if any(_is_float(x) and x.dtype.itemsize < 4 for x in jax.tree.leaves(params)):
            raise UserError(
                "The policy has weights of 16 bits or fewer, whose average would be rounded away. "
                "Keep them in float32, or leave out --policy_average."
            )
        return State(inner, copied(params), jnp.zeros((), jnp.int32))

    def standardized(self, state: State, moments: Moments) -> State:
        return self.starting_from(super().standardized(state, moments).agent)

    def policy_params(self, state: State) -> Params:
        return state.average

    def _with_inner_state(self, state: State, inner: Any) -> State:
        count = jnp.minimum(state.policies + 1, self.span)

        def moved(mean: jax.Array, newest: jax.Array) -> jax.Array:
            return mean + (newest - mean) / count if _is_float(mean) else jnp.copy(newest)

        average = jax.tree.map(moved, state.average, self.inner.policy_params(inner))
        return State(inner, average, count)
