"""SAC-AE: Yarats et al., 2019 (arXiv 1910.01741). SAC, whose encoder is an autoencoder's too."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from drqv2.agents.online import drq
from drqv2.agents.online.sac import SAC, State as SACState
from drqv2.agents.parts.base import Metrics, Observations, Params, Preset
from drqv2.agents.parts.settings import agent_settings
from drqv2.agents.parts.steps import minimize, transition_of
from drqv2.agents.parts.vision import make_encoder
from drqv2.agents.parts.wrapper import Wrapper
from drqv2.batch import Batch
from drqv2.config.schema import AgentConfig
from drqv2.config.settings import setting
from drqv2.nn.decoder import decode
from drqv2.nn.encoder import delta_orthogonal
from drqv2.nn.heads import trunk, trunk_params
from drqv2.nn.transform import network
from drqv2.specs import Spec


@agent_settings
class SACAEConfig(AgentConfig):
    """The settings of SAC-AE. Each is a flag: --agent.NAME."""

    batch_size: int = 128
    n_step: int = 1
    discount: float = 0.99
    learning_rate: float = 1e-3
    target_rate: float = 0.01
    target_every: int = 2
    actor_every: int = 2
    hidden_size: int = 1024
    temperature: float = 0.1
    temperature_learning_rate: float = 1e-4
    temperature_momentum: float = 0.5
    min_log_std: float = -10.0
    encoder_target_rate: float = setting(
        0.05, "How far the target encoder and trunk move.", above=0, maximum=1
    )
    latent_penalty: float = setting(1e-6, "Weight of half the latent's squared norm.", minimum=0)
    decoder_weight_decay: float = setting(1e-7, "L2 decay of the decoder.", minimum=0)
    delta_orthogonal: bool = setting(
        True, "The encoder's kernels start as their centres alone, on pixels from 0 to 1."
    )
    encoder: str = "drq"
    encoder_file: str = ""
    encoder_sha256: str = ""
    channels: int = 32
    trunk_size: int = 50
    # These are not in the paper.
    reward_per_frame: bool = False
    head_layer_norm: bool = False
    motion_gain: float = 0.0
    autoencoder_images: int = setting(
        0, "How many of a batch's observations are reconstructed. 0 for all.", minimum=0
    )
    centred_images: bool = setting(
        False, "Reconstruct only how each image differs from its batch's mean image."
    )


class State(NamedTuple):
    sac: SACState
    decoder: Params
    autoencoder_optimizer: optax.OptState


def dequantized(key: jax.Array, images: jax.Array) -> jax.Array:
    """Five bits of each value, with noise in place of the other three, in [-0.5, 0.5)."""
    return (images // 8 + jax.random.uniform(key, images.shape)) / 32 - 0.5


class SACAE(Wrapper):
    """SAC from pixels, whose encoder also learns to reconstruct the images."""

    config_class, observes = SACAEConfig, ("pixels",)
    inner_field = "sac"

    @staticmethod
    def preset(preset: str, task: str) -> Preset:
        if preset != "quick":
            own = {"frames": 1_000_000, "first_updates": drq.RANDOM_STEPS, "updates_per_step": 1.0}
            return drq.paper_on(task) | own
        return drq.QUICK | {
            "agent.motion_gain": 15.0,
            "agent.actor_every": 1,
            # With no shift it needs a smoother encoder, and more frames, and so cheaper updates.
            "frames": 380_000,
            "agent.hidden_size": 128,
            "agent.encoder": "blurred",
            "agent.delta_orthogonal": False,
            "agent.autoencoder_images": 8,
            "agent.centred_images": True,
        }

    def __init__(self, config: SACAEConfig, spec: Spec) -> None:
        self.config, self.spec = config, spec
        start = {"black": 0.0, "init": delta_orthogonal} if config.delta_orthogonal else {}
        encoder = make_encoder(config, spec, **start)
        self.sac = SAC(config, spec, encoder, config.trunk_size)
        super().__init__(self.sac)
        self.trunk = network(lambda features: trunk(features, config.trunk_size))
        self.decoder = network(lambda latent: decode(latent, spec, config.channels))
        # Over (encoder, the critic's trunk, decoder).
        decay = optax.add_decayed_weights(config.decoder_weight_decay, mask=(False, False, True))
        self.optimizer = optax.chain(decay, optax.adam(config.learning_rate))

    def init(self, key: jax.Array) -> State:
        sac_key, decoder_key = jax.random.split(key)
        sac = self.sac.init(sac_key)
        latent = self.latent(sac.encoder, sac.critic, self.spec.blank_observations(1))
        decoder = self.decoder.init(decoder_key, latent)
        params = (sac.encoder, trunk_params(sac.critic), decoder)
        return State(sac, decoder, self.optimizer.init(params))

    def update(
        self, state: State, batch: Batch, key: jax.Array, step: jax.Array
    ) -> tuple[State, Metrics]:
        target_key, actor_key, noise_key = jax.random.split(key, 3)
        transition = transition_of(batch, self.config, self.spec)
        target = self.sac.soft_target(state.sac, transition, target_key)
        sac, metrics = self.sac.update_critic(state.sac, [transition], target)
        sac, policy_metrics = self.sac.update_policy(sac, transition.observation, actor_key)
        sac = self.update_target(sac)
        state = state._replace(sac=sac._replace(updates=sac.updates + 1))
        state, image_metrics = self.update_autoencoder(state, transition.observation, noise_key)
        return state, metrics | policy_metrics | image_metrics

    def update_target(self, sac: SACState) -> SACState:
        """As in SAC, but that the encoder and the trunk move faster than the Q heads."""
        online = sac.encoder, trunk_params(sac.critic)
        target = sac.target_encoder, trunk_params(sac.target_critic)
        rate = self.config.encoder_target_rate * (sac.updates % self.config.target_every == 0)
        encoder, moved_trunk = optax.incremental_update(online, target, rate)
        critic = self.sac.update_target(sac).target_critic | moved_trunk
        return sac._replace(target_encoder=encoder, target_critic=critic)

    def update_autoencoder(
        self, state: State, observations: Observations, key: jax.Array
    ) -> tuple[State, Metrics]:
        names = self.spec.images
        keys = dict(zip(names, jax.random.split(key, len(names)), strict=True))
        count = self.config.autoencoder_images or None
        seen = {name: array[:count] for name, array in observations.items()}
        targets = {n: dequantized(keys[n], seen[n]) - self.backdrop(observations[n]) for n in names}

        def loss(params: tuple[Params, Params, Params]) -> tuple[jax.Array, Metrics]:
            encoder, critic_trunk, decoder = params
            latent = self.latent(encoder, critic_trunk, seen)
            images = self.decoder.apply(decoder, latent)
            error = sum(jnp.square(images[name] - targets[name]).mean() for name in targets)
            size = 0.5 * jnp.square(latent.astype(jnp.float32)).sum(axis=1).mean()
            value = error + self.config.latent_penalty * size
            return value, {"autoencoder_loss": value}

        sac = state.sac
        params = (sac.encoder, trunk_params(sac.critic), state.decoder)
        (encoder, critic_trunk, decoder), optimizer, metrics = minimize(
            loss, params, self.optimizer, state.autoencoder_optimizer
        )
        sac = sac._replace(encoder=encoder, critic=sac.critic | critic_trunk)
        return State(sac, decoder, optimizer), metrics

    def backdrop(self, images: jax.Array) -> jax.Array | float:
        """What the decoder need not draw. A small one would spend most of its effort on it."""
        return images.mean(axis=0) / 256 - 0.5 if self.config.centred_images else 0.0

    def latent(self, encoder: Params, critic: Params, observations: Observations) -> jax.Array:
        latent: jax.Array = self.trunk.apply(critic, self.sac.encoder.apply(encoder, observations))
        return latent

    def pictures(self, state: State, observations: Observations) -> dict[str, jax.Array]:
        """Each observation's newest frame, above its reconstruction."""
        latent = self.latent(state.sac.encoder, state.sac.critic, observations)
        pictures = {}
        for name, images in self.decoder.apply(state.decoder, latent).items():
            decoded = jnp.clip(
                256 * (images + self.backdrop(observations[name]) + 0.5), 0, 255
            ).astype(jnp.uint8)
            colours = self.spec.observation[name].shape[-1]
            rows = [jnp.hstack(list(row[..., -colours:])) for row in (observations[name], decoded)]
            pictures[f"{name}_reconstruction"] = jnp.vstack(rows)
        return pictures
