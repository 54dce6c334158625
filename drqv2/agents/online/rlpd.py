"""RLPD: Ball, Smith, Kostrikov and Levine, 2023 (arXiv 2302.02948), for sparse rewards.

Its cameras and corrections are as in HIL-SERL: Luo, Xu, Wu and Levine, 2024 (arXiv 2410.21845).
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from drqv2.agents.parts.base import Algorithm, Metrics, Observations, Params, Preset
from drqv2.agents.parts.settings import agent_settings
from drqv2.agents.parts.steps import (
    cautious,
    copied,
    critic_metrics,
    every,
    fit,
    move_targets,
    transition_of,
)
from drqv2.agents.parts.vision import augmented, encoder_layers
from drqv2.batch import Batch, Transition
from drqv2.config.schema import AgentConfig, Config
from drqv2.config.settings import IMAGES, setting
from drqv2.errors import UserError
from drqv2.nn.distributions import SquashedGaussian, squashed_gaussian
from drqv2.nn.heads import mlp, normalized, orthogonal_linear, q_heads
from drqv2.nn.transform import network
from drqv2.sampling.corrections import Corrections
from drqv2.sampling.draws import Draw, Priorities, Sample, Samples
from drqv2.specs import Spec


@agent_settings
class RLPDConfig(AgentConfig):
    """The settings of RLPD. Each is a flag: --agent.NAME."""

    batch_size: int = setting(256, "The batch size of each update.", minimum=2, maximum=65_536)
    n_step: int = 1
    discount: float = 0.99
    learning_rate: float = 3e-4
    target_rate: float = 0.005
    actor_every: int = 20
    hidden_size: int = 256
    critics: int = 10
    temperature: float = 1.0
    min_log_std: float = -10.0
    encoder: str = "mrq"
    encoder_file: str = ""
    encoder_sha256: str = ""
    channels: int = 32
    trunk_size: int = 256
    joints_size: int = setting(
        64, "Width of the layer for the vectors beside the images.", minimum=1, needs=IMAGES
    )
    augment: str = "shift"
    shift: int = 4
    # This is in neither paper.
    motion_gain: float = 0.0

    def check_run(self, config: Config) -> None:
        if config.demo_share != Config.demo_share:
            raise UserError(
                "rlpd takes half of each batch from the demonstrations and the corrections. "
                "Leave out --demo_share."
            )


PAPER: Preset = {"frames": 300_000, "seed_frames": 5000, "updates_per_step": 20.0}
HIL_SERL: Preset = {
    "frames": 100_000,
    "seed_frames": 100,
    "updates_per_step": 2.0,
    "env.frame_stack": 1,
    "env.image_size": 128,
    "replay.capacity": 200_000,
    "agent.discount": 0.97,
    "agent.actor_every": 2,
    "agent.critics": 2,
    "agent.temperature": 0.01,
}
QUICK: Preset = {
    "frames": 18_000,
    "seed_frames": 100,
    "updates_per_step": 4.0,
    "eval_every": 3000,
    "checkpoint_every": 3000,
    "replay.capacity": 200_000,
    "replay.lag": 4,
    "agent.batch_size": 64,
    "agent.discount": 0.97,
    "agent.learning_rate": 1e-3,
    "agent.target_rate": 0.01,
    "agent.actor_every": 2,
    "agent.hidden_size": 128,
    "agent.critics": 2,
    "agent.temperature": 0.01,
}
QUICK_PIXELS: Preset = {
    "video_size": 128,
    "env.frame_stack": 1,
    "env.image_size": 32,
    "replay.location": "device",  # Decoding would take updates away.
    "agent.encoder": "small",
    "agent.channels": 16,
    "agent.trunk_size": 50,
    "agent.shift": 1,
}


class State(NamedTuple):
    encoder: Params  # Empty with states.
    actor: Params
    critic: Params
    target_critic: Params
    log_temperature: jax.Array
    critic_optimizer: optax.OptState  # For the encoder too.
    actor_optimizer: optax.OptState
    temperature_optimizer: optax.OptState
    updates: jax.Array


def pooled(shown: Sample, count: int, key: jax.Array) -> Batch:
    """`count` windows, drawn evenly from the corrected steps and the demonstrations together.

    The halves of `shown` are from one of these each, and their weights count their steps.
    """
    corrected, demonstrated = shown.weight[:count], shown.weight[count:]
    second = jax.random.uniform(key, (count,)) * (corrected + demonstrated) > corrected
    chosen = jnp.arange(count) + count * second
    batch: Batch = jax.tree.map(lambda x: jnp.asarray(x)[chosen], shown.batch)
    return batch


class RLPD(Algorithm):
    """SAC with LayerNorm and an ensemble of critics, on batches that are half a person's steps."""

    config_class, observes = RLPDConfig, ("pixels", "state")
    config: RLPDConfig

    @staticmethod
    def preset(preset: str, task: str) -> Preset:
        return dict(QUICK if preset == "quick" else PAPER)

    @staticmethod
    def pixel_preset(preset: str, task: str) -> Preset:
        return dict(QUICK_PIXELS if preset == "quick" else HIL_SERL)

    def __init__(self, config: RLPDConfig, spec: Spec) -> None:
        super().__init__(config, spec)
        convolutions = encoder_layers(config, spec)

        def narrowed(x: jax.Array, size: int, name: str) -> jax.Array:
            return jnp.tanh(normalized(orthogonal_linear(x, size, name), f"{name}_norm"))

        def encoder(observation: Observations) -> jax.Array:  # x: [B, N]
            vectors = {k: x for k, x in observation.items() if k not in spec.images}
            parts = [
                narrowed(convolutions({k: observation[k]}).images, config.trunk_size, f"{k}_trunk")
                for k in sorted(spec.images)
            ]
            if vectors:
                joints = convolutions(vectors).vectors
                parts.append(narrowed(joints, config.joints_size, "joints") if parts else joints)
            return jnp.concatenate(parts, -1)

        def actor(x: jax.Array) -> SquashedGaussian:
            outputs = mlp(x, config.hidden_size, 2 * spec.action_size, layer_norm=True)
            return squashed_gaussian(outputs, config.min_log_std)

        def critic(x: jax.Array, action: jax.Array) -> jax.Array:  # [critics, B]
            return q_heads(config.critics, x, action, config.hidden_size, layer_norm=True)

        self.encoder, self.actor, self.critic = network(encoder), network(actor), network(critic)
        self.optimizer = optax.adam(config.learning_rate)
        half = config.batch_size // 2
        self.draws = {
            "own": Draw(config.batch_size - half, config.n_step, source="replay"),
            "shown": Draw(2 * half, config.n_step, Corrections()),
        }

    def init(self, key: jax.Array) -> State:
        encoder, actor, critic = self._initial_weights(key, "encoder", "actor", "critic")
        log_temperature = jnp.array(math.log(self.config.temperature), jnp.float32)
        return State(
            encoder=encoder,
            actor=actor,
            critic=critic,
            target_critic=copied(critic),
            log_temperature=log_temperature,
            critic_optimizer=self.optimizer.init((encoder, critic)),
            actor_optimizer=self.optimizer.init(actor),
            temperature_optimizer=self.optimizer.init(log_temperature),
            updates=jnp.zeros((), jnp.int32),
        )

    def learn(
        self, state: State, samples: Samples, key: jax.Array, step: jax.Array
    ) -> tuple[State, Metrics, Priorities]:
        """Joins the two halves of the batch, for `update`."""
        pool_key, update_key = jax.random.split(key)
        shown = pooled(samples["shown"], self.config.batch_size // 2, pool_key)
        batch = jax.tree.map(lambda *halves: jnp.concatenate(halves), samples["own"].batch, shown)
        return *self.update(state, batch, update_key, step), {}

    def update(
        self, state: State, batch: Batch, key: jax.Array, step: jax.Array
    ) -> tuple[State, Metrics]:
        augment_key, target_key, actor_key = jax.random.split(key, 3)
        transition = transition_of(batch, self.config, self.spec)
        transition = augmented(augment_key, transition, self.config, self.spec)
        target = self.td_target(state, transition, target_key)
        state, x, metrics = self.update_critic(state, transition, target)

        def policy(state: State) -> tuple[State, Metrics]:
            state, metrics = self.update_actor(state, x, actor_key)
            state, temperature_metrics = self.update_temperature(state, metrics["entropy"])
            return state, metrics | temperature_metrics

        state, policy_metrics = every(self.config.actor_every, state.updates, policy, state)
        state = move_targets(state, ["critic"], self.config.target_rate)
        return state._replace(updates=state.updates + 1), metrics | policy_metrics

    def td_target(self, state: State, transition: Transition, key: jax.Array) -> jax.Array:
        """It has no entropy, which would pay the agent for not finishing its task. [B]"""
        action_key, pair_key = jax.random.split(key)
        x = self.encoder.apply(state.encoder, transition.next_observation)
        action, _ = self.actor.apply(state.actor, x).sample(action_key)
        q = cautious(self.critic.apply(state.target_critic, x, action), pair_key)
        return transition.reward + transition.discount * q

    def update_critic(
        self, state: State, transition: Transition, target: jax.Array
    ) -> tuple[State, jax.Array, Metrics]:
        """Trains the encoder and the critic. Also returns the encoding from before this step."""

        def loss(encoder: Params, critic: Params) -> tuple[jax.Array, tuple[jax.Array, Metrics]]:
            x = self.encoder.apply(encoder, transition.observation)
            q = self.critic.apply(critic, x, transition.action)
            error = jnp.square(q - target).mean()
            return error, (x, critic_metrics(error, q[:2], target, transition.reward))

        state, (x, metrics) = fit(state, ["encoder", "critic"], loss, self.optimizer)
        return state, x, metrics

    def update_actor(self, state: State, x: jax.Array, key: jax.Array) -> tuple[State, Metrics]:
        """Trains the actor to raise the mean of all the Qs, and its entropy."""

        def loss(actor: Params) -> tuple[jax.Array, Metrics]:
            action, log_prob = self.actor.apply(actor, x).sample(key)
            q = self.critic.apply(state.critic, x, action).mean(axis=0)
            value = (jnp.exp(state.log_temperature) * log_prob - q).mean()
            return value, {"actor_loss": value, "entropy": -log_prob.mean()}

        return fit(state, ["actor"], loss, self.optimizer)

    def update_temperature(self, state: State, entropy: jax.Array) -> tuple[State, Metrics]:
        """Moves it so that the entropy approaches -1/2 for each number in an action."""

        def loss(log_temperature: jax.Array) -> tuple[jax.Array, Metrics]:
            temperature = jnp.exp(log_temperature)
            value = temperature * (entropy + self.spec.action_size / 2)
            return value, {"temperature_loss": value, "temperature": temperature}

        return fit(state, ["log_temperature"], loss, self.optimizer)
