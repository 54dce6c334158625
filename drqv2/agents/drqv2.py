"""DrQ-v2: Yarats, Fergus, Lazaric and Pinto, 2021 (arXiv 2107.09645)."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax

from drqv2.agents.base import Metrics, Observations, Params
from drqv2.agents.parts import (
    DeterministicConfig,
    ShiftedEncoderConfig,
    critic_metrics,
    minimize,
    transition_of,
)
from drqv2.batch import Batch, Transition
from drqv2.config import presets
from drqv2.config.schema import AgentConfig
from drqv2.config.settings import setting
from drqv2.nn.augmentations import shift_transition
from drqv2.nn.distributions import noisy_action
from drqv2.nn.encoder import Features, check_image_sizes, encode
from drqv2.nn.heads import mlp, trunk, twin_q
from drqv2.nn.transform import network
from drqv2.specs import BatchSpec, Spec


@dataclass(frozen=True)
class DrQV2Config(ShiftedEncoderConfig, DeterministicConfig):
    n_step: int = 3
    target_rate: float = 0.01
    noise_start: float = setting(1.0, "The action noise's scale at first.", minimum=0)
    noise_end: float = setting(0.1, "The action noise's scale at last.", minimum=0)
    noise_steps: int = setting(100_000, "Steps over which the noise falls.", minimum=1)
    noise_clip: float = setting(0.3, "The largest noise inside an update.", minimum=0)


class State(NamedTuple):
    encoder: Params
    actor: Params
    critic: Params
    target_critic: Params
    critic_optimizer: optax.OptState  # For the encoder too.
    actor_optimizer: optax.OptState


class DrQV2:
    config_class: ClassVar[type[AgentConfig]] = DrQV2Config
    observes: ClassVar[tuple[str, ...]] = ("pixels", "state")
    preset = staticmethod(presets.drqv2)

    def __init__(self, config: DrQV2Config, spec: Spec) -> None:
        check_image_sizes(spec, config.shift)
        self.config, self.spec = config, spec
        self.batch_spec = BatchSpec(config.batch_size, config.n_step)

        def encoder(observation: Observations) -> Features:
            return encode(
                observation, config.channels, spec.frame_stack, config.motion_gain, config.precision
            )

        def actor(features: Features) -> jax.Array:  # The mean action before its tanh: [B, A].
            x = trunk(features, config.trunk_size)
            return mlp(x, config.hidden_size, spec.action_size, config.head_layer_norm)

        def critic(features: Features, action: jax.Array) -> jax.Array:  # [2, B]
            x = trunk(features, config.trunk_size)
            return twin_q(x, action, config.hidden_size, config.head_layer_norm)

        self.encoder, self.actor, self.critic = network(encoder), network(actor), network(critic)
        self.optimizer = optax.adam(config.learning_rate)
        self.noise_scale = optax.linear_schedule(
            config.noise_start, config.noise_end, config.noise_steps
        )

    def init(self, key: jax.Array) -> State:
        encoder_key, actor_key, critic_key = jax.random.split(key, 3)
        observation = self.spec.blank_observations(1)
        encoder = self.encoder.init(encoder_key, observation)
        features = self.encoder.apply(encoder, observation)
        actor = self.actor.init(actor_key, features)
        critic = self.critic.init(critic_key, features, self.actor.apply(actor, features))
        return State(
            encoder=encoder,
            actor=actor,
            critic=critic,
            target_critic=jax.tree.map(jnp.copy, critic),
            critic_optimizer=self.optimizer.init((encoder, critic)),
            actor_optimizer=self.optimizer.init(actor),
        )

    def policy_params(self, state: State) -> Params:
        return {"encoder": state.encoder, "actor": state.actor}

    def initial_carry(self, count: int) -> tuple[()]:
        return ()

    def act(
        self,
        params: Params,
        carry: tuple[()],
        key: jax.Array,
        observations: Observations,
        step: jax.Array,
        explore: bool,
    ) -> tuple[jax.Array, tuple[()]]:
        features = self.encoder.apply(params["encoder"], observations)
        mean = jnp.tanh(self.actor.apply(params["actor"], features))
        return noisy_action(key, mean, self.noise_scale(step)) if explore else mean, carry

    def update(
        self, state: State, batch: Batch, key: jax.Array, step: jax.Array
    ) -> tuple[State, Metrics]:
        augment_key, critic_key, actor_key = jax.random.split(key, 3)
        noise = self.noise_scale(step)
        transition = transition_of(batch, self.config, self.spec)
        transition = shift_transition(augment_key, transition, self.config.shift)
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

        def loss(params: tuple[Params, Params]) -> tuple[jax.Array, tuple[Features, Metrics]]:
            encoder, critic = params
            features = self.encoder.apply(encoder, transition.observation)
            q = self.critic.apply(critic, features, transition.action)
            error = jnp.square(q - target).mean(axis=1).sum()
            return error, (features, critic_metrics(error, q, target, transition.reward))

        (encoder, critic), optimizer, (features, metrics) = minimize(
            loss, (state.encoder, state.critic), self.optimizer, state.critic_optimizer
        )
        state = state._replace(encoder=encoder, critic=critic, critic_optimizer=optimizer)
        return state, features, metrics

    def update_actor(
        self, state: State, features: Features, key: jax.Array, noise: jax.Array
    ) -> tuple[State, Metrics]:
        def loss(actor: Params) -> tuple[jax.Array, Metrics]:
            pre_tanh = self.actor.apply(actor, features)
            action = noisy_action(key, jnp.tanh(pre_tanh), noise, self.config.noise_clip)
            q = self.critic.apply(state.critic, features, action).min(axis=0)
            value = -q.mean() + self.config.saturation_penalty * jnp.square(pre_tanh).mean()
            return value, {"actor_loss": value}

        actor, optimizer, metrics = minimize(
            loss, state.actor, self.optimizer, state.actor_optimizer
        )
        return state._replace(actor=actor, actor_optimizer=optimizer), metrics

    def update_target(self, state: State) -> State:
        moved = optax.incremental_update(state.critic, state.target_critic, self.config.target_rate)
        return state._replace(target_critic=moved)
