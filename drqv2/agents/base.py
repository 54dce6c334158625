"""All that training knows of an agent."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Protocol, runtime_checkable

import jax

from drqv2.batch import Array, Batch
from drqv2.config.schema import AgentConfig
from drqv2.specs import BatchSpec, Spec


class Occasional(NamedTuple):
    """A metric that is averaged over those updates alone in which it was `measured`."""

    value: jax.Array
    measured: jax.Array


Params = Any  # A tree of arrays.
Observations = Mapping[str, Array]  # A batch of them, stacked.
Moments = Mapping[str, tuple[Array, Array]]  # Each vector's mean and standard deviation.
Metrics = dict[str, Any]  # Scalars, or Occasional ones. Each is averaged and logged.


class Agent(Protocol):
    """Pure functions over an explicit state, which is a tree of arrays. Training jits them."""

    batch_spec: BatchSpec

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
        observations: Observations,
        step: jax.Array,
        explore: bool,
    ) -> tuple[jax.Array, Any]:
        """An action for each observation, and the next carry."""

    def update(
        self, state: Any, batch: Batch, key: jax.Array, step: jax.Array
    ) -> tuple[Any, Metrics]:
        """Learns from one batch. `step` counts environment steps, or updates when offline."""


class Algorithm(Agent, Protocol):
    """An agent that `--agent` can name. Its class may also have:

    - `offline = True`, if it is meant to learn from a dataset.
    - A static `pixel_preset(preset, task)`: the dotted settings that go on top of `preset`'s
      when the observation is pixels.
    """

    config_class: ClassVar[type[AgentConfig]]
    observes: ClassVar[tuple[str, ...]]  # Values of --observation. The first is its default.

    def __init__(self, config: Any, spec: Spec) -> None:
        """Raises UserError if the agent cannot work with `spec`."""

    @staticmethod
    def preset(preset: str, task: str) -> dict[str, Any]:
        """The dotted settings in which `preset` differs from the defaults on `task`."""


@runtime_checkable
class Illustrator(Protocol):
    """An agent may also have this, which is called at each evaluation."""

    def pictures(self, state: Any, observations: Observations) -> dict[str, jax.Array]:
        """Images to log, as uint8 [height, width, channels], by name."""


@runtime_checkable
class Standardizer(Protocol):
    """An agent may also have this, which is called once, before the first update on a dataset."""

    def standardized(self, state: Any, moments: Moments) -> Any:
        """The state, having taken in the dataset's moments."""


def pictures_of(agent: Agent, state: Any, observations: Observations) -> dict[str, jax.Array]:
    return agent.pictures(state, observations) if isinstance(agent, Illustrator) else {}
