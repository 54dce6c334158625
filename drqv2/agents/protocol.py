"""All that training knows of an agent."""

from collections.abc import Mapping
from typing import Any, ClassVar, Protocol

import jax

from drqv2.batch import Batch
from drqv2.config.schema import AgentConfig
from drqv2.specs import BatchSpec, Spec

Params = Any  # A tree of arrays.
Metrics = dict[str, jax.Array]  # Scalars. Each is averaged and logged.


class Agent(Protocol):
    """Pure functions over an explicit state, which is a tree of arrays. Training jits them."""

    config_class: ClassVar[type[AgentConfig]]
    batch_spec: BatchSpec

    def __init__(self, config: Any, spec: Spec) -> None:
        """Raises UserError if the agent cannot work with `spec`."""

    @staticmethod
    def preset(preset: str, task: str) -> dict[str, Any]:
        """The dotted settings in which `preset` differs from the defaults on `task`."""

    def init(self, key: jax.Array) -> Any:
        """The training state before any update."""

    def policy_params(self, state: Any) -> Params:
        """The part of the state that acting needs."""

    def initial_carry(self, count: int) -> Any:
        """What `act` remembers, for `count` environments at the start of an episode."""

    def act(
        self,
        params: Params,
        carry: Any,
        key: jax.Array,
        observations: Mapping[str, jax.Array],
        step: jax.Array,
        explore: bool,
    ) -> tuple[jax.Array, Any]:
        """An action for each observation, and the next carry."""

    def update(
        self, state: Any, batch: Batch, key: jax.Array, step: jax.Array
    ) -> tuple[Any, Metrics]:
        """Learns from one batch. `step` counts the steps taken in the environment."""
