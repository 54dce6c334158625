"""TD-MPC2: Hansen, Su and Wang, 2024 (arXiv 2310.16828), for one task."""

import functools
import math
from typing import NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax

from drqv2.agents.parts import presets
from drqv2.agents.parts.base import Algorithm, Metrics, Observations, Params, Preset
from drqv2.agents.parts.settings import agent_settings
from drqv2.agents.parts.steps import copied, fit, move_targets
from drqv2.agents.parts.vision import encoder_layers, observations_along, shifts
from drqv2.batch import Batch
from drqv2.config.schema import AgentConfig
from drqv2.config.settings import setting
from drqv2.errors import UserError
from drqv2.nn.augmentations import random_shift
from drqv2.nn.distributions import squashed_gaussian
from drqv2.nn.heads import linear_from, normalized
from drqv2.nn.marks import hidden_units
from drqv2.nn.planner import Planner
from drqv2.nn.transform import network
from drqv2.nn.two_hot import cross_entropy, symexp, symlog
from drqv2.specs import BatchSpec, Spec

_BINS = np.linspace(-10, 10, 101)  # Of rewards and values, after symlog.
_GROUP = 8  # SimNorm's.
_MIN_LOG_STD, _GRADIENT_NORM, _MANY_ACTIONS = -10, 20, 20
_linear, _zero_linear = linear_from(hk.initializers.RandomNormal(0.02)), linear_from(jnp.zeros)


@agent_settings
class TDMPC2Config(AgentConfig):
    """The settings of TD-MPC2. Each is a flag: --agent.NAME."""

    batch_size: int = 256
    discount: float = 0.99
    learning_rate: float = 3e-4
    target_rate: float = 0.01
    hidden_size: int = 512
    latent_size: int = setting(
        512, "Width of the latent state: a multiple of 8.", minimum=8, maximum=16_384
    )
    critics: int = setting(5, "The number of Q heads.", minimum=2, maximum=32)
    dropout: float = setting(0.01, "Dropout in each Q head's first layer.", minimum=0, maximum=0.9)
    episodic: bool = setting(False, "Predict terminations, and end planned returns at them.")
    horizon: int = setting(
        3, "Steps over which the model is unrolled, and of a plan.", minimum=1, maximum=100
    )
    step_weight: float = setting(
        0.5, "Each unrolled step's loss, beside the one before it: rho.", above=0, maximum=1
    )
    encoder_rate: float = setting(
        0.3, "The encoder's learning rate, as a share of the others'.", minimum=0
    )
    dynamics_weight: float = setting(20.0, "Weight of the next latent state's loss.", minimum=0)
    reward_weight: float = 0.1
    value_weight: float = setting(0.1, "Weight of the Q heads' loss.", minimum=0)
    entropy_weight: float = setting(1e-4, "Weight of the entropy in the actor's loss.", minimum=0)
    plan_iterations: int = setting(
        6, "Rounds of each plan. 20 or more action dimensions add 2.", minimum=1, maximum=100
    )
    candidates: int = setting(
        512, "Action sequences that are scored in a round.", minimum=1, maximum=65_536
    )
    actor_candidates: int = setting(24, "The candidates that the actor proposes.", minimum=1)
    elites: int = setting(64, "The best candidates, to which the next round is fitted.", minimum=1)
    plan_temperature: float = setting(0.5, "An elite's weight is exp(this * its score).", minimum=0)
    min_std: float = setting(
        0.05, "The plan's least deviation, and so the least noise.", minimum=0, maximum=2
    )
    encoder: str = "tdmpc2"
    encoder_file: str = ""
    encoder_sha256: str = ""
    channels: int = 32
    augment: str = "shift"
    shift: int = 3
    # These are not in the paper.
    motion_gain: float = 0.0


