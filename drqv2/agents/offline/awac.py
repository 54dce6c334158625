"""AWAC: Nair, Gupta, Dalal and Levine, 2020 (arXiv 2006.09359).

Images go through DrQ-v2's encoder.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from drqv2.agents.parts import offline
from drqv2.agents.parts.base import Metrics, Params, Preset
from drqv2.agents.parts.offline import WeightedCloning, q_of_each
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
class AWACConfig(AgentConfig):
    """The settings of AWAC. Each is a flag: --agent.NAME."""

    batch_size: int = 1024
    n_step: int = 1
    discount: float = 0.99
    learning_rate: float = 3e-4
    target_rate: float = 0.005
    hidden_size: int = 256
    advantage_temperature: float = 2.0
    actor_layers: int = setting(4, "Hidden layers in the actor.", minimum=1, maximum=16)
    actor_weight_decay: float = setting(1e-4, "L2 decay of the actor's weights.", minimum=0)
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


class State(NamedTuple):
    encoder: Params  # Empty with states.
    actor: Params
    critic: Params
    target_critic: Params
    critic_optimizer: optax.OptState  # For the encoder too.
    actor_optimizer: optax.OptState


class AWAC(WeightedCloning):
    """An actor-critic whose actor clones the stored actions, weighted by their advantage."""

    config_class = AWACConfig
    config: AWACConfig

    @staticmethod
    def preset(preset: str, task: str) -> Preset:
        if preset == "quick":
            return offline.QUICK | {
                "agent.advantage_temperature": 0.1,
                "agent.actor_layers": 2,
                "agent.batch_size": 256,
                "agent.n_step": 1,
                "agent.learning_rate": 5e-4,
            }
        return offline.PAPER | {"updates": 50_000}

    @staticmethod
    def pixel_preset(preset: str, task: str) -> Preset:
        if preset == "quick":
            return dict(offline.QUICK_PIXELS)
        return offline.PAPER_PIXELS | {"agent.batch_size": 256}

    def __init__(self, config: AWACConfig, spec: Spec) -> None:
        super().__init__(config, spec)
        size, norm = config.hidden_size, config.head_layer_norm

        def actor(features: Features) -> Gaussian:
            x = trunk(features, config.trunk_size)
            mean = jnp.tanh(mlp(x, size, spec.action_size, norm, layers=config.actor_layers))
            return Gaussian(mean, -6 + 6 * jax.nn.sigmoid(shared_log_std(mean)))

        def critic(features: Features, action: jax.Array) -> jax.Array:  # [2, B]
            return twin_q(trunk(features, config.trunk_size), action, size, norm)

        self.encoder = make_encoder(config, spec)
        self.actor, self.critic = network(actor), network(critic)
        self.optimizer = optax.adam(config.learning_rate)
        decay = optax.add_decayed_weights(config.actor_weight_decay)  # Before Adam, as in PyTorch.
        self.actor_optimizer = optax.chain(decay, self.optimizer)

    def init(self, key: jax.Array) -> State:
        return State(**self._initial_fields(key))

    def update(
        self, state: State, batch: Batch, key: jax.Array, step: jax.Array
    ) -> tuple[State, Metrics]:
        augment_key, critic_key, advantage_key = jax.random.split(key, 3)
        transition = transition_of(batch, self.config, self.spec)
        transition = augmented(augment_key, transition, self.config, self.spec)
        old = state  # Both losses are taken before either step.
        state, features, metrics = self.update_critic(state, transition, critic_key)
        advantage = self.advantage(old, features, transition.action, advantage_key)
        state, actor_metrics = self.update_actor(state, features, transition.action, advantage)
        return self.update_target(state), metrics | actor_metrics

    def update_critic(
        self, state: State, transition: Transition, key: jax.Array
    ) -> tuple[State, Features, Metrics]:
        next_features = self.encoder.apply(state.encoder, transition.next_observation)
        next_action = self.actor.apply(state.actor, next_features).sample(key)
        next_q = self.critic.apply(state.target_critic, next_features, next_action)
        target = transition.reward + transition.discount * next_q.min(axis=0)

        def loss(encoder: Params, critic: Params) -> tuple[jax.Array, tuple[Features, Metrics]]:
            features = self.encoder.apply(encoder, transition.observation)
            q = self.critic.apply(critic, features, transition.action)
            error = jnp.square(q - target).mean(axis=1).sum()
            return error, (features, critic_metrics(error, q, target, transition.reward))

        state, (features, metrics) = fit(state, ["encoder", "critic"], loss, self.optimizer)
        return state, features, metrics

    def advantage(
        self, state: State, features: Features, stored: jax.Array, key: jax.Array
    ) -> jax.Array:
        actions = jnp.stack([stored, self.actor.apply(state.actor, features).sample(key)])
        q = q_of_each(self.critic, state.critic, features, actions).min(axis=1)
        return q[0] - q[1]

    def update_actor(
        self, state: State, features: Features, stored: jax.Array, advantage: jax.Array
    ) -> tuple[State, Metrics]:
        weight = len(advantage) * jax.nn.softmax(advantage / self.config.advantage_temperature)

        def loss(actor: Params) -> tuple[jax.Array, Metrics]:
            log_prob = self.actor.apply(actor, features).log_prob(stored)
            value = -(weight * log_prob).mean()
            return value, {"actor_loss": value, "log_likelihood": log_prob.mean()}

        state, metrics = fit(state, ["actor"], loss, self.actor_optimizer)
        return state, metrics | {"advantage": advantage.mean()}

    def update_target(self, state: State) -> State:
        return move_targets(state, ["critic"], self.config.target_rate)
