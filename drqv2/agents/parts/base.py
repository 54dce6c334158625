"""All that training knows of an agent, and what the algorithms here start from."""

import abc
import functools
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, cast

import jax
import jax.numpy as jnp

from drqv2.batch import Array, Batch
from drqv2.config.schema import AgentConfig
from drqv2.errors import UserError
from drqv2.nn.distributions import Actions
from drqv2.nn.transform import Network
from drqv2.sampling.draws import Draw, Priorities, Samples
from drqv2.sampling.selectors import Prioritized
from drqv2.specs import BatchSpec, Spec


class Occasional(NamedTuple):
    """A metric that is averaged over those updates alone in which it was `measured`."""

    value: jax.Array
    measured: jax.Array


Params = Any  # A tree of arrays.
Observations = Mapping[str, Array]  # A batch of them, stacked.
Moments = Mapping[str, tuple[Array, Array]]  # Each vector's mean and standard deviation.
Metrics = dict[str, Any]  # Scalars, or Occasional ones. Each is averaged and logged.
Preset = dict[str, Any]  # Dotted settings.
Weight = jax.Array | float  # [B] importance weights, or 1.0 for a uniform batch.
TD_ERRORS = "td_errors"  # Among the metrics of an update that was given weights.
_LEAST_PRIORITY = 1e-6


class Agent(abc.ABC):
    """Pure functions over an explicit state, which is a tree of arrays. Training compiles them.

    A user's agent needs these members, and not this base class. Any agent may also have:

    - `pictures(state, observations)`: uint8 [H, W, C] images by name, logged at each evaluation.
    - `standardized(state, moments)`: the state, having taken in a dataset's `Moments`. It is
      called once, before the first update on that dataset.
    - A static `pixel_preset(preset, task)`: the settings that go on top of `preset`'s when the
      observation is pixels.
    - `draws`, a dict of `Draw`, and `learn(state, samples, key, step)`. Training then calls that in
      place of `update`, with a `Sample` for each draw. It returns priorities after the metrics.
    - With those, `recorded(carry)`: arrays by name, which are stored with the actions.
    - `critic_values(state, observations, actions)`: the discounted return that it expects from
      each, [B], in the task's own units. Evaluations hold it against what follows, as `q_bias`.
    - `actor_actions(state, observations)`: the actor's noiseless [B, A], for the health metrics of
      an agent whose `act` searches. None if it has no actor.
    """

    config_class: ClassVar[type[AgentConfig]]
    observes: ClassVar[tuple[str, ...]]  # Values of --observation. The first is its default.
    preset: ClassVar[Any]  # A static (preset, task) -> Preset: how that differs from the defaults.
    offline = False  # Whether it is meant to learn from a dataset.
    asymmetric = False  # Whether it takes a privileged vector, for its critic.
    batch_spec: BatchSpec

    @abc.abstractmethod
    def init(self, key: jax.Array) -> Any:
        """The training state before any update."""

    @abc.abstractmethod
    def policy_params(self, state: Any) -> Params:
        """The part of the state that acting needs."""

    def initial_carry(self, count: int) -> Any:
        """What `act` remembers, for `count` environments at the start of an episode."""
        return ()

    @abc.abstractmethod
    def act(
        self,
        params: Params,
        carry: Any,
        key: jax.Array,
        observations: Observations,
        step: jax.Array,
        explore: bool,
    ) -> tuple[jax.Array, Any]:
        """An action in [-1, 1] for each observation, and the next carry."""

    @abc.abstractmethod
    def update(
        self, state: Any, batch: Batch, key: jax.Array, step: jax.Array
    ) -> tuple[Any, Metrics]:
        """Learns from one batch. `step` counts environment steps, or updates when offline."""


