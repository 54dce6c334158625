"""For an agent that is built around another."""

from typing import Any

import jax

from drqv2.agents.protocol import Agent, Observations, Params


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
