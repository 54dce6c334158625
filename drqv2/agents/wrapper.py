"""For an agent that is built around another."""

from typing import Any

import jax

from drqv2.agents.base import Agent, Metrics, Observations, Params
from drqv2.batch import Batch


class Wrapper:
    """Acts as `inner` does. How it learns is left to a subclass."""

    def __init__(self, inner: Agent) -> None:
        self.inner, self.batch_spec = inner, inner.batch_spec

    def initial_carry(self, count: int) -> Any:
        return self.inner.initial_carry(count)

    def act(
        self,
        params: Params,
        carry: Any,
        key: jax.Array,
        observations: Observations,
        step: jax.Array,
        explore: bool,
    ) -> tuple[jax.Array, Any]:
        return self.inner.act(params, carry, key, observations, step, explore)


class Delegate(Wrapper):
    """Learns as `inner` does, too. For a name that stands for one of several algorithms."""

    def init(self, key: jax.Array) -> Any:
        return self.inner.init(key)

    def policy_params(self, state: Any) -> Params:
        return self.inner.policy_params(state)

    def update(
        self, state: Any, batch: Batch, key: jax.Array, step: jax.Array
    ) -> tuple[Any, Metrics]:
        return self.inner.update(state, batch, key, step)
