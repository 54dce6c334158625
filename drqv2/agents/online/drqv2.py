"""DrQ-v2: Yarats, Fergus, Lazaric and Pinto, 2021 (arXiv 2107.09645)."""

import functools
import operator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from drqv2.agents.online import svea
from drqv2.agents.parts import presets
from drqv2.agents.parts.base import Algorithm, Metrics, Params, Preset, Weight
from drqv2.agents.parts.settings import agent_settings
from drqv2.agents.parts.steps import (
    copied,
    critic_metrics,
    fit,
    if_prioritized,
    move_targets,
    transition_of,
)
from drqv2.agents.parts.vision import augmented, make_encoder
from drqv2.batch import Batch, Transition
from drqv2.config.schema import AgentConfig
from drqv2.config.settings import IMAGES, setting
from drqv2.nn.distributions import Noisy, noisy_action
from drqv2.nn.encoder import Features
from drqv2.nn.heads import critics_trunk, mlp, trunk, twin_q
from drqv2.nn.transform import network
from drqv2.specs import Spec


@agent_settings
class DrQV2Config(AgentConfig):
    """The settings of DrQ-v2. Each is a flag: --agent.NAME."""

    batch_size: int = 256
    n_step: int = 3
    discount: float = 0.99
    learning_rate: float = 1e-4
    target_rate: float = 0.01
    hidden_size: int = 1024
    noise_start: float = 1.0
    noise_end: float = 0.1
    noise_steps: int = 100_000
    noise_clip: float = 0.3
    encoder: str = "drq"
    channels: int = 32
    trunk_size: int = 50
    augment: str = "shift"
    shift: int = 4
    # These are not in the paper. `quick` turns on the first four, which steady small, fast runs.
    reward_per_frame: bool = False
    head_layer_norm: bool = False
    saturation_penalty: float = 0.0
    motion_gain: float = 0.0
    prioritized_replay: bool = False
    priority_exponent: float = 0.6
    importance_exponent: float = 0.4
    encoder_file: str = ""
    encoder_sha256: str = ""
    svea: str = setting(
        "none",
        "A strong augmentation for SVEA, such as random_conv. The critic then learns from each "
        "image both with it and without. none for off.",
        needs=IMAGES,
    )


