"""TD3: Fujimoto, van Hoof and Meger, 2018 (arXiv 1802.09477)."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax

from drqv2.agents.base import Metrics, Observations, Params
from drqv2.agents.parts import DeterministicConfig, critic_metrics, every, minimize, transition_of
from drqv2.batch import Batch, Transition
from drqv2.config import presets
from drqv2.config.schema import AgentConfig
from drqv2.config.settings import setting
from drqv2.nn.distributions import noisy_action
from drqv2.nn.encoder import encode_states
from drqv2.nn.heads import mlp, twin_q, uniform_linear
from drqv2.nn.transform import network
from drqv2.specs import BatchSpec, Spec


@dataclass(frozen=True)
class TD3Config(DeterministicConfig):
    learning_rate: float = 3e-4
    hidden_size: int = 256
    noise_scale: float = setting(0.1, "The scale of the noise that explores.", minimum=0)
    target_noise: float = setting(0.2, "The scale of the noise on the target's action.", minimum=0)
    noise_clip: float = setting(0.5, "The largest noise inside an update.", minimum=0)
    actor_every: int = setting(2, "Updates for each step of the actor and the targets.", minimum=1)


class State(NamedTuple):
    actor: Params
    critic: Params
    target_actor: Params
    target_critic: Params
    actor_optimizer: optax.OptState
    critic_optimizer: optax.OptState
    updates: jax.Array


class TD3:
    config_class: ClassVar[type[AgentConfig]] = TD3Config
    observes: ClassVar[tuple[str, ...]] = ("state",)
    preset = staticmethod(presets.td3)

    def __init__(self, config: TD3Config, spec: Spec) -> None:
        self.config, self.spec = config, spec
        self.batch_spec = BatchSpec(config.batch_size, config.n_step)
        size, norm = config.hidden_size, config.head_layer_norm

        def actor(observations: Observations) -> jax.Array:  # The action before its tanh: [B, A].
            x = encode_states(observations, config.precision).vectors
            return mlp(x, size, spec.action_size, norm, linear=uniform_linear)

        def critic(observations: Observations, action: jax.Array) -> jax.Array:  # [2, B]
            x = encode_states(observations, config.precision).vectors
            return twin_q(x, action, size, norm, linear=uniform_linear)

        self.actor, self.critic = network(actor), network(critic)
        self.optimizer = optax.adam(config.learning_rate)

    def init(self, key: jax.Array) -> State:
        actor_key, critic_key = jax.random.split(key)
        observation = self.spec.blank_observations(1)
        actor = self.actor.init(actor_key, observation)
        critic = self.critic.init(critic_key, observation, jnp.zeros((1, self.spec.action_size)))
        targets = jax.tree.map(jnp.copy, (actor, critic))
        optimizers = self.optimizer.init(actor), self.optimizer.init(critic)
        return State(actor, critic, targets[0], targets[1], *optimizers, jnp.zeros((), jnp.int32))

    def policy_params(self, state: State) -> Params:
        return {"actor": state.actor}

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
        action = jnp.tanh(self.actor.apply(params["actor"], observations))
        return noisy_action(key, action, self.config.noise_scale) if explore else action, carry

    def update(
        self, state: State, batch: Batch, key: jax.Array, step: jax.Array
    ) -> tuple[State, Metrics]:
        transition = transition_of(batch, self.config, self.spec)
        state, metrics = self.update_critic(state, transition, key)
        state = state._replace(updates=state.updates + 1)

        def delayed(state: State) -> tuple[State, Metrics]:
            state, actor_metrics = self.update_actor(state, transition.observation)
            return self.update_target(state), actor_metrics

        state, actor_metrics = every(self.config.actor_every, state.updates, delayed, state)
        return state, metrics | actor_metrics

    def update_critic(
        self, state: State, transition: Transition, key: jax.Array
    ) -> tuple[State, Metrics]:
        config, next_observation = self.config, transition.next_observation
        next_action = jnp.tanh(self.actor.apply(state.target_actor, next_observation))
        next_action = noisy_action(key, next_action, config.target_noise, config.noise_clip)
        next_q = self.critic.apply(state.target_critic, next_observation, next_action)
        target = transition.reward + transition.discount * next_q.min(axis=0)

        def loss(critic: Params) -> tuple[jax.Array, Metrics]:
            q = self.critic.apply(critic, transition.observation, transition.action)
            error = jnp.square(q - target).mean(axis=1).sum()
            return error, critic_metrics(error, q, target, transition.reward)

        critic, optimizer, metrics = minimize(
            loss, state.critic, self.optimizer, state.critic_optimizer
        )
        return state._replace(critic=critic, critic_optimizer=optimizer), metrics

    def update_actor(self, state: State, observation: Observations) -> tuple[State, Metrics]:
        def loss(actor: Params) -> tuple[jax.Array, Metrics]:
            pre_tanh = self.actor.apply(actor, observation)
            first_q = self.critic.apply(state.critic, observation, jnp.tanh(pre_tanh))[0]
            value = -first_q.mean() + self.config.saturation_penalty * jnp.square(pre_tanh).mean()
            return value, {"actor_loss": value}

        actor, optimizer, metrics = minimize(
            loss, state.actor, self.optimizer, state.actor_optimizer
        )
        return state._replace(actor=actor, actor_optimizer=optimizer), metrics

    def update_target(self, state: State) -> State:
        online, target = (state.actor, state.critic), (state.target_actor, state.target_critic)
        actor, critic = optax.incremental_update(online, target, self.config.target_rate)
        return state._replace(target_actor=actor, target_critic=critic)
