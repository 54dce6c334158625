"""MR.Q: Fujimoto, D'Oro, Zhang, Tian and Rabbat, 2025 (arXiv 2501.16142), from the paper alone.

The contrastive loss and the fading priorities are DR.Q's: Lyu et al., 2026 (arXiv 2605.11711).
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from drqv2.agents.parts import presets
from drqv2.agents.parts.base import Algorithm, Metrics, Observations, Params, Preset
from drqv2.agents.parts.held_noise import HeldNoise
from drqv2.agents.parts.settings import agent_settings
from drqv2.agents.parts.steps import copied, copied_if, critic_metrics, fit, transition_of
from drqv2.agents.parts.vision import augmented, encoder_layers, observations_along
from drqv2.batch import Batch, Transition
from drqv2.config.schema import AgentConfig
from drqv2.config.settings import setting
from drqv2.kernels.units import elu
from drqv2.nn.distributions import Noisy, noisy_action
from drqv2.nn.heads import linear_from, normalized, xavier
from drqv2.nn.marks import hidden_units
from drqv2.nn.transform import network
from drqv2.nn.two_hot import cross_entropy
from drqv2.sampling.draws import Draw, Priorities, Sample, Samples
from drqv2.sampling.selectors import MOST_FADING_STEPS, Fading, Prioritized
from drqv2.specs import BatchSpec, Spec

_EVEN = np.linspace(-10, 10, 65)
REWARD_BINS = np.sign(_EVEN) * np.expm1(np.abs(_EVEN))
_SMALLEST_SCALE = 1e-8
_CRITIC_GRADIENT_NORM = 20
_linear = linear_from(xavier)


@agent_settings
class MRQConfig(AgentConfig):
    """The settings of MR.Q. Each is a flag: --agent.NAME."""

    batch_size: int = 256
    n_step: int = 3
    discount: float = 0.99
    learning_rate: float = 3e-4
    hidden_size: int = 512
    saturation_penalty: float = 1e-5
    latent_size: int = setting(
        512, "Width of the embeddings: zs and zsa.", minimum=2, maximum=16_384
    )
    horizon: int = setting(5, "Steps over which the model is unrolled.", minimum=1, maximum=100)
    model_learning_rate: float = setting(
        1e-4, "Adam's learning rate for the encoder and the model.", above=0, maximum=1
    )
    weight_decay: float = setting(1e-4, "AdamW's decay, for every network.", minimum=0)
    reward_weight: float = 0.1
    termination_weight: float = setting(0.1, "Weight of the model's termination loss.", minimum=0)
    refresh_every: int = setting(
        250, "Updates between new copies of the encoder and of the targets.", minimum=1
    )
    priority_exponent: float = setting(
        0.4, "Steps are drawn by their priorities to this power: alpha.", minimum=0, maximum=1
    )
    noise_scale: float = 0.2
    target_noise: float = 0.2
    noise_clip: float = 0.3
    encoder: str = "mrq"
    encoder_file: str = ""
    encoder_sha256: str = ""
    channels: int = 32
    augment: str = "shift"
    shift: int = 4
    # These are not in the paper.
    motion_gain: float = 0.0
    early_noise: float = setting(0.0, "Is added to noise_scale at the start of a run.", minimum=0)
    early_steps: int = setting(50_000, "Steps over which early_noise falls to 0.", minimum=1)
    noise_hold: int = setting(
        1, "The most steps for which the same exploration noise is held.", minimum=1, maximum=1000
    )
    contrastive_weight: float = setting(
        0.0, "Weight of the model's contrastive loss. DR.Q has 0.1.", minimum=0
    )
    contrastive_temperature: float = setting(0.1, "That loss's temperature.", minimum=1e-3)
    priority_floor: float = setting(
        1.0,
        "The share of its chance to be drawn that an old step keeps. DR.Q has 0.1.",
        minimum=1e-6,
        maximum=1,
    )
    fading_steps: int = setting(
        23_000,
        "With a floor under 1, a step reaches it when so many newer ones are stored.",
        minimum=1,
        maximum=MOST_FADING_STEPS,
    )


QUICK: Preset = presets.QUICK_STATES | {
    "frames": 210_000,
    "seed_frames": 10_000,
    "updates_per_step": 0.75,
    "replay.lag": 4,
    "agent.batch_size": 40,
    "agent.latent_size": 128,
    "agent.horizon": 3,
    "agent.model_learning_rate": 1e-3,
    "agent.reward_weight": 0.5,
    "agent.refresh_every": 25,
    "agent.priority_exponent": 0.9,  # Or so few updates would make little of a rare reward.
    "agent.noise_scale": 0.3,
    "agent.saturation_penalty": 0.005,
    "agent.discount": 0.98,
}
QUICK_PIXELS: Preset = presets.QUICK_MODEL_PIXELS | {
    "updates_per_step": 0.25,
    "policy_average": 200,
    "env.image_size": 48,
    "replay.capacity": 150_000,
    "agent.weight_decay": 0.01,
    "agent.noise_scale": 0.2,
    "agent.early_noise": 0.8,
    "agent.noise_hold": 16,
    "agent.contrastive_weight": 0.1,
    "agent.priority_floor": 0.1,
    "agent.fading_steps": 10_000,
}
QUICK_PIXEL_STEPS = {  # Each is multiplied by the task's action repeat.
    "frames": 180_000,
    "seed_frames": 2500,
    "eval_every": 30_000,
    "checkpoint_every": 30_000,
}


class State(NamedTuple):
    """The encoder f and the model around g each have three copies, a refresh apart."""

    learning_encoder: Params
    learning_model: Params
    encoder: Params  # These two are fixed. The actor and the critic read them.
    model: Params
    target_encoder: Params
    target_model: Params
    actor: Params
    critic: Params
    target_actor: Params
    target_critic: Params
    learning_model_optimizer: optax.OptState  # For the encoder too.
    actor_optimizer: optax.OptState
    critic_optimizer: optax.OptState
    scale: jax.Array  # The rewards' size, and so the unit of the critic's values. At first 0.
    target_scale: jax.Array
    terminations: jax.Array  # 1 once any has been seen.
    updates: jax.Array


class Prediction(NamedTuple):
    zsa: jax.Array  # [B, latent]
    next_zs: jax.Array  # [B, latent]
    reward_logits: jax.Array  # [B, bins]
    termination: jax.Array  # [B]


def _blocks(x: jax.Array, *sizes: int, name: str = "block", relu: bool = False) -> jax.Array:
    for number, size in enumerate(sizes):
        x = normalized(_linear(x, size, f"{name}{number}"), f"{name}{number}_norm", learned=False)
        x = hidden_units(jax.nn.relu(x) if relu else elu(x))
    return x


def contrastive_errors(
    guesses: jax.Array, targets: jax.Array, real: jax.Array, start: Any, temperature: float
) -> jax.Array:
    """How poorly each of [T, B, latent] guesses picks its own target from its batch's: [T, B].

    A target is no rival if it is not `real`, or if its window has the same `start` as the guess's.
    """

    def unit(x: jax.Array) -> jax.Array:
        x = x.astype(jnp.float32)
        return x * jax.lax.rsqrt(jnp.square(x).sum(axis=-1, keepdims=True) + 1e-12)

    own, targets = jnp.eye(real.shape[1], dtype=bool), jax.lax.stop_gradient(targets)
    rivals = real[:, None, :] & (~own if start is None else start[:, None] != start)
    likeness = jnp.einsum("tid,tjd->tij", unit(guesses), unit(targets)) / temperature
    return jax.nn.logsumexp(likeness, axis=-1, where=rivals | own) - (likeness * own).sum(axis=-1)


class MRQ(Algorithm):
    """TD3 on embeddings that are trained to make the dynamics and the reward linear."""

    config_class, observes = MRQConfig, ("pixels", "state")
    config: MRQConfig

    @staticmethod
    def preset(preset: str, task: str) -> Preset:
        if preset == "quick":
            return dict(QUICK)
        paper = {"frames": 1_000_000, "seed_frames": 20_000, "updates_per_step": 1.0}
        return paper | {"env.action_repeat": 2}

    @staticmethod
    def pixel_preset(preset: str, task: str) -> Preset:
        if preset != "quick":
            return {}
        repeat = presets.frames_lasting(50, task)
        frames = {name: steps * repeat for name, steps in QUICK_PIXEL_STEPS.items()}
        return QUICK_PIXELS | frames | {"env.action_repeat": repeat}

    def __init__(self, config: MRQConfig, spec: Spec) -> None:
        super().__init__(config, spec)
        wide, latent = config.hidden_size, config.latent_size
        convolutions = encoder_layers(config, spec, init=xavier)

        def encoder(observation: Observations) -> jax.Array:  # zs = f(s)
            x = jnp.concatenate(convolutions(observation), -1)
            return _blocks(x, latent) if spec.images else _blocks(x, wide, wide, latent)

        def model(zs: jax.Array, action: jax.Array) -> Prediction:  # zsa = g(zs, a), then linear.
            za = elu(_linear(action.astype(config.precision), latent // 2, "action"))
            x = _blocks(jnp.concatenate([zs.astype(za.dtype), za], -1), wide, wide)
            zsa = _linear(x, latent, "zsa")
            y = _linear(zsa.astype(jnp.float32), latent + len(REWARD_BINS) + 1, "prediction")
            return Prediction(zsa, y[:, :latent], y[:, latent:-1], y[:, -1])

        def critic(zsa: jax.Array) -> jax.Array:  # [2, B]
            heads = {q: _blocks(zsa, wide, wide, wide, name=f"{q}_block") for q in ("q1", "q2")}
            return jnp.stack([_linear(x.astype(jnp.float32), 1, q)[:, 0] for q, x in heads.items()])

        def actor(zs: jax.Array) -> jax.Array:  # The action before its tanh: [B, A].
            x = _blocks(zs, wide, wide, relu=True)
            return _linear(x.astype(jnp.float32), spec.action_size, "action")

        self.encoder, self.model = network(encoder), network(model)
        self.critic, self.actor = network(critic), network(actor)
        decay = config.weight_decay
        self.model_optimizer = optax.adamw(config.model_learning_rate, weight_decay=decay)
        self.actor_optimizer = optax.adamw(config.learning_rate, weight_decay=decay)
        self.critic_optimizer = optax.chain(
            optax.clip_by_global_norm(_CRITIC_GRADIENT_NORM), self.actor_optimizer
        )
        by_error = Prioritized(config.priority_exponent, correction=0)
        if config.priority_floor < 1:
            by_error = Fading(config.priority_exponent, config.fading_steps, config.priority_floor)
        self.draws = {
            "model": Draw(config.batch_size, config.horizon, by_error),
            "value": Draw(config.batch_size, config.n_step, by_error),
        }
        self.batch_spec = BatchSpec(config.batch_size, max(config.horizon, config.n_step))

    def init(self, key: jax.Array) -> State:
        keys, seen = jax.random.split(key, 4), self.spec.blank_observations(1)
        z = jnp.zeros((1, self.config.latent_size))
        encoder = self.encoder.init(keys[0], seen)
        model = self.model.init(keys[1], z, jnp.zeros((1, self.spec.action_size)))
        actor, critic = self.actor.init(keys[2], z), self.critic.init(keys[3], z)
        weights = {"encoder": encoder, "model": model, "actor": actor, "critic": critic}
        return State(
            **weights,
            **{f"target_{name}": copied(each) for name, each in weights.items()},
            learning_encoder=copied(encoder),
            learning_model=copied(model),
            learning_model_optimizer=self.model_optimizer.init((encoder, model)),
            actor_optimizer=self.actor_optimizer.init(actor),
            critic_optimizer=self.critic_optimizer.init(critic),
            scale=jnp.zeros(()),
            target_scale=jnp.zeros(()),
            terminations=jnp.zeros((), jnp.int32),
            updates=jnp.zeros((), jnp.int32),
        )

    def _actions(self, output: jax.Array, step: jax.Array) -> Noisy:
        early = self.config.early_noise * jnp.maximum(1 - step / self.config.early_steps, 0)
        return Noisy(jnp.tanh(output), self.config.noise_scale + early)

    def initial_carry(self, count: int) -> Any:
        return HeldNoise.none(count, self.spec.action_size) if self.config.noise_hold > 1 else ()

    def act(
        self,
        params: Params,
        carry: Any,
        key: jax.Array,
        observations: Observations,
        step: jax.Array,
        explore: bool,
    ) -> tuple[jax.Array, Any]:
        zs = self.encoder.apply(params["encoder"], observations)
        actions = self._actions(self.actor.apply(params["actor"], zs), step)
        if not explore or self.config.noise_hold == 1:
            return actions.choose(key, explore), carry
        carry = carry.advanced(key, self.config.noise_hold)
        return jnp.clip(actions.mean + actions.scale * carry.noise, -1, 1), carry

    def critic_values(
        self, state: State, observations: Observations, actions: jax.Array
    ) -> jax.Array:
        zs = self.encoder.apply(state.encoder, observations)
        q = self.critic.apply(state.critic, self.model.apply(state.model, zs, actions).zsa)
        return state.scale * jnp.mean(q, axis=0)

    def learn(
        self, state: State, samples: Samples, key: jax.Array, step: jax.Array
    ) -> tuple[State, Metrics, Priorities]:
        """One step for the encoder and the model, one for the critic, and one for the actor."""
        model_key, augment_key, noise_key = jax.random.split(key, 3)
        state = self.refresh(state, samples["value"].reward_scale)
        windows = samples["model"]
        state, model_metrics = self.update_model(state, windows.batch, model_key, windows.start)
        transition = transition_of(samples["value"].batch, self.config, self.spec)
        transition = augmented(augment_key, transition, self.config, self.spec)
        zs = self.encoder.apply(state.encoder, transition.observation)
        target = self.value_target(state, transition, noise_key)
        state, errors, value_metrics = self.update_critic(state, zs, transition, target)
        state, actor_metrics = self.update_actor(state, zs)
        metrics = model_metrics | value_metrics | actor_metrics | {"reward_scale": state.scale}
        # A first reward's error is some 1e8 until the next refresh. New steps would inherit that.
        priorities = jnp.where(state.scale > _SMALLEST_SCALE, jnp.maximum(errors, 1), 1)
        return state._replace(updates=state.updates + 1), metrics, {"value": priorities}

    def update(
        self, state: State, batch: Batch, key: jax.Array, step: jax.Array
    ) -> tuple[State, Metrics]:
        """For a loop of your own. `batch` serves both draws, and stands for the whole replay."""
        scale = jnp.abs(batch.reward).mean(where=batch.mask)
        sample = Sample(batch, jnp.ones(len(batch.mask)), {}, scale)
        return self.learn(state, dict.fromkeys(self.draws, sample), key, step)[:2]

    def refresh(self, state: State, reward_scale: jax.Array) -> State:
        """If due, copies the targets, and gives the actor and critic the newest embeddings."""
        scale = jnp.maximum(reward_scale, _SMALLEST_SCALE)

        def refreshed(state: State) -> State:
            return state._replace(
                target_encoder=state.encoder,
                target_model=state.model,
                target_actor=state.actor,
                target_critic=state.critic,
                target_scale=jnp.where(state.scale > 0, state.scale, scale),
                encoder=state.learning_encoder,
                model=state.learning_model,
                scale=scale,
            )

        return copied_if(state.updates % self.config.refresh_every == 0, refreshed, state)

    def update_model(
        self, state: State, batch: Batch, key: jax.Array, start: jax.Array | None = None
    ) -> tuple[State, Metrics]:
        """The fixed encoder gives the targets: it is the learning one as of the last refresh."""
        config, batch = self.config, batch.shortened(self.config.horizon)
        first, later = observations_along(key, batch, config, self.spec)
        targets = self.encoder.apply(state.encoder, later).reshape(*batch.mask.T.shape, -1)
        ended = batch.mask & (batch.discount == 0)
        state = state._replace(terminations=state.terminations | ended.any())
        weights = {
            "dynamics_loss": 1.0,
            "reward_loss": config.reward_weight,
            "termination_loss": config.termination_weight,
            "contrastive_loss": config.contrastive_weight,
        }

        def loss(encoder: Params, model: Params) -> tuple[jax.Array, Metrics]:
            zs, predictions = self.encoder.apply(encoder, first), []
            for t in range(config.horizon):
                predictions.append(self.model.apply(model, zs, batch.action[:, t]))
                zs = predictions[-1].next_zs
            guess = jax.tree.map(lambda *steps: jnp.stack(steps), *predictions)  # [T, B, ...]
            errors = {
                "dynamics_loss": jnp.square(guess.next_zs - targets).mean(axis=-1),
                "reward_loss": cross_entropy(guess.reward_logits, batch.reward.T, REWARD_BINS),
                "termination_loss": state.terminations * jnp.square(guess.termination - ended.T),
            }
            if config.contrastive_weight:
                temperature, real = config.contrastive_temperature, batch.mask.T
                errors["contrastive_loss"] = contrastive_errors(
                    guess.next_zs, targets, real, start, temperature
                )
            losses = {name: (x * batch.mask.T).mean(axis=1).sum() for name, x in errors.items()}
            return jnp.sum(jnp.array([weights[name] * x for name, x in losses.items()])), losses

        return fit(state, ["learning_encoder", "learning_model"], loss, self.model_optimizer)

    def value_target(self, state: State, transition: Transition, key: jax.Array) -> jax.Array:
        """What the critic should say, in units of the reward's scale: [B]."""
        zs = self.encoder.apply(state.target_encoder, transition.next_observation)
        action = jnp.tanh(self.actor.apply(state.target_actor, zs))
        action = noisy_action(key, action, self.config.target_noise, self.config.noise_clip)
        zsa = self.model.apply(state.target_model, zs, action).zsa
        next_q: jax.Array = self.critic.apply(state.target_critic, zsa).min(axis=0)
        return (transition.reward + transition.discount * state.target_scale * next_q) / state.scale

    def update_critic(
        self, state: State, zs: jax.Array, transition: Transition, target: jax.Array
    ) -> tuple[State, jax.Array, Metrics]:
        """Also returns each sample's larger absolute error, from before this step."""
        zsa = self.model.apply(state.model, zs, transition.action).zsa

        def loss(critic: Params) -> tuple[jax.Array, tuple[jax.Array, Metrics]]:
            q = self.critic.apply(critic, zsa)
            value = optax.huber_loss(q - target).mean(axis=1).sum()
            errors = jnp.abs(q - target).max(axis=0)
            return value, (errors, critic_metrics(value, q, target, transition.reward))

        state, (errors, metrics) = fit(state, ["critic"], loss, self.critic_optimizer)
        return state, errors, metrics

    def update_actor(self, state: State, zs: jax.Array) -> tuple[State, Metrics]:
        """Trains the actor to raise the mean of the two Qs."""

        def loss(actor: Params) -> tuple[jax.Array, Metrics]:
            pre_tanh = self.actor.apply(actor, zs)
            zsa = self.model.apply(state.model, zs, jnp.tanh(pre_tanh)).zsa
            q = self.critic.apply(state.critic, zsa)
            value = -q.mean() + self.config.saturation_penalty * jnp.square(pre_tanh).mean()
            return value, {"actor_loss": value}

        return fit(state, ["actor"], loss, self.actor_optimizer)