QUICK: Preset = presets.QUICK_STATES | {
    "frames": 50_000,
    "first_updates": 500,
    "agent.latent_size": 64,
    "agent.critics": 2,
    "agent.dropout": 0.0,
    "agent.target_rate": 0.03,
    "agent.plan_iterations": 2,
    "agent.candidates": 64,
    "agent.actor_candidates": 16,
    "agent.elites": 8,
    "agent.batch_size": 64,
    "agent.discount": 0.98,
}
QUICK_PIXELS: Preset = {
    "frames": 190_000,
    "env.action_repeat": 8,
    "agent.batch_size": 40,
    "agent.discount": 0.97,
    "agent.dynamics_weight": 5.0,
    "agent.min_std": 0.2,
}


class State(NamedTuple):
    encoder: Params
    model: Params  # The dynamics, the reward and the termination.
    critic: Params  # The heads lie along each array's first axis.
    target_critic: Params
    actor: Params
    critic_optimizer: optax.OptState  # For the encoder and the model too.
    actor_optimizer: optax.OptState
    q_scale: jax.Array


class Prediction(NamedTuple):
    next_z: jax.Array
    reward_logits: jax.Array
    termination_logit: jax.Array


def simnorm(x: jax.Array) -> jax.Array:
    groups = x.astype(jnp.float32).reshape(*x.shape[:-1], -1, _GROUP)
    return jax.nn.softmax(groups).reshape(x.shape)


def _mish(x: jax.Array) -> jax.Array:
    """x tanh(softplus(x)), with one exponential."""
    e = jnp.exp(jnp.minimum(x, 15))
    return x * (1 - 2 / (e * (e + 2) + 2))


def _layers(x: jax.Array, *sizes: int, name: str, kept: jax.Array | None = None) -> jax.Array:
    """`kept` multiplies the first linear layer's output, for dropout."""
    for number, size in enumerate(sizes):
        x = _linear(x, size, f"{name}{number}")
        x = x * kept.astype(x.dtype) if number == 0 and kept is not None else x
        x = _mish(normalized(x, f"{name}{number}_norm").astype(jnp.float32)).astype(x.dtype)
        x = hidden_units(x)
    return x


def _latent(x: jax.Array, size: int) -> jax.Array:
    return simnorm(normalized(_linear(x, size, "latent"), "latent_norm"))


def _torch_uniform(shape: tuple[int, ...], dtype: jnp.dtype) -> jax.Array:
    return hk.initializers.VarianceScaling(1 / 3, "fan_in", "uniform")(shape, dtype)


def decoded(logits: jax.Array) -> jax.Array:
    return symexp((jax.nn.softmax(logits) * _BINS).sum(axis=-1))


