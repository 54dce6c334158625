"""IQL: Kostrikov, Nair and Levine, 2021 (arXiv 2110.06169). Images go through DrQ-v2's encoder."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from drqv2.agents.parts import offline
from drqv2.agents.parts.base import Metrics, Params, Preset
from drqv2.agents.parts.offline import WeightedCloning
from drqv2.agents.parts.settings import agent_settings
from drqv2.agents.parts.steps import critic_metrics, fit, move_targets, transition_of
from drqv2.agents.parts.vision import augmented, make_encoder
from drqv2.batch import Batch, Transition
from drqv2.config.schema import AgentConfig
from drqv2.config.settings import setting
from drqv2.nn.distributions import Gaussian
from drqv2.nn.encoder import Features
from drqv2.nn.heads import mlp, shared_log_std, trunk, twin_q
from drqv2.nn.transform import network
from drqv2.specs import Spec


@agent_settings
class IQLConfig(AgentConfig):
    """The settings of IQL. Each is a flag: --agent.NAME."""

    batch_size: int = 256
    n_step: int = 1
    discount: float = 0.99
    learning_rate: float = 3e-4
    target_rate: float = 0.005
    hidden_size: int = 256
    expectile: float = setting(0.7, "The expectile of Q that V learns: tau.", above=0, maximum=1)
    inverse_temperature: float = setting(3.0, "Multiplies the advantage: beta.", minimum=0)
    max_weight: float = 100.0
    decay_updates: int = setting(
        1_000_000, "Updates over which the actor's learning rate falls. 0 for never.", minimum=0
    )
    encoder: str = "drq"
    encoder_file: str = ""
    encoder_sha256: str = ""
    channels: int = 32
    trunk_size: int = 50
    augment: str = "shift"
    shift: int = 4
    # These are not in the paper.
    reward_per_frame: bool = False
    head_layer_norm: bool = False
    motion_gain: float = 0.0
    decay_floor: float = setting(
        0.1, "The share of the actor's rate that is left after decay_updates.", minimum=0, maximum=1
    )


class State(NamedTuple):
    encoder: Params  # Empty with states.
    actor: Params
    critic: Params
    value: Params
    target_critic: Params
    critic_optimizer: optax.OptState  # For the encoder too.
    actor_optimizer: optax.OptState
    value_optimizer: optax.OptState


class IQL(WeightedCloning):
    """Implicit Q-learning, which never asks the critic about an action outside the data."""

    config_class = IQLConfig
    config: IQLConfig

    @staticmethod
    def preset(preset: str, task: str) -> Preset:
        if preset == "quick":
            own = {"agent.inverse_temperature": 10.0, "agent.expectile": 0.9}
            return offline.QUICK | own | {"agent.decay_updates": offline.QUICK["updates"]}
        return dict(offline.PAPER)

    @staticmethod
    def pixel_preset(preset: str, task: str) -> Preset:
        if preset == "quick":
            return offline.QUICK_PIXELS | {"agent.decay_updates": offline.QUICK_PIXELS["updates"]}
        return offline.PAPER_PIXELS | {"agent.decay_updates": 550_000}

    def __init__(self, config: IQLConfig, spec: Spec) -> None:
        super().__init__(config, spec)
        size, norm = config.hidden_size, config.head_layer_norm

        def actor(features: Features) -> Gaussian:
            mean = jnp.tanh(mlp(trunk(features, config.trunk_size), size, spec.action_size, norm))
            return Gaussian(mean, jnp.clip(shared_log_std(mean), -5, 2))

        def critic(features: Features, action: jax.Array) -> jax.Array:  # [2, B]
            return twin_q(trunk(features, config.trunk_size), action, size, norm)

        def value(features: Features) -> jax.Array:  # [B]
            return mlp(trunk(features, config.trunk_size), size, 1, norm)[:, 0]

        self.encoder = make_encoder(config, spec)
        self.actor, self.critic, self.value = network(actor), network(critic), network(value)
        rate, updates = config.learning_rate, config.decay_updates
        self.optimizer = optax.adam(rate)
        self.actor_optimizer = optax.adam(
            optax.cosine_decay_schedule(rate, updates, config.decay_floor) if updates else rate
        )

    def init(self, key: jax.Array) -> State:
        fields = self._initial_fields(key, "value")
        return State(**fields, value_optimizer=self.optimizer.init(fields["value"]))

    def update(
        self, state: State, batch: Batch, key: jax.Array, step: jax.Array
    ) -> tuple[State, Metrics]:
        transition = transition_of(batch, self.config, self.spec)
        transition = augmented(key, transition, self.config, self.spec)
        features = self.encoder.apply(state.encoder, transition.observation)
        q = self.critic.apply(state.target_critic, features, transition.action).min(axis=0)
        state, value_metrics = self.update_value(state, features, q)
        state, actor_metrics = self.update_actor(state, features, transition.action, q)
        state, _, metrics = self.update_critic(state, transition)
        return self.update_target(state), metrics | value_metrics | actor_metrics

    def update_value(self, state: State, features: Features, q: jax.Array) -> tuple[State, Metrics]:
        expectile = self.config.expectile

        def loss(value: Params) -> tuple[jax.Array, Metrics]:
            v = self.value.apply(value, features)
            error = (jnp.where(q > v, expectile, 1 - expectile) * jnp.square(q - v)).mean()
            return error, {"value_loss": error, "value": v.mean()}

        return fit(state, ["value"], loss, self.optimizer)

    def update_actor(
        self, state: State, features: Features, stored: jax.Array, q: jax.Array
    ) -> tuple[State, Metrics]:
        config, advantage = self.config, q - self.value.apply(state.value, features)
        weight = jnp.minimum(jnp.exp(config.inverse_temperature * advantage), config.max_weight)

        def loss(actor: Params) -> tuple[jax.Array, Metrics]:
            log_prob = self.actor.apply(actor, features).log_prob(stored)
            value = -(weight * log_prob).mean()
            return value, {"actor_loss": value, "log_likelihood": log_prob.mean()}

        state, metrics = fit(state, ["actor"], loss, self.actor_optimizer)
        return state, metrics | {"advantage": advantage.mean()}

    def update_critic(
        self, state: State, transition: Transition
    ) -> tuple[State, Features, Metrics]:
        next_features = self.encoder.apply(state.encoder, transition.next_observation)
        next_value = self.value.apply(state.value, next_features)
        target = transition.reward + transition.discount * next_value

        def loss(encoder: Params, critic: Params) -> tuple[jax.Array, tuple[Features, Metrics]]:
            features = self.encoder.apply(encoder, transition.observation)
            q = self.critic.apply(critic, features, transition.action)
            error = jnp.square(q - target).mean(axis=1).sum()
            return error, (features, critic_metrics(error, q, target, transition.reward))

        state, (features, metrics) = fit(state, ["encoder", "critic"], loss, self.optimizer)
        return state, features, metrics

    def update_target(self, state: State) -> State:
        return move_targets(state, ["critic"], self.config.target_rate)
