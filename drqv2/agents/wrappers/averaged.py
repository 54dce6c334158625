"""Makes any agent act with a moving average of its policy's weights. Its updates stay the same."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from drqv2.agents.base import Agent, Params
from drqv2.agents.losses import copied
from drqv2.agents.wrappers.base import Wrapper


class State(NamedTuple):
    agent: Any
    average: Params
    count: jax.Array  # The policies that the average has taken in, up to the span.


class Averaged(Wrapper):
    """The plain mean for `span` updates. From then on, each new policy has a share of 1 / span."""

    inner_field = "agent"

    def __init__(self, agent: Agent, span: int) -> None:
        super().__init__(agent)
        self.span = span

    def init(self, key: jax.Array) -> State:
        return self.starting_from(self.inner.init(key))

    def starting_from(self, inner: Any) -> State:
        return State(inner, copied(self.inner.policy_params(inner)), jnp.zeros((), jnp.int32))

    def policy_params(self, state: State) -> Params:
        return state.average

    def _with_inner_state(self, state: State, inner: Any) -> State:
        count = jnp.minimum(state.count + 1, self.span)

        def moved(mean: jax.Array, newest: jax.Array) -> jax.Array:
            if not jnp.issubdtype(mean.dtype, jnp.floating):
                return jnp.copy(newest)
            return (mean + (newest - mean) / count).astype(mean.dtype)

        average = jax.tree.map(moved, state.average, self.inner.policy_params(inner))
        return State(inner, average, count)