class TDMPC2(Algorithm):
    """Learns a latent model of the task, and plans a few steps ahead in it for every action."""

    config_class, observes = TDMPC2Config, ("pixels", "state")
    config: TDMPC2Config

    @staticmethod
    def preset(preset: str, task: str) -> Preset:
        ends = {"agent.episodic": not presets.is_suites(task)}  # Those end by time alone.
        if preset == "quick":
            return QUICK | ends
        paper = {"frames": 1_000_000, "seed_frames": 5000, "first_updates": 2500}
        return paper | ends | {"updates_per_step": 1.0, "env.action_repeat": 2}

    @staticmethod
    def pixel_preset(preset: str, task: str) -> Preset:
        if preset == "quick":
            return presets.QUICK_MODEL_PIXELS | QUICK_PIXELS
        return {"env.image_size": 64}

    def __init__(self, config: TDMPC2Config, spec: Spec) -> None:
        super().__init__(config, spec)
        _check(config)
        wide, latent, precision = config.hidden_size, config.latent_size, config.precision
        convolutions = encoder_layers(config, spec, init=_torch_uniform)

        def head(*inputs: jax.Array, name: str, kept: jax.Array | None = None) -> jax.Array:
            x = jnp.concatenate(inputs, -1).astype(precision)
            return _layers(x, wide, wide, name=name, kept=kept).astype(jnp.float32)

        def encoder(observation: Observations) -> jax.Array:
            features = convolutions(observation)
            if features.images.shape[-1] == latent and not features.vectors.size:
                return simnorm(features.images)
            return _latent(_layers(jnp.concatenate(features, -1), wide // 2, name="layer"), latent)

        def model(z: jax.Array, action: jax.Array) -> Prediction:
            next_z = _latent(head(z, action, name="dynamics").astype(precision), latent)
            reward = _zero_linear(head(z, action, name="reward"), len(_BINS), "reward")
            ended = jnp.full(z.shape[:-1], -jnp.inf)
            if config.episodic:
                ended = _linear(head(next_z, name="termination"), 1, "termination")[..., 0]
            return Prediction(next_z, reward, ended)

        def critic(z: jax.Array, action: jax.Array, kept: jax.Array | None = None) -> jax.Array:
            return _zero_linear(head(z, action, name="q", kept=kept), len(_BINS), "q")  # One head.

        def actor(z: jax.Array) -> jax.Array:
            return _linear(head(z, name="actor"), 2 * spec.action_size, "action")

        self.encoder, self.model = network(encoder), network(model)
        self.critic, self.actor = network(critic), network(actor)
        clip = optax.clip_by_global_norm(_GRADIENT_NORM)
        slower_encoder = optax.masked(optax.scale(config.encoder_rate), (True, False, False))
        self.optimizer = optax.chain(clip, optax.adam(config.learning_rate), slower_encoder)
        self.actor_optimizer = optax.chain(clip, optax.adam(config.learning_rate, eps=1e-5))
        rounds = config.plan_iterations + 2 * (spec.action_size >= _MANY_ACTIONS)
        self.planner = Planner(
            rounds, config.candidates, config.elites, config.plan_temperature, config.min_std, 2.0
        )
        self.batch_spec = BatchSpec(config.batch_size, config.horizon)

    def init(self, key: jax.Array) -> State:
        keys, seen = jax.random.split(key, 4), self.spec.blank_observations(1)
        z, action = jnp.zeros((1, self.config.latent_size)), jnp.zeros((1, self.spec.action_size))
        encoder, model = self.encoder.init(keys[0], seen), self.model.init(keys[1], z, action)
        head_keys = jax.random.split(keys[2], self.config.critics)
        critic = jax.vmap(lambda key: self.critic.init(key, z, action))(head_keys)
        actor = self.actor.init(keys[3], z)
        optimizers = self.optimizer.init((encoder, model, critic)), self.actor_optimizer.init(actor)
        return State(encoder, model, critic, copied(critic), actor, *optimizers, jnp.ones(()))

    def policy_params(self, state: State) -> Params:
        return {name: getattr(state, name) for name in ("encoder", "model", "critic", "actor")}

    def initial_carry(self, count: int) -> jax.Array:
        """The mean sequence of actions, around which the next search starts."""
        return jnp.zeros((count, self.config.horizon, self.spec.action_size))

    def act(
        self,
        params: Params,
        carry: jax.Array,
        key: jax.Array,
        observations: Observations,
        step: jax.Array,
        explore: bool,
    ) -> tuple[jax.Array, jax.Array]:
        keys = jax.random.split(key, 5)
        if shifts(self.config):
            observations = random_shift(keys[0], observations, self.config.shift)
        z = self.encoder.apply(params["encoder"], observations)
        score, proposals = (
            functools.partial(self.score, params, z),
            self.propose(params, z, keys[1]),
        )
        plan = self.planner.plan(keys[2], score, carry, proposals)
        action = plan.draw(keys[3])[:, 0]
        if explore:
            action += plan.std[:, 0] * jax.random.normal(keys[4], action.shape)
        return jnp.clip(action, -1, 1), plan.next_mean()

    def actor_actions(self, state: State, observations: Observations) -> jax.Array:
        output = self.actor.apply(state.actor, self.encoder.apply(state.encoder, observations))
        return jnp.tanh(squashed_gaussian(output, _MIN_LOG_STD).mean)

    def critic_values(
        self, state: State, observations: Observations, actions: jax.Array
    ) -> jax.Array:
        z = self.encoder.apply(state.encoder, observations)
        return decoded(self._q_logits(state.critic, z, actions, None)).mean(axis=0)

    def propose(self, params: Params, z: jax.Array, key: jax.Array) -> jax.Array:
        """The actor's own sequences in the model, from each of [E, latent]: [E, N, H, A]."""
        z, actions = jnp.repeat(z[:, None], self.config.actor_candidates, 1), []
        for its_key in jax.random.split(key, self.config.horizon):
            actions.append(self._sample(params["actor"], z, its_key)[0])
            z = self.model.apply(params["model"], z, actions[-1]).next_z
        return jnp.stack(actions, 2)

    def score(self, params: Params, z: jax.Array, key: jax.Array, actions: jax.Array) -> jax.Array:
        """The predicted returns of [E, N, H, A], and the value that follows them: [E, N]."""
        action_key, heads_key = jax.random.split(key)
        z = jnp.repeat(z[:, None], actions.shape[1], 1)
        total, weight = jnp.zeros(z.shape[:2]), jnp.ones(z.shape[:2])
        for t in range(self.config.horizon):
            z, reward_logits, ended = self.model.apply(params["model"], z, actions[:, :, t])
            total += weight * decoded(reward_logits)
            weight *= self.config.discount * (ended <= 0)
        last, _ = self._sample(params["actor"], z, action_key)
        return total + weight * self._two_qs(params["critic"], z, last, heads_key).mean(axis=0)

    def update(
        self, state: State, batch: Batch, key: jax.Array, step: jax.Array
    ) -> tuple[State, Metrics]:
        model_key, actor_key = jax.random.split(key)
        batch = batch.shortened(self.config.horizon)
        state, latents, metrics = self.update_model(state, batch, model_key)
        real = jnp.pad(batch.mask.T, ((1, 0), (0, 0)), constant_values=True)
        state, actor_metrics = self.update_actor(state, latents, real, actor_key)
        return move_targets(state, ["critic"], self.config.target_rate), metrics | actor_metrics

    def update_model(
        self, state: State, batch: Batch, key: jax.Array
    ) -> tuple[State, jax.Array, Metrics]:
        """Trains all but the actor. Also returns the unrolled latent states, [H + 1, B, latent]."""
        config, (augment_key, *keys) = self.config, jax.random.split(key, 4)
        first, later = observations_along(augment_key, batch, config, self.spec)
        actions, rewards, discounts, mask = (x.swapaxes(0, 1) for x in batch[1:])  # [H, B, ...]
        next_z = self.encoder.apply(state.encoder, later).reshape(*mask.shape, -1)
        next_actions, _ = self._sample(state.actor, next_z, keys[0])
        next_q = self._two_qs(state.target_critic, next_z, next_actions, keys[1]).min(axis=0)
        target = rewards + config.discount * discounts * next_q

        def loss(
            encoder: Params, model: Params, critic: Params
        ) -> tuple[jax.Array, tuple[jax.Array, Metrics]]:
            latents, predictions = [self.encoder.apply(encoder, first)], []
            for action in actions:
                predictions.append(self.model.apply(model, latents[-1], action))
                latents.append(predictions[-1].next_z)
            guess = jax.tree.map(lambda *steps: jnp.stack(steps), *predictions)
            q_logits = self._q_logits(critic, jnp.stack(latents[:-1]), actions, keys[2])
            errors = {
                "dynamics_loss": jnp.square(guess.next_z - next_z).mean(axis=-1),
                "reward_loss": cross_entropy(guess.reward_logits, symlog(rewards), _BINS),
                "critic_loss": cross_entropy(q_logits, symlog(target), _BINS).mean(axis=0),
            }
            losses = {name: self._over_steps(x, mask) for name, x in errors.items()}
            total = config.dynamics_weight * losses["dynamics_loss"]
            total += config.reward_weight * losses["reward_loss"]
            total += config.value_weight * losses["critic_loss"]
            if config.episodic:
                wrong = optax.sigmoid_binary_cross_entropy(guess.termination_logit, discounts == 0)
                losses["termination_loss"] = (wrong * mask).mean()
                total += losses["termination_loss"]
            return total, (jnp.stack(latents), losses)

        state, (latents, losses) = fit(state, ["encoder", "model", "critic"], loss, self.optimizer)
        means = {"target_q": target.mean(where=mask), "batch_reward": rewards.mean(where=mask)}
        return state, latents, losses | means

    def update_actor(
        self, state: State, latents: jax.Array, mask: jax.Array, key: jax.Array
    ) -> tuple[State, Metrics]:
        """Trains the actor to raise Q, in units of its running spread, and its own entropy."""
        action_key, heads_key, dropout_key = jax.random.split(key, 3)

        def loss(actor: Params) -> tuple[jax.Array, Metrics]:
            actions, entropy = self._sample(actor, latents, action_key)
            q = self._two_qs(state.critic, latents, actions, heads_key, dropout_key).mean(axis=0)
            low, high = jnp.percentile(jax.lax.stop_gradient(q[0]), jnp.array([5.0, 95.0]))
            rate = self.config.target_rate
            scale = (1 - rate) * state.q_scale + rate * jnp.maximum(high - low, 1)
            bonus = self.config.entropy_weight * self.spec.action_size * entropy
            value = -self._over_steps(q / scale + bonus, mask)
            return value, {"actor_loss": value, "entropy": entropy.mean(), "q_scale": scale}

        state, metrics = fit(state, ["actor"], loss, self.actor_optimizer)
        return state._replace(q_scale=metrics["q_scale"]), metrics

    def _over_steps(self, losses: jax.Array, mask: jax.Array) -> jax.Array:
        weights = self.config.step_weight ** np.arange(len(losses))
        return jnp.mean(weights[:, None] * mask * losses)

    def _sample(self, actor: Params, z: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Actions, and their negative log-densities before the tanh."""
        mean, log_std = squashed_gaussian(self.actor.apply(actor, z), _MIN_LOG_STD)
        noise = jax.random.normal(key, mean.shape)
        surprise = 0.5 * jnp.square(noise) + log_std + 0.5 * math.log(2 * math.pi)
        return jnp.tanh(mean + jnp.exp(log_std) * noise), surprise.sum(axis=-1)

    def _q_logits(
        self, critic: Params, z: jax.Array, actions: jax.Array, dropout_key: jax.Array | None
    ) -> jax.Array:
        """[heads, ..., bins]. One by one, since the tuned product does not run under `vmap`."""
        arrays, layout = jax.tree.flatten(critic)
        apart = zip(*map(jnp.unstack, arrays), strict=True)
        heads = [jax.tree.unflatten(layout, head) for head in apart]
        masks: list[jax.Array | None] = [None] * len(heads)
        if dropout_key is not None and (rate := self.config.dropout):
            shape = (len(heads), *z.shape[:-1], self.config.hidden_size)
            masks = list(jax.random.bernoulli(dropout_key, 1 - rate, shape) / (1 - rate))
        each = zip(heads, masks, strict=True)
        return jnp.stack([self.critic.apply(head, z, actions, kept) for head, kept in each])

    def _two_qs(
        self,
        critic: Params,
        z: jax.Array,
        actions: jax.Array,
        key: jax.Array,
        dropout_key: jax.Array | None = None,
    ) -> jax.Array:
        """Of two random heads: [2, ...]."""
        chosen = jax.random.permutation(key, self.config.critics)[:2]
        pair = jax.tree.map(lambda array: array[chosen], critic)
        return decoded(self._q_logits(pair, z, actions, dropout_key))


def _check(config: TDMPC2Config) -> None:
    if config.latent_size % _GROUP:
        raise UserError(
            f"agent.latent_size is split into groups of {_GROUP}, so it cannot be "
            f"{config.latent_size}. Give a multiple of {_GROUP}."
        )
    for name in ("elites", "actor_candidates"):
        if getattr(config, name) > config.candidates:
            raise UserError(
                f"agent.{name} ({getattr(config, name)}) is more than agent.candidates "
                f"({config.candidates}), which they are among. Lower it."
            )
