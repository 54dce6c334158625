"""CQL: Kumar, Zhou, Tucker and Levine, 2020 (arXiv 2006.04779).

From pixels, as in V-D4RL: Lu et al., 2022 (arXiv 2206.04779).
"""

import math
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import optax

from drqv2.agents.online.drqv2 import DrQV2, State as PixelState
from drqv2.agents.parts import offline
from drqv2.agents.parts.base import Algorithm, Metrics, Observations, Params, Preset
from drqv2.agents.parts.offline import q_of_each
from drqv2.agents.parts.settings import agent_settings, only_with
from drqv2.agents.parts.steps import copied, critic_metrics, fit, move_targets, transition_of
from drqv2.agents.parts.wrapper import Wrapper
from drqv2.batch import Batch, Transition
from drqv2.config.schema import AgentConfig
from drqv2.config.settings import IMAGES, STATES, setting
from drqv2.nn.distributions import SquashedGaussian, noisy_action, squashed_gaussian
from drqv2.nn.encoder import Features, encode_states
from drqv2.nn.heads import mlp, twin_q
from drqv2.nn.transform import network
from drqv2.specs import Spec


@agent_settings
class CQLConfig(AgentConfig):
    """The settings of CQL. Each is a flag: --agent.NAME."""

    batch_size: int = 256
    n_step: int = 1
    discount: float = 0.99
    learning_rate: float = 3e-4
    actor_learning_rate: float = setting(
        1e-4,
        "Adam's learning rate for the actor and the temperature.",
        above=0,
        maximum=1,
        needs=STATES,
    )
    target_rate: float = 0.005
    hidden_size: int = 256
    noise_start: float = only_with(IMAGES, 1.0)
    noise_end: float = only_with(IMAGES, 0.1)
    noise_steps: int = only_with(IMAGES, 100_000)
    noise_clip: float = only_with(IMAGES, 0.3)
    penalty_weight: float = setting(5.0, "The weight of the conservative penalty.", minimum=0)
    sampled_actions: int = setting(
        10, "Actions in the penalty from each of its three sources.", minimum=1, maximum=1000
    )
    hidden_layers: int = setting(3, "Hidden layers in a head.", minimum=1, maximum=16, needs=STATES)
    temperature: float = only_with(STATES, 1.0)
    min_log_std: float = only_with(STATES, -5.0)
    cloning_updates: int = setting(
        40_000, "The first updates, in which the actor clones the data.", minimum=0, needs=STATES
    )
    encoder: str = "drq"
    encoder_file: str = ""
    encoder_sha256: str = ""
    channels: int = 32
    trunk_size: int = 50
    augment: str = "shift"
    shift: int = 4
    # These are not in the paper.
    reward_per_frame: bool = False
    head_layer_norm: bool = False
    saturation_penalty: float = only_with(IMAGES, 0.0)
    motion_gain: float = 0.0


def critic_loss(
    q: jax.Array, scores: jax.Array, target: jax.Array, reward: jax.Array, weight: float
) -> tuple[jax.Array, Metrics]:
    """Pushes down the soft maximum of `scores`, [N, 2, B], and up the stored action's `q`."""
    error = jnp.square(q - target).mean(axis=1).sum()
    gap = (jax.nn.logsumexp(scores, axis=0) - q).mean(axis=1).sum()
    metrics = critic_metrics(error, q, target, reward) | {"conservative_penalty": weight * gap}
    return error + weight * gap, metrics


class State(NamedTuple):
    actor: Params
    critic: Params
    target_critic: Params
    log_temperature: jax.Array
    critic_optimizer: optax.OptState
    actor_optimizer: optax.OptState
    temperature_optimizer: optax.OptState
    age: jax.Array  # In updates. --init_from keeps floats, so fine-tuning does not clone again.


