"""SAC: Haarnoja et al., 2018 (arXiv 1812.05905), as Yarats and Kostrikov run it on dm_control."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax

from drqv2.agents.parts import presets
from drqv2.agents.parts.base import Algorithm, Metrics, Observations, Params, Preset, Weight
from drqv2.agents.parts.settings import agent_settings
from drqv2.agents.parts.steps import (
    cautious,
    copied,
    critic_metrics,
    every,
    fit,
    if_prioritized,
    move_targets,
    restarted,
    transition_of,
)
from drqv2.batch import Batch, Transition
from drqv2.config.schema import AgentConfig
from drqv2.nn.distributions import SquashedGaussian, squashed_gaussian
from drqv2.nn.encoder import Features, encode_states
from drqv2.nn.heads import critics_trunk, mlp, q_heads, trunk
from drqv2.nn.transform import Network, network
from drqv2.specs import Spec


@agent_settings
class SACConfig(AgentConfig):
    """The settings of SAC. Each is a flag: --agent.NAME."""

    batch_size: int = 1024
    n_step: int = 1
    discount: float = 0.99
    learning_rate: float = 1e-4
    target_rate: float = 0.005
    target_every: int = 2
    actor_every: int = 1
    hidden_size: int = 1024
    temperature: float = 0.1
    temperature_learning_rate: float = 1e-4
    temperature_momentum: float = 0.9
    min_log_std: float = -5.0
    # These are not in the paper.
    reward_per_frame: bool = False
    head_layer_norm: bool = False
    prioritized_replay: bool = False
    priority_exponent: float = 0.6
    importance_exponent: float = 0.4
    critics: int = 2
    reset_every: int = 0


QUICK = {"agent.temperature_learning_rate": 1e-3, "agent.target_every": 1}


class State(NamedTuple):
    encoder: Params  # Empty with states.
    actor: Params
    critic: Params
    target_encoder: Params
    target_critic: Params
    log_temperature: jax.Array
    critic_optimizer: optax.OptState  # For the encoder too.
    actor_optimizer: optax.OptState
    temperature_optimizer: optax.OptState
    updates: jax.Array


class SAC(Algorithm):
    """Soft actor-critic from states, with a learned temperature."""

    config_class: ClassVar[Any] = SACConfig
    observes, asymmetric = ("state",), True
    config: Any  # Its own, or that of DrQ or SAC-AE.

    @staticmethod
    def preset(preset: str, task: str) -> Preset:
        if preset == "quick":
            return presets.QUICK_CRITIC_STATES | QUICK
        return presets.PAPER_STATES | {"seed_frames": 5000}

    def __init__(
        self, config: Any, spec: Spec, encoder: Network | None = None, trunk_size: int = 0
    ) -> None:
        """DrQ and SAC-AE give it an encoder, and always have two Q heads."""
        super().__init__(config, spec)
        heads = 2 if encoder else config.critics

        def actor(features: Features) -> SquashedGaussian:
            x = trunk(features, trunk_size)
            x = mlp(x, config.hidden_size, 2 * spec.action_size, config.head_layer_norm)
            return squashed_gaussian(x, config.min_log_std)

        def critic(features: Features, action: jax.Array) -> jax.Array:  # [critics, B]
            x = critics_trunk(features, trunk_size)
            return q_heads(heads, x, action, config.hidden_size, config.head_layer_norm)

        self.encoder = encoder or network(lambda seen: encode_states(seen, config.precision))
        self.actor, self.critic = network(actor), network(critic)
        self.optimizer = optax.adam(config.learning_rate)
        self.temperature_optimizer = optax.adam(
            config.temperature_learning_rate, b1=config.temperature_momentum
        )

    def init(self, key: jax.Array) -> State:
        encoder, actor, critic = self._initial_weights(key, "encoder", "actor", "critic")
        log_temperature = jnp.array(math.log(self.config.temperature), jnp.float32)
        return State(
            encoder=encoder,
            actor=actor,
            critic=critic,
            target_encoder=copied(encoder),
            target_critic=copied(critic),
            log_temperature=log_temperature,
            critic_optimizer=self.optimizer.init((encoder, critic)),
            actor_optimizer=self.optimizer.init(actor),
            temperature_optimizer=self.temperature_optimizer.init(log_temperature),
            updates=jnp.zeros((), jnp.int32),
        )

    def update(
        self, state: State, batch: Batch, key: jax.Array, step: jax.Array, weight: Weight = 1.0
    ) -> tuple[State, Metrics]:
        state = restarted(state, self.init, key, self.config.reset_every)
        target_key, actor_key = jax.random.split(key)
        transition = transition_of(batch, self.config, self.spec)
        target = self.soft_target(state, transition, target_key)
        state, metrics = self.update_critic(state, [transition], target, **if_prioritized(weight))
        state, policy_metrics = self.update_policy(state, transition.observation, actor_key)
        state = self.update_target(state)
        return state._replace(updates=state.updates + 1), metrics | policy_metrics

    def soft_target(self, state: State, transition: Transition, key: jax.Array) -> jax.Array:
        observation = transition.next_observation
        policy = self.actor.apply(state.actor, self.encoder.apply(state.encoder, observation))
        action, log_prob = policy.sample(key)
        features = self.encoder.apply(state.target_encoder, observation)
        q = cautious(self.critic.apply(state.target_critic, features, action), key)
        value: jax.Array = q - jnp.exp(state.log_temperature) * log_prob
        return transition.reward + transition.discount * value

    def update_critic(
        self, state: State, views: Sequence[Transition], target: jax.Array, weight: Weight = 1.0
    ) -> tuple[State, Metrics]:
        """Trains the encoder and the critic, on a loss that is summed over the views."""

        def loss(encoder: Params, critic: Params) -> tuple[jax.Array, Metrics]:
            features = [self.encoder.apply(encoder, view.observation) for view in views]
            q = jnp.stack([self.critic.apply(critic, each, views[0].action) for each in features])
            error = (weight * jnp.square(q - target)).mean(axis=-1).sum()
            return error, critic_metrics(error, q[0], target, views[0].reward, weight)

        return fit(state, ["encoder", "critic"], loss, self.optimizer)

    def update_policy(
        self, state: State, observation: Observations, key: jax.Array
    ) -> tuple[State, Metrics]:
        """The actor and then the temperature, if they are due."""

        def both(state: State) -> tuple[State, Metrics]:
            state, metrics = self.update_actor(state, observation, key)
            state, temperature_metrics = self.update_temperature(state, metrics["entropy"])
            return state, metrics | temperature_metrics

        return every(self.config.actor_every, state.updates, both, state)

    def update_actor(
        self, state: State, observation: Observations, key: jax.Array
    ) -> tuple[State, Metrics]:
        features = self.encoder.apply(state.encoder, observation)

        def loss(actor: Params) -> tuple[jax.Array, Metrics]:
            action, log_prob = self.actor.apply(actor, features).sample(key)
            heads = self.critic.apply(state.critic, features, action)
            q = heads.mean(axis=0) if len(heads) > 2 else heads.min(axis=0)
            value = (jnp.exp(state.log_temperature) * log_prob - q).mean()
            return value, {"actor_loss": value, "entropy": -log_prob.mean()}

        return fit(state, ["actor"], loss, self.optimizer)

    def update_temperature(self, state: State, entropy: jax.Array) -> tuple[State, Metrics]:
        target_entropy = -self.spec.action_size

        def loss(log_temperature: jax.Array) -> tuple[jax.Array, Metrics]:
            temperature = jnp.exp(log_temperature)
            value = temperature * (entropy - target_entropy)
            return value, {"temperature_loss": value, "temperature": temperature}

        return fit(state, ["log_temperature"], loss, self.temperature_optimizer)

    def update_target(self, state: State) -> State:
        rate = self.config.target_rate * (state.updates % self.config.target_every == 0)
        return move_targets(state, ["encoder", "critic"], rate)