PAPER: Preset = {
    "frames": 3_100_000,
    "seed_frames": 4000,
    "updates_per_step": 0.5,
    "env.action_repeat": 2,
    "env.frame_stack": 3,
    "env.image_size": 84,
    "replay.capacity": 1_000_000,
    "agent.noise_steps": 500_000,
}
EASY = {"cartpole_balance", "cartpole_balance_sparse", "cartpole_swingup", "cup_catch"}
EASY |= {"finger_spin", "hopper_stand", "pendulum_swingup", "walker_stand", "walker_walk"}
HARD = {"humanoid_stand", "humanoid_walk", "humanoid_run"}
PAPER_BY_TASK: list[tuple[set[str], Preset]] = [
    (EASY, {"frames": 1_100_000, "agent.noise_steps": 100_000}),
    (HARD, {"frames": 30_100_000, "agent.noise_steps": 2_000_000}),
    (HARD, {"agent.learning_rate": 8e-5, "agent.trunk_size": 100}),
    ({"walker_stand", "walker_walk", "walker_run"}, {"agent.n_step": 1, "agent.batch_size": 512}),
    ({"quadruped_run"}, {"replay.capacity": 100_000}),
]
QUICK: Preset = {
    "frames": 190_000,
    "env.action_repeat": 8,
    "env.image_size": 32,
    "agent.batch_size": 64,
    "agent.discount": 0.97,
    "agent.learning_rate": 1.5e-3,
    "agent.target_rate": 0.03,
    "agent.hidden_size": 128,
    "agent.noise_start": 0.8,
    "agent.noise_end": 0.15,
    "agent.noise_steps": 5000,
    "agent.channels": 16,
    "agent.shift": 1,
    "agent.reward_per_frame": True,
    "agent.head_layer_norm": True,
    "agent.saturation_penalty": 0.01,
    "agent.motion_gain": 6.0,
    "updates_per_step": 1.0,
    "eval_every": 50_000,
    "checkpoint_every": 10_000,
    "distributed.send_every": 4,
    "distributed.publish_every": 4,
    "video_size": 128,
    "re3.channels": 16,
}
MANY_STEPS: Preset = {  # dm_control's are cheap, so `quick` takes more, and explores for longer.
    "frames": 600_000,
    "updates_per_step": 0.5,
    "eval_every": 150_000,
    "checkpoint_every": 50_000,
    "agent.encoder": "small",
    "agent.n_step": 2,
    "agent.discount": 0.95,
    "agent.learning_rate": 7e-4,
    "agent.noise_start": 1.0,
    "agent.noise_end": 0.2,
    "agent.noise_steps": 28_000,
    "agent.motion_gain": 4.0,
}
QUICK_BY_DOMAIN: dict[str, Preset] = {  # The exceptions to MANY_STEPS.
    "": {},  # A task that is not dm_control's.
    "cup": {},
    # Its target stands still, so a larger gain hides it. It is also reached within a few steps.
    "reacher": MANY_STEPS | {"agent.motion_gain": 2.0, "agent.n_step": 1, "agent.discount": 0.9},
}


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

    config_class, observes, asymmetric = DrQV2Config, ("pixels", "state"), True
    config: DrQV2Config

    @staticmethod
    def preset(preset: str, task: str) -> Preset:
        if preset == "quick":
            return QUICK | QUICK_BY_DOMAIN.get(presets.domain_of(task), MANY_STEPS)
        changes = (each for tasks, each in PAPER_BY_TASK if task in tasks)
        return functools.reduce(operator.or_, changes, dict(PAPER))

    def __init__(self, config: DrQV2Config, spec: Spec) -> None:
        super().__init__(config, spec)

        def actor(features: Features) -> jax.Array:  # The mean action before its tanh: [B, A].
            x = trunk(features, config.trunk_size)
            return mlp(x, config.hidden_size, spec.action_size, config.head_layer_norm)

        def critic(features: Features, action: jax.Array) -> jax.Array:  # [2, B]
            x = critics_trunk(features, config.trunk_size)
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
        self, state: State, batch: Batch, key: jax.Array, step: jax.Array, weight: Weight = 1.0
    ) -> tuple[State, Metrics]:
        augment_key, critic_key, actor_key = jax.random.split(key, 3)
        noise = self.noise_scale(step)
        transition = transition_of(batch, self.config, self.spec)
        transition = augmented(augment_key, transition, self.config, self.spec)
        state, features, metrics = self.update_critic(
            state, transition, critic_key, noise, **if_prioritized(weight)
        )
        state, actor_metrics = self.update_actor(state, features, actor_key, noise)
        state = self.update_target(state)
        return state, metrics | actor_metrics | {"noise_scale": noise}

    def td_target(
        self, state: State, transition: Transition, key: jax.Array, noise: jax.Array
    ) -> jax.Array:
        """What both Q heads should say: the n-step return, and then the lesser target Q. [B]"""
        next_features = self.encoder.apply(state.encoder, transition.next_observation)
        next_mean = jnp.tanh(self.actor.apply(state.actor, next_features))
        next_action = noisy_action(key, next_mean, noise, self.config.noise_clip)
        next_q: jax.Array = self.critic.apply(state.target_critic, next_features, next_action)
        return transition.reward + transition.discount * next_q.min(axis=0)

    def update_critic(
        self,
        state: State,
        transition: Transition,
        key: jax.Array,
        noise: jax.Array,
        weight: Weight = 1.0,
    ) -> tuple[State, Features, Metrics]:
        """Trains the encoder and the critic. Also returns the features from before this step."""
        target = self.td_target(state, transition, key, noise)
        if self.config.svea != "none":
            return svea.fit_critic(self, state, transition, target, key, weight)

        def loss(encoder: Params, critic: Params) -> tuple[jax.Array, tuple[Features, Metrics]]:
            features = self.encoder.apply(encoder, transition.observation)
            q = self.critic.apply(critic, features, transition.action)
            error = (weight * jnp.square(q - target)).mean(axis=1).sum()
            return error, (features, critic_metrics(error, q, target, transition.reward, weight))

        state, (features, metrics) = fit(state, ["encoder", "critic"], loss, self.optimizer)
        return state, features, metrics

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
