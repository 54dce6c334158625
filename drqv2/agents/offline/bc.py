"""Behaviour cloning. From pixels, as in V-D4RL: Lu et al., 2022 (arXiv 2206.04779)."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax

from drqv2.agents.base import Metrics, Observations, Params
from drqv2.agents.drqv2 import DrQV2Config
from drqv2.agents.offline.parts import (
    borrowed,
    drqv2_encoder,
)
from drqv2.agents.parts import (
    ActorCriticConfig,
    ShiftedEncoderConfig,
    minimize,
)
from drqv2.batch import Batch
from drqv2.config import offline_presets
from drqv2.config.schema import AgentConfig
from drqv2.config.settings import setting
from drqv2.nn.augmentations import random_shift
from drqv2.nn.distributions import noisy_action
from drqv2.nn.encoder import Features
from drqv2.nn.heads import mlp, trunk
from drqv2.nn.transform import network
from drqv2.specs import BatchSpec, Spec


@dataclass(frozen=True)
class BCConfig(ShiftedEncoderConfig, AgentConfig):
    batch_size: int = borrowed(ActorCriticConfig, "batch_size")
    learning_rate: float = borrowed(ActorCriticConfig, "learning_rate")
    hidden_size: int = setting(256, "Width of the hidden layers.", minimum=1, maximum=16_384)
    head_layer_norm: bool = borrowed(ActorCriticConfig, "head_layer_norm")
    noise_start: float = borrowed(DrQV2Config, "noise_start")
    noise_end: float = borrowed(DrQV2Config, "noise_end")
    noise_steps: int = borrowed(DrQV2Config, "noise_steps")
    noise_clip: float = setting(0.0, "The largest noise inside an update.", minimum=0)


class State(NamedTuple):
    encoder: Params  # Empty with states.
    actor: Params
    actor_optimizer: optax.OptState  # For the encoder too.


class BC:
    config_class: ClassVar[type[AgentConfig]] = BCConfig
    observes: ClassVar[tuple[str, ...]] = ("state", "pixels")
    offline = True
    preset = staticmethod(offline_presets.bc)
    pixel_preset = staticmethod(offline_presets.bc_from_pixels)

    def __init__(self, config: BCConfig, spec: Spec) -> None:
        self.config, self.spec = config, spec
        self.batch_spec = BatchSpec(config.batch_size, 1)

        def actor(features: Features) -> jax.Array:  # [B, A]
            x = trunk(features, config.trunk_size)
            return jnp.tanh(mlp(x, config.hidden_size, spec.action_size, config.head_layer_norm))

        self.encoder, self.actor = drqv2_encoder(config, spec, config.precision), network(actor)
        self.optimizer = optax.adam(config.learning_rate)
        self.noise_scale = optax.linear_schedule(
            config.noise_start, config.noise_end, config.noise_steps
        )

    def init(self, key: jax.Array) -> State:
        encoder_key, actor_key = jax.random.split(key)
        observation = self.spec.blank_observations(1)
        encoder = self.encoder.init(encoder_key, observation)
        actor = self.actor.init(actor_key, self.encoder.apply(encoder, observation))
        return State(encoder, actor, self.optimizer.init((encoder, actor)))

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
        mean = self.actor.apply(params["actor"], features)
        return noisy_action(key, mean, self.noise_scale(step)) if explore else mean, carry

    def update(
        self, state: State, batch: Batch, key: jax.Array, step: jax.Array
    ) -> tuple[State, Metrics]:
        augment_key, actor_key = jax.random.split(key)
        observation = random_shift(augment_key, batch.observation_after(0), self.config.shift)
        noise = self.noise_scale(step)
        return self.update_actor(state, observation, batch.action[:, 0], actor_key, noise)

    def update_actor(
        self,
        state: State,
        observation: Observations,
        stored: jax.Array,
        key: jax.Array,
        noise: jax.Array,
    ) -> tuple[State, Metrics]:
        """Trains the encoder too, since there is no critic."""

        def loss(params: tuple[Params, Params]) -> tuple[jax.Array, Metrics]:
            encoder, actor = params
            mean = self.actor.apply(actor, self.encoder.apply(encoder, observation))
            action = noisy_action(key, mean, noise, self.config.noise_clip)
            error = jnp.square(action - stored).mean()
            return error, {"actor_loss": error}

        (encoder, actor), optimizer, metrics = minimize(
            loss, (state.encoder, state.actor), self.optimizer, state.actor_optimizer
        )
        return State(encoder, actor, optimizer), metrics
