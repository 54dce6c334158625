"""Behaviour cloning. From pixels, as in V-D4RL: Lu et al., 2022 (arXiv 2206.04779)."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from drqv2.agents.online.drqv2 import DrQV2Config
from drqv2.agents.parts import offline as parts, presets
from drqv2.agents.parts.base import Algorithm, Metrics, Observations, Params, Preset
from drqv2.agents.parts.settings import ActorCriticConfig, AugmentedConfig, same_as
from drqv2.agents.parts.steps import fit
from drqv2.agents.parts.vision import augmented, make_encoder
from drqv2.batch import Batch
from drqv2.config.settings import setting
from drqv2.nn.distributions import Noisy, noisy_action
from drqv2.nn.encoder import Features
from drqv2.nn.heads import mlp, trunk
from drqv2.nn.transform import network
from drqv2.specs import Spec


@dataclass(frozen=True)
class BCConfig(AugmentedConfig):
    """The settings of behavior cloning. Each is a flag: --agent.NAME."""

    batch_size: int = same_as(ActorCriticConfig, "batch_size")
    learning_rate: float = same_as(ActorCriticConfig, "learning_rate")
    hidden_size: int = setting(256, "Width of the hidden layers.", minimum=1, maximum=16_384)
    head_layer_norm: bool = same_as(ActorCriticConfig, "head_layer_norm")
    noise_start: float = same_as(DrQV2Config, "noise_start")
    noise_end: float = same_as(DrQV2Config, "noise_end")
    noise_steps: int = same_as(DrQV2Config, "noise_steps")
    noise_clip: float = setting(0.0, "The limit of the action noise inside an update.", minimum=0)


class State(NamedTuple):
    encoder: Params  # Empty with states.
    actor: Params
    actor_optimizer: optax.OptState  # For the encoder too.


def _without_critic(settings: Preset) -> Preset:
    return presets.less(settings, "n_step", "discount", "target_rate", "reward_per_frame")


class BC(Algorithm):
    """Behavior cloning: an actor that is fitted to the stored actions, with no critic."""

    config_class, observes, offline = BCConfig, ("state", "pixels"), True
    config: BCConfig

    @staticmethod
    def preset(preset: str, task: str) -> Preset:
        if preset == "quick":
            return _without_critic(parts.QUICK) | parts.QUICK_NOISE
        return dict(parts.PAPER)

    @staticmethod
    def pixel_preset(preset: str, task: str) -> Preset:
        return _without_critic(parts.QUICK_PIXELS) if preset == "quick" else dict(parts.VD4RL)

    def __init__(self, config: BCConfig, spec: Spec) -> None:
        super().__init__(config, spec)

        def actor(features: Features) -> jax.Array:  # [B, A]
            x = trunk(features, config.trunk_size)
            return jnp.tanh(mlp(x, config.hidden_size, spec.action_size, config.head_layer_norm))

        self.encoder, self.actor = make_encoder(config, spec), network(actor)
        self.optimizer = optax.adam(config.learning_rate)
        self.noise_scale = optax.linear_schedule(
            config.noise_start, config.noise_end, config.noise_steps
        )

    def init(self, key: jax.Array) -> State:
        encoder, actor = self._initial_weights(key, "encoder", "actor")
        return State(encoder, actor, self.optimizer.init((encoder, actor)))

    def _actions(self, output: jax.Array, step: jax.Array) -> Noisy:
        return Noisy(output, self.noise_scale(step))

    def update(
        self, state: State, batch: Batch, key: jax.Array, step: jax.Array
    ) -> tuple[State, Metrics]:
        augment_key, actor_key = jax.random.split(key)
        observation = augmented(augment_key, batch.observation_after(0), self.config, self.spec)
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

        def loss(encoder: Params, actor: Params) -> tuple[jax.Array, Metrics]:
            mean = self.actor.apply(actor, self.encoder.apply(encoder, observation))
            action = noisy_action(key, mean, noise, self.config.noise_clip)
            error = jnp.square(action - stored).mean()
            return error, {"actor_loss": error}

        return fit(state, ["encoder", "actor"], loss, self.optimizer)