class Algorithm(Agent):
    """An agent that acts with its network `actor`, on what its `encoder` gives if it has one.

    Its state is a NamedTuple, in which a network's weights have the network's name.
    """

    encoder: Network
    actor: Network
    critic: Network

    def __init__(self, config: Any, spec: Spec) -> None:
        self.config, self.spec = config, spec
        self.batch_spec = BatchSpec(config.batch_size, getattr(config, "n_step", 1))

    @functools.cached_property
    def draws(self) -> dict[str, Draw]:
        """With `prioritized_replay`, the batch that `update` takes. An agent may set others."""
        if not getattr(config := self.config, "prioritized_replay", False):
            return {}
        by_error = Prioritized(config.priority_exponent, config.importance_exponent)
        return {"batch": Draw(*self.batch_spec, by_error)}

    def update(
        self, state: Any, batch: Batch, key: jax.Array, step: jax.Array
    ) -> tuple[Any, Metrics]:
        """An agent that sets `draws` may have `learn` in place of this."""
        raise UserError(
            f"{type(self).__name__} has no `update`. Add one, or if it has draws, call its `learn`."
        )

    def learn(
        self, state: Any, samples: Samples, key: jax.Array, step: jax.Array
    ) -> tuple[Any, Metrics, Priorities]:
        """With `prioritized_replay`: `update`, given the batch's importance weights."""
        name, update = type(self).__name__, cast(Any, self.update)
        if samples.keys() != {"batch"} or not getattr(self.config, "prioritized_replay", False):
            raise UserError(f"{name} has draws, but no method `learn`. Add one.")
        remedy = (
            "Leave out agent.prioritized_replay, or let its `update` and `update_critic` take "
            f"`weight`, and return the metric `{TD_ERRORS}`."
        )
        batch, weight = samples["batch"].batch, samples["batch"].weight
        try:
            state, metrics = update(state, batch, key, step, weight=weight)
        except TypeError as error:
            if "argument 'weight'" not in str(error):
                raise
            raise UserError(f"{name} takes no importance weights. {remedy}") from error
        if TD_ERRORS not in metrics:
            raise UserError(f"{name} gives no priorities. {remedy}")
        return state, metrics, {"batch": abs(metrics.pop(TD_ERRORS)) + _LEAST_PRIORITY}

    def policy_params(self, state: Any) -> Params:
        return {key: getattr(state, key) for key in ("encoder", "actor") if hasattr(state, key)}

    def act(
        self,
        params: Params,
        carry: Any,
        key: jax.Array,
        observations: Observations,
        step: jax.Array,
        explore: bool,
    ) -> tuple[jax.Array, Any]:
        output = self.actor.apply(params["actor"], self._actors_input(params, observations))
        return self._actions(output, step).choose(key, explore), carry

    def critic_values(
        self, state: Any, observations: Observations, actions: jax.Array
    ) -> jax.Array | None:
        """The discounted return that the critic expects, [B]. None if there is no such critic."""
        if not hasattr(state, "critic"):
            return None
        seen = self._actors_input(state._asdict(), observations)
        q = self._expected(self.critic.apply(state.critic, seen, actions))
        if q.shape[-1] != len(actions):  # A subclass has a critic of another kind.
            return None
        return self._in_the_tasks_units(q.reshape(-1, len(actions)).mean(axis=0))

    def _expected(self, output: jax.Array) -> jax.Array:
        """[B] or [heads, B], for a critic whose output is not that already."""
        return output

    def _in_the_tasks_units(self, value: jax.Array) -> jax.Array:
        per_frame = getattr(self.config, "reward_per_frame", False)
        return value * self.spec.action_repeat if per_frame else value

    def _actors_input(self, params: Params, observations: Observations) -> Any:
        has_encoder = "encoder" in params
        return self.encoder.apply(params["encoder"], observations) if has_encoder else observations

    def _actions(self, output: Any, step: jax.Array) -> Actions:
        """The distribution to act with, for an actor whose output is not that already."""
        actions: Actions = output
        return actions

    def _initial_weights(self, key: jax.Array, *networks: str) -> list[Params]:
        """For each of the attributes so named. Only the critic takes an action too."""
        seen, weights = self.spec.blank_observations(1), []
        for name, its_key in zip(networks, jax.random.split(key, len(networks)), strict=True):
            action = [jnp.zeros((1, self.spec.action_size))] if name == "critic" else []
            weights.append(getattr(self, name).init(its_key, seen, *action))
            if name == "encoder":
                seen = self.encoder.apply(weights[-1], seen)
        return weights


def reads_reward(agent: Any) -> bool:
    """Whether a batch's `reward` is of any use to it."""
    inner = getattr(agent, "inner", None)
    return getattr(agent, "_reads_reward", True) and (inner is None or reads_reward(inner))


def pictures_of(agent: Any, state: Any, observations: Observations) -> dict[str, jax.Array]:
    return agent.pictures(state, observations) if hasattr(agent, "pictures") else {}
