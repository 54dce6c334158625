"""DrQ-v2: Yarats, Fergus, Lazaric and Pinto, 2021 (arXiv 2107.09645)."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from drqv2.agents.parts import presets
from drqv2.agents.parts.base import Algorithm, Metrics, Params, Preset
from drqv2.agents.parts.settings import (
    AugmentedConfig,
    DeterministicConfig,
    PrioritizedConfig,
    SVEAConfig,
)
from drqv2.agents.parts.steps import copied, critic_metrics, fit, move_targets, transition_of
from drqv2.agents.parts.vision import augmented, make_encoder, views_for_critic
from drqv2.batch import Batch, Transition
from drqv2.config import task_tables
from drqv2.config.settings import setting
from drqv2.nn.distributions import Noisy, noisy_action
from drqv2.nn.encoder import Features
from drqv2.nn.heads import mlp, trunk, twin_q
from drqv2.nn.transform import network
from drqv2.specs import Spec


@dataclass(frozen=True)
class DrQV2Config(SVEAConfig, PrioritizedConfig, AugmentedConfig, DeterministicConfig):
    """The settings of DrQ-v2. Each is a flag: --agent.NAME."""

    n_step: int = 3
    target_rate: float = 0.01
    noise_start: float = setting(1.0, "The action noise's first standard deviation.", minimum=0)
    noise_end: float = setting(0.1, "The action noise's final standard deviation.", minimum=0)
    noise_steps: int = setting(100_000, "Steps over which the noise falls.", minimum=1)
    noise_clip: float = setting(0.3, "The limit of the action noise inside an update.", minimum=0)


class State(NamedTuple):
    encoder: Params
    actor: Params
    critic: Params
    target_critic: Params
    critic_optimizer: optax.OptState  # For the encoder too.
    actor_optimizer: optax.OptState


class DrQV2(Algorithm):
    """DDPG from pixels, with random shifts, n-step returns and a schedule of exploration noise.

    Made from a config and a `Spec`. To change a loss, extend it and override `update_critic` or
    `update_actor`. Each metric that they return is logged.
    """

    config_class, observes = DrQV2Config, ("pixels", "state")
    config: DrQV2Config

    @staticmethod
    def preset(preset: str, task: str) -> Preset:
        if preset == "quick":
            noise = {"agent.noise_start": 0.8, "agent.noise_end": 0.15, "agent.noise_steps": 5000}
            return presets.QUICK_PIXELS | presets.QUICK_DETERMINISTIC | noise | {"agent.shift": 1}
        return {"env.action_repeat": 2} | task_tables.drqv2_on(task)

    def __init__(self, config: DrQV2Config, spec: Spec) -> None:
        super().__init__(config, spec)

        def actor(features: Features) -> jax.Array:  # The mean action before its tanh: [B, A].
            x = trunk(features, config.trunk_size)
            return mlp(x, config.hidden_size, spec.action_size, config.head_layer_norm)

        def critic(features: Features, action: jax.Array) -> jax.Array:  # [2, B]
            x = trunk(features, config.trunk_size)
            return twin_q(x, action, config.hidden_size, config.head_layer_norm)

        self.encoder = make_encoder(config, spec)
        self.actor, self.critic = network(actor), network(critic)
        self.optimizer = optax.adam(config.learning_rate)
        self.noise_scale = optax.linear_schedule(
            config.noise_start, config.noise_end, config.noise_steps
        )

    def init(self, key: jax.Array) -> State:
        encoder, actor, critic = self._initial_weights(key, "encoder", "actor", "critic")
        return State(
            encoder=encoder,
            actor=actor,
            critic=critic,
            target_critic=copied(critic),
            critic_optimizer=self.optimizer.init((encoder, critic)),
            actor_optimizer=self.optimizer.init(actor),
        )

    def _actions(self, output: jax.Array, step: jax.Array) -> Noisy:
        return Noisy(jnp.tanh(output), self.noise_scale(step))

    def update(
        self, state: State, batch: Batch, key: jax.Array, step: jax.Array
    ) -> tuple[State, Metrics]:
        augment_key, critic_key, actor_key = jax.random.split(key, 3)
        noise = self.noise_scale(step)
        transition = transition_of(batch, self.config, self.spec)
        transition = augmented(augment_key, transition, self.config, self.spec)
        state, features, metrics = self.update_critic(state, transition, critic_key, noise)
        state, actor_metrics = self.update_actor(state, features, actor_key, noise)
        state = self.update_target(state)
        return state, metrics | actor_metrics | {"noise_scale": noise}

    def update_critic(
        self, state: State, transition: Transition, key: jax.Array, noise: jax.Array
    ) -> tuple[State, Features, Metrics]:
        """Trains the encoder and the critic. Also returns the features from before this step."""
        next_features = self.encoder.apply(state.encoder, transition.next_observation)
        next_mean = jnp.tanh(self.actor.apply(state.actor, next_features))
        next_action = noisy_action(key, next_mean, noise, self.config.noise_clip)
        next_q = self.critic.apply(state.target_critic, next_features, next_action)
        target = transition.reward + transition.discount * next_q.min(axis=0)

        seen = views_for_critic(key, transition.observation, self.config, self.spec)
        size = len(target)
        views = len(jax.tree.leaves(seen)[0]) // size  # 2 with SVEA, and otherwise 1.

        def loss(encoder: Params, critic: Params) -> tuple[jax.Array, tuple[Features, Metrics]]:
            features = self.encoder.apply(encoder, seen)
            q = self.critic.apply(critic, features, jnp.tile(transition.action, (views, 1)))
            error, metrics = self._critic_loss(q.reshape(-1, size), target)
            if views > 1:  # The actor and the logs get the plain view.
                features, q = jax.tree.map(lambda x: x[:size], features), q[:, :size]
            metrics |= critic_metrics(error / views, q, target, transition.reward)
            more = self._features_loss(state, features, transition.action)
            return error / views + more, (features, metrics)

        state, (features, metrics) = fit(state, ["encoder", "critic"], loss, self.optimizer)
        return state, features, metrics

    def _features_loss(self, state: State, features: Features, stored: jax.Array) -> Any:
        """What else trains the encoder."""
        return 0.0

    def update_actor(
        self, state: State, features: Features, key: jax.Array, noise: jax.Array
    ) -> tuple[State, Metrics]:
        """Trains the actor to raise Q. `noise` is the scale of the noise on its actions."""

        def loss(actor: Params) -> tuple[jax.Array, Metrics]:
            pre_tanh = self.actor.apply(actor, features)
            action = noisy_action(key, jnp.tanh(pre_tanh), noise, self.config.noise_clip)
            q = self.critic.apply(state.critic, features, action).min(axis=0)
            value = -q.mean() + self.config.saturation_penalty * jnp.square(pre_tanh).mean()
            return value, {"actor_loss": value}

        return fit(state, ["actor"], loss, self.optimizer)

    def update_target(self, state: State) -> State:
        """Moves the target critic a little toward the critic."""
        return move_targets(state, ["critic"], self.config.target_rate)
