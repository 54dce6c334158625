"""SAC: Haarnoja et al., 2018 (arXiv 1812.05905), as Yarats and Kostrikov run it on dm_control."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax

from drqv2.agents.base import Metrics, Observations, Params
from drqv2.agents.parts import ActorCriticConfig, critic_metrics, every, minimize, transition_of
from drqv2.batch import Batch, Transition
from drqv2.config import presets
from drqv2.config.schema import AgentConfig
from drqv2.config.settings import setting
from drqv2.nn.distributions import SquashedGaussian, squashed_gaussian
from drqv2.nn.encoder import Features, encode_states
from drqv2.nn.heads import mlp, trunk, twin_q
from drqv2.nn.transform import network
from drqv2.specs import BatchSpec, Spec


@dataclass(frozen=True)
class SACConfig(ActorCriticConfig):
    batch_size: int = 1024
    temperature: float = setting(0.1, "The entropy's weight, alpha, at first.", above=0)
    temperature_learning_rate: float = setting(
        1e-4, "Adam's, for the temperature. 0 fixes it.", minimum=0, maximum=1
    )
    temperature_momentum: float = setting(
        0.9, "Adam's b1, for the temperature.", minimum=0, maximum=0.999
    )
    min_log_std: float = setting(-5.0, "The policy's lowest log deviation.", minimum=-40, maximum=1)
    actor_every: int = setting(1, "Updates for each step of the actor.", minimum=1)
    target_every: int = setting(2, "Updates for each move of the target.", minimum=1)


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


class SAC:
    """DrQ and SAC-AE each hold one, give it an encoder, and call its steps."""

    config_class: ClassVar[type[AgentConfig]] = SACConfig
    observes: ClassVar[tuple[str, ...]] = ("state",)
    preset = staticmethod(presets.sac)

    def __init__(
        self,
        config: SACConfig,
        spec: Spec,
        encoder: Callable[[Observations, str], Features] = encode_states,
        trunk_size: int = 0,
    ) -> None:
        self.config, self.spec = config, spec
        self.batch_spec = BatchSpec(config.batch_size, config.n_step)

        def actor(features: Features) -> SquashedGaussian:
            x = trunk(features, trunk_size)
            x = mlp(x, config.hidden_size, 2 * spec.action_size, config.head_layer_norm)
            return squashed_gaussian(x, config.min_log_std)

        def critic(features: Features, action: jax.Array) -> jax.Array:  # [2, B]
            x = trunk(features, trunk_size)
            return twin_q(x, action, config.hidden_size, config.head_layer_norm)

        self.encoder = network(lambda observations: encoder(observations, config.precision))
        self.actor, self.critic = network(actor), network(critic)
        self.optimizer = optax.adam(config.learning_rate)
        self.temperature_optimizer = optax.adam(
            config.temperature_learning_rate, b1=config.temperature_momentum
        )

    def init(self, key: jax.Array) -> State:
        encoder_key, actor_key, critic_key = jax.random.split(key, 3)
        observation = self.spec.blank_observations(1)
        encoder = self.encoder.init(encoder_key, observation)
        features = self.encoder.apply(encoder, observation)
        actor = self.actor.init(actor_key, features)
        critic = self.critic.init(critic_key, features, jnp.zeros((1, self.spec.action_size)))
        log_temperature = jnp.array(math.log(self.config.temperature), jnp.float32)
        return State(
            encoder=encoder,
            actor=actor,
            critic=critic,
            target_encoder=jax.tree.map(jnp.copy, encoder),
            target_critic=jax.tree.map(jnp.copy, critic),
            log_temperature=log_temperature,
            critic_optimizer=self.optimizer.init((encoder, critic)),
            actor_optimizer=self.optimizer.init(actor),
            temperature_optimizer=self.temperature_optimizer.init(log_temperature),
            updates=jnp.zeros((), jnp.int32),
        )

    def policy_params(self, state: State) -> Params:
        return {"encoder": state.encoder, "actor": state.actor}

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
        features = self.encoder.apply(params["encoder"], observations)
        policy = self.actor.apply(params["actor"], features)
        return policy.sample(key)[0] if explore else jnp.tanh(policy.mean), carry

    def update(
        self, state: State, batch: Batch, key: jax.Array, step: jax.Array
    ) -> tuple[State, Metrics]:
        target_key, actor_key = jax.random.split(key)
        transition = transition_of(batch, self.config, self.spec)
        target = self.soft_target(state, transition, target_key)
        state, metrics = self.update_critic(state, [transition], target)
        state, policy_metrics = self.update_policy(state, transition.observation, actor_key)
        state = self.update_target(state)
        return state._replace(updates=state.updates + 1), metrics | policy_metrics

    def soft_target(self, state: State, transition: Transition, key: jax.Array) -> jax.Array:
        observation = transition.next_observation
        policy = self.actor.apply(state.actor, self.encoder.apply(state.encoder, observation))
        action, log_prob = policy.sample(key)
        features = self.encoder.apply(state.target_encoder, observation)
        q = self.critic.apply(state.target_critic, features, action).min(axis=0)
        value: jax.Array = q - jnp.exp(state.log_temperature) * log_prob
        return transition.reward + transition.discount * value

    def update_critic(
        self, state: State, views: Sequence[Transition], target: jax.Array
    ) -> tuple[State, Metrics]:
        """Trains the encoder and the critic, on a loss that is summed over the views."""

        def loss(params: tuple[Params, Params]) -> tuple[jax.Array, Metrics]:
            encoder, critic = params
            features = [self.encoder.apply(encoder, view.observation) for view in views]
            q = jnp.stack([self.critic.apply(critic, each, views[0].action) for each in features])
            error = jnp.square(q - target).mean(axis=-1).sum()
            return error, critic_metrics(error, q[0], target, views[0].reward)

        (encoder, critic), optimizer, metrics = minimize(
            loss, (state.encoder, state.critic), self.optimizer, state.critic_optimizer
        )
        return state._replace(encoder=encoder, critic=critic, critic_optimizer=optimizer), metrics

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
            q = self.critic.apply(state.critic, features, action).min(axis=0)
            value = (jnp.exp(state.log_temperature) * log_prob - q).mean()
            return value, {"actor_loss": value, "entropy": -log_prob.mean()}

        actor, optimizer, metrics = minimize(
            loss, state.actor, self.optimizer, state.actor_optimizer
        )
        return state._replace(actor=actor, actor_optimizer=optimizer), metrics

    def update_temperature(self, state: State, entropy: jax.Array) -> tuple[State, Metrics]:
        target_entropy = -self.spec.action_size

        def loss(log_temperature: jax.Array) -> tuple[jax.Array, Metrics]:
            temperature = jnp.exp(log_temperature)
            value = temperature * (entropy - target_entropy)
            return value, {"temperature_loss": value, "temperature": temperature}

        moved, optimizer, metrics = minimize(
            loss, state.log_temperature, self.temperature_optimizer, state.temperature_optimizer
        )
        return state._replace(log_temperature=moved, temperature_optimizer=optimizer), metrics

    def update_target(self, state: State) -> State:
        online, target = (state.encoder, state.critic), (state.target_encoder, state.target_critic)
        rate = self.config.target_rate * (state.updates % self.config.target_every == 0)
        encoder, critic = optax.incremental_update(online, target, rate)
        return state._replace(target_encoder=encoder, target_critic=critic)
