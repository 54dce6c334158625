"""For an agent that is built around another."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar

import jax

from drqv2.agents.parts.adapter import recorded_by
from drqv2.agents.parts.base import (
    Agent,
    Metrics,
    Moments,
    Observations,
    Params,
    pictures_of,
)
from drqv2.batch import Batch
from drqv2.errors import unknown_name
from drqv2.sampling.draws import Draw, Priorities, Samples


class Wrapper(Agent):
    """Does all that the agent `inner` does. Extend it, and override what should differ.

    A wrapper with weights of its own overrides `init`, to return a dict or a NamedTuple, and sets
    `inner_field` to the name under which that holds the inner agent's state. Whatever it does not
    override is then passed on with that part of the state. examples/auxiliary_loss.py is a
    whole wrapper.
    """

    inner_field: ClassVar[str] = ""

    def __init__(self, inner: Any) -> None:
        self.inner: Agent = inner
        if hasattr(inner, "batch_spec"):
            self.batch_spec = inner.batch_spec
        self.offline = self.offline or getattr(inner, "offline", False)
        for name in ("config", "spec"):
            if hasattr(inner, name) and not hasattr(self, name):
                setattr(self, name, getattr(inner, name))

    @functools.cached_property
    def draws(self) -> dict[str, Draw]:
        """The inner agent's. That of `prioritized_replay` takes this one's `batch_spec`."""
        draws = dict(getattr(self.inner, "draws", {}))
        if "batch" in draws and getattr(self.inner, "batch_spec", None) != vars(self).get(
            "batch_spec"
        ):
            size, steps = self.batch_spec
            draws["batch"] = dataclasses.replace(draws["batch"], size=size, steps=steps)
        return draws

    def init(self, key: jax.Array) -> Any:
        return self.inner.init(key)

    def policy_params(self, state: Any) -> Params:
        return self.inner.policy_params(self._inner_state(state))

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

    def update(
        self, state: Any, batch: Batch, key: jax.Array, step: jax.Array
    ) -> tuple[Any, Metrics]:
        inner, metrics = self.inner.update(self._inner_state(state), batch, key, step)
        return self._with_inner_state(state, inner), metrics

    def learn(
        self, state: Any, samples: Samples, key: jax.Array, step: jax.Array
    ) -> tuple[Any, Metrics, Priorities]:
        """Training calls it in place of `update` if the inner agent has `draws`."""
        agent: Any = self.inner
        inner, metrics, priorities = agent.learn(self._inner_state(state), samples, key, step)
        return self._with_inner_state(state, inner), metrics, priorities

    def recorded(self, carry: Any) -> dict[str, jax.Array]:
        """What the inner agent stores with its actions, if anything."""
        return recorded_by(self.inner, carry)

    def pictures(self, state: Any, observations: Observations) -> dict[str, jax.Array]:
        """The inner agent's images for the logs, if it has any."""
        return pictures_of(self.inner, *self._passed_on(state, observations))

    def standardized(self, state: Any, moments: Moments) -> Any:
        """Hands a dataset's means and standard deviations to the inner agent, if it uses them."""
        if not standardizes(self.inner):
            return state
        inner: Any = self.inner
        return self._with_inner_state(state, inner.standardized(self._inner_state(state), moments))

    def _passed_on(self, state: Any, observations: Observations) -> tuple[Any, Observations]:
        """As the inner agent gets them."""
        return self._inner_state(state), observations

    def _inner_state(self, state: Any) -> Any:
        if not self.inner_field:
            return state
        fields = state if isinstance(state, dict) else state._asdict()
        if self.inner_field not in fields:
            raise unknown_name(f"inner_field of {type(self).__name__}:", self.inner_field, fields)
        return fields[self.inner_field]

    def _with_inner_state(self, state: Any, inner: Any) -> Any:
        if not self.inner_field:
            return inner
        change = {self.inner_field: inner}
        return state | change if isinstance(state, dict) else state._replace(**change)


def method_of(
    agent: Any, name: str, state: Any, observations: Observations
) -> Callable[..., Any] | None:
    """That of the outermost agent which has it, already given its own state and observations."""
    while not hasattr(agent, name):
        if not isinstance(agent, Wrapper):
            return None
        agent, (state, observations) = agent.inner, agent._passed_on(state, observations)
    return functools.partial(getattr(agent, name), state, observations)


def standardizes(agent: Any) -> bool:
    """Whether a dataset's moments are of any use to it."""
    if isinstance(agent, Wrapper) and type(agent).standardized is Wrapper.standardized:
        return standardizes(agent.inner)
    return hasattr(agent, "standardized")