class FromStates(Algorithm):
    """SAC, with the penalty and with no entropy in the target."""

    def __init__(self, config: CQLConfig, spec: Spec) -> None:
        super().__init__(config, spec)
        size, norm, layers = config.hidden_size, config.head_layer_norm, config.hidden_layers

        def actor(observations: Observations) -> SquashedGaussian:
            x = encode_states(observations, config.precision).vectors
            x = mlp(x, size, 2 * spec.action_size, norm, layers=layers)
            return squashed_gaussian(x, config.min_log_std)

        def critic(observations: Observations, action: jax.Array) -> jax.Array:  # [2, B]
            x = encode_states(observations, config.precision).vectors
            return twin_q(x, action, size, norm, layers=layers)

        self.actor, self.critic = network(actor), network(critic)
        self.optimizer = optax.adam(config.learning_rate)
        self.actor_optimizer = optax.adam(config.actor_learning_rate)

    def init(self, key: jax.Array) -> State:
        actor, critic = self._initial_weights(key, "actor", "critic")
        log_temperature = jnp.array(math.log(self.config.temperature), jnp.float32)
        return State(
            actor=actor,
            critic=critic,
            target_critic=copied(critic),
            log_temperature=log_temperature,
            critic_optimizer=self.optimizer.init(critic),
            actor_optimizer=self.actor_optimizer.init(actor),
            temperature_optimizer=self.actor_optimizer.init(log_temperature),
            age=jnp.zeros((), jnp.float32),
        )

    def update(
        self, state: State, batch: Batch, key: jax.Array, step: jax.Array
    ) -> tuple[State, Metrics]:
        temperature_key, critic_key, actor_key = jax.random.split(key, 3)
        transition, old_critic = transition_of(batch, self.config, self.spec), state.critic
        state, metrics = self.update_temperature(state, transition.observation, temperature_key)
        state, q_metrics = self.update_critic(state, transition, critic_key)
        state, actor_metrics = self.update_actor(state, old_critic, transition, actor_key)
        state = self.update_target(state)
        return state._replace(age=state.age + 1), q_metrics | actor_metrics | metrics

    def update_temperature(
        self, state: State, observation: Observations, key: jax.Array
    ) -> tuple[State, Metrics]:
        entropy = -self.actor.apply(state.actor, observation).sample(key)[1].mean()
        target_entropy = -self.spec.action_size

        def loss(log_temperature: jax.Array) -> tuple[jax.Array, Metrics]:
            value = log_temperature * (entropy - target_entropy)
            return value, {"temperature": jnp.exp(log_temperature), "entropy": entropy}

        return fit(state, ["log_temperature"], loss, self.actor_optimizer)

    def update_critic(
        self, state: State, transition: Transition, key: jax.Array
    ) -> tuple[State, Metrics]:
        target_key, uniform_key, here_key, next_key = jax.random.split(key, 4)
        observation, stored, reward, discount, next_observation = transition
        policy = self.actor.apply(state.actor, observation)
        next_policy = self.actor.apply(state.actor, next_observation)
        next_action = next_policy.sample(target_key)[0]
        next_q = self.critic.apply(state.target_critic, next_observation, next_action)
        target = reward + discount * next_q.min(axis=0)

        count = self.config.sampled_actions
        uniform = jax.random.uniform(uniform_key, (count, *stored.shape), minval=-1, maxval=1)
        draws = [
            (uniform, jnp.full(uniform.shape[:2], -self.spec.action_size * math.log(2))),
            jax.vmap(policy.sample)(jax.random.split(here_key, count)),
            jax.vmap(next_policy.sample)(jax.random.split(next_key, count)),
        ]
        actions, log_density = map(jnp.concatenate, zip(*draws, strict=True))

        def loss(critic: Params) -> tuple[jax.Array, Metrics]:
            q = self.critic.apply(critic, observation, stored)
            # Importance sampling, so that the sum estimates an integral over all actions.
            scores = q_of_each(self.critic, critic, observation, actions) - log_density[:, None]
            return critic_loss(q, scores, target, reward, self.config.penalty_weight)

        return fit(state, ["critic"], loss, self.optimizer)

    def update_actor(
        self, state: State, critic: Params, transition: Transition, key: jax.Array
    ) -> tuple[State, Metrics]:
        cloning = state.age < self.config.cloning_updates

        def loss(actor: Params) -> tuple[jax.Array, Metrics]:
            policy = self.actor.apply(actor, transition.observation)
            action, log_prob = policy.sample(key)
            q = self.critic.apply(critic, transition.observation, action).min(axis=0)
            gain = jnp.where(cloning, policy.log_prob(transition.action), q)
            value = (jnp.exp(state.log_temperature) * log_prob - gain).mean()
            return value, {"actor_loss": value}

        return fit(state, ["actor"], loss, self.actor_optimizer)

    def update_target(self, state: State) -> State:
        return move_targets(state, ["critic"], self.config.target_rate)


class FromPixels(DrQV2):
    """DrQ-v2, with the penalty."""

    config: Any

    def update_critic(  # type: ignore[override]
        self, state: PixelState, transition: Transition, key: jax.Array, noise: jax.Array
    ) -> tuple[PixelState, Features, Metrics]:
        """Trains the encoder and the critic. Also returns the features from before this step."""
        target_key, uniform_key, here_key, next_key = jax.random.split(key, 4)
        observation, stored, reward, discount, next_observation = transition
        config = self.config

        def sample(key: jax.Array, features: Features, count: int) -> jax.Array:  # [count, B, A]
            mean = jax.lax.stop_gradient(jnp.tanh(self.actor.apply(state.actor, features)))
            return noisy_action(key, jnp.tile(mean, (count, 1, 1)), noise, config.noise_clip)

        next_features = self.encoder.apply(state.encoder, next_observation)
        next_action = sample(target_key, next_features, 1)[0]
        next_q = self.critic.apply(state.target_critic, next_features, next_action)
        target = reward + discount * next_q.min(axis=0)
        count = config.sampled_actions
        uniform = jax.random.uniform(uniform_key, (count, *stored.shape), minval=-1, maxval=1)

        def loss(encoder: Params, critic: Params) -> tuple[jax.Array, tuple[Features, Metrics]]:
            features = self.encoder.apply(encoder, observation)
            drawn = sample(here_key, features, count), sample(next_key, next_features, count)
            actions = jnp.concatenate([stored[None], uniform, *drawn])
            q = q_of_each(self.critic, critic, features, actions)
            value, metrics = critic_loss(q[0], q, target, reward, config.penalty_weight)
            return value, (features, metrics)

        state, (features, metrics) = fit(state, ["encoder", "critic"], loss, self.optimizer)
        return state, features, metrics


class CQL(Wrapper):
    """Conservative Q-learning, whose critic is pushed down on actions outside the data."""

    config_class, observes, offline = CQLConfig, ("state", "pixels"), True
    inner_field = ""

    @staticmethod
    def preset(preset: str, task: str) -> Preset:
        if preset == "quick":
            return offline.QUICK | {
                "agent.penalty_weight": 0.5,
                "agent.sampled_actions": 2,
                "agent.hidden_layers": 2,
                "agent.actor_learning_rate": 1e-3,
                "agent.temperature": 0.1,
                "agent.cloning_updates": 500,
            }
        return dict(offline.PAPER)

    @staticmethod
    def pixel_preset(preset: str, task: str) -> Preset:
        if preset == "quick":
            return dict(offline.QUICK_DRQV2)
        return offline.VD4RL | {"agent.target_rate": 0.01, "agent.penalty_weight": 10.0}

    def __init__(self, config: CQLConfig, spec: Spec) -> None:
        super().__init__((FromPixels if spec.images else FromStates)(cast(Any, config), spec))
