"""Behaviour cloning. From pixels, as in V-D4RL: Lu et al., 2022 (arXiv 2206.04779)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from drqv2.agents.parts import offline, presets
from drqv2.agents.parts.base import Algorithm, Metrics, Observations, Params, Preset
from drqv2.agents.parts.settings import agent_settings
from drqv2.agents.parts.steps import fit
from drqv2.agents.parts.vision import augmented, make_encoder
from drqv2.batch import Batch
from drqv2.config.schema import AgentConfig
from drqv2.nn.distributions import Noisy, noisy_action
from drqv2.nn.encoder import Features
from drqv2.nn.heads import mlp, trunk
from drqv2.nn.transform import network
from drqv2.specs import Spec


@agent_settings
class BCConfig(AgentConfig):
    """The settings of behavior cloning. Each is a flag: --agent.NAME."""

    batch_size: int = 256
    learning_rate: float = 1e-4
    hidden_size: int = 256
    noise_start: float = 1.0
    noise_end: float = 0.1
    noise_steps: int = 100_000
    noise_clip: float = 0.0
    encoder: str = "drq"
    encoder_file: str = ""
    encoder_sha256: str = ""
    channels: int = 32
    trunk_size: int = 50
    augment: str = "shift"
    shift: int = 4
    # These are not in the paper.
    head_layer_norm: bool = False
    motion_gain: float = 0.0


class State(NamedTuple):
    encoder: Params  # Empty with states.
    actor: Params
    actor_optimizer: optax.OptState  # For the encoder too.


class BC(Algorithm):
    """Behavior cloning: an actor that is fitted to the stored actions, with no critic."""

    config_class, observes, offline = BCConfig, ("state", "pixels"), True
    config: BCConfig

    @staticmethod
    def preset(preset: str, task: str) -> Preset:
        if preset == "quick":
            own = {"updates": 10_000, "agent.head_layer_norm": True}
            return presets.QUICK_STATES | offline.QUICK_NOISE | own
        return dict(offline.PAPER)

    @staticmethod
    def pixel_preset(preset: str, task: str) -> Preset:
        quick = presets.QUICK_PIXELS | {"updates": 6000, "agent.shift": 1}
        return quick if preset == "quick" else dict(offline.VD4RL)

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
