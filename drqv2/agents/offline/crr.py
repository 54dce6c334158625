"""CRR: Wang et al., 2020 (arXiv 2006.15134), as in Acme. Images go through DrQ-v2's encoder."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax

from drqv2.agents.base import Metrics, Observations, Params
from drqv2.agents.offline.parts import (
    borrowed,
    drqv2_encoder,
    fit_actor,
    fit_critic,
    q_of_each,
)
from drqv2.agents.parts import (
    ActorCriticConfig,
    ShiftedEncoderConfig,
    transition_of,
)
from drqv2.agents.sac import SACConfig
from drqv2.batch import Batch, Transition
from drqv2.config import offline_presets
from drqv2.config.schema import AgentConfig
from drqv2.config.settings import setting
from drqv2.nn.augmentations import shift_transition
from drqv2.nn.distributions import SquashedGaussian, squashed_gaussian
from drqv2.nn.encoder import Features
from drqv2.nn.heads import mlp, trunk
from drqv2.nn.transform import network
from drqv2.specs import BatchSpec, Spec

_EXPONENTIAL = ("agent.weighting", "exponential")


@dataclass(frozen=True)
class CRRConfig(ShiftedEncoderConfig, ActorCriticConfig):
    learning_rate: float = 3e-4
    target_rate: float = 1.0
    hidden_size: int = 256
    target_every: int = setting(100, "Updates for each move of the targets.", minimum=1)
    min_log_std: float = borrowed(SACConfig, "min_log_std")
    sampled_actions: int = setting(
        4, "The policy's actions that a stored one is compared with.", minimum=1, maximum=1000
    )
    weighting: str = setting(
        "exponential",
        "How the advantage weighs a stored action.",
        choices=("exponential", "binary"),
    )
    advantage_temperature: float = setting(
        1.0, "Divides the advantage: beta.", above=0, needs=_EXPONENTIAL
    )
    max_weight: float = setting(
        20.0, "The largest weight of a stored action.", above=0, needs=_EXPONENTIAL
    )


class State(NamedTuple):
    encoder: Params  # Empty with states.
    actor: Params
    critic: Params
    target_actor: Params
    target_critic: Params
    critic_optimizer: optax.OptState  # For the encoder too.
    actor_optimizer: optax.OptState
    updates: jax.Array


class CRR:
    config_class: ClassVar[type[AgentConfig]] = CRRConfig
    observes: ClassVar[tuple[str, ...]] = ("state", "pixels")
    offline = True
    preset = staticmethod(offline_presets.crr)
    pixel_preset = staticmethod(offline_presets.crr_from_pixels)

    def __init__(self, config: CRRConfig, spec: Spec) -> None:
        self.config, self.spec = config, spec
        self.batch_spec = BatchSpec(config.batch_size, config.n_step)
        size, norm = config.hidden_size, config.head_layer_norm

        def actor(features: Features) -> SquashedGaussian:
            x = mlp(trunk(features, config.trunk_size), size, 2 * spec.action_size, norm)
            return squashed_gaussian(x, config.min_log_std)

        def critic(features: Features, action: jax.Array) -> jax.Array:  # One head: [1, B].
            x = trunk(features, config.trunk_size)
            return mlp(jnp.concatenate([x, action.astype(x.dtype)], -1), size, 1, norm, "q1_mlp").T

        self.encoder = drqv2_encoder(config, spec, config.precision)
        self.actor, self.critic = network(actor), network(critic)
        self.optimizer = optax.adam(config.learning_rate)

    def init(self, key: jax.Array) -> State:
        encoder_key, actor_key, critic_key = jax.random.split(key, 3)
        observation = self.spec.blank_observations(1)
        encoder = self.encoder.init(encoder_key, observation)
        features = self.encoder.apply(encoder, observation)
        actor = self.actor.init(actor_key, features)
        critic = self.critic.init(critic_key, features, jnp.zeros((1, self.spec.action_size)))
        return State(
            encoder=encoder,
            actor=actor,
            critic=critic,
            target_actor=jax.tree.map(jnp.copy, actor),
            target_critic=jax.tree.map(jnp.copy, critic),
            critic_optimizer=self.optimizer.init((encoder, critic)),
            actor_optimizer=self.optimizer.init(actor),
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
        augment_key, critic_key, advantage_key = jax.random.split(key, 3)
        transition = transition_of(batch, self.config, self.spec)
        transition = shift_transition(augment_key, transition, self.config.shift)
        old = state  # Both losses are taken before either step.
        state, features, metrics = self.update_critic(state, transition, critic_key)
        advantage = self.advantage(old, features, transition.action, advantage_key)
        state, actor_metrics = self.update_actor(state, features, transition.action, advantage)
        state = self.update_target(state._replace(updates=state.updates + 1))
        return state, metrics | actor_metrics

    def update_critic(
        self, state: State, transition: Transition, key: jax.Array
    ) -> tuple[State, Features, Metrics]:
        next_features = self.encoder.apply(state.encoder, transition.next_observation)
        next_action = self.actor.apply(state.target_actor, next_features).sample(key)[0]
        next_q = self.critic.apply(state.target_critic, next_features, next_action)[0]
        target = transition.reward + transition.discount * next_q
        return fit_critic(self.encoder, self.critic, self.optimizer, state, transition, target)

    def advantage(
        self, state: State, features: Features, stored: jax.Array, key: jax.Array
    ) -> jax.Array:
        policy = self.actor.apply(state.actor, features)
        drawn = jax.vmap(policy.sample)(jax.random.split(key, self.config.sampled_actions))[0]
        actions = jnp.concatenate([stored[None], drawn])
        q = q_of_each(self.critic, state.critic, features, actions)[:, 0]
        return q[0] - q[1:].mean(axis=0)

    def update_actor(
        self, state: State, features: Features, stored: jax.Array, advantage: jax.Array
    ) -> tuple[State, Metrics]:
        config = self.config
        if config.weighting == "binary":
            weight = jnp.where(advantage > 0, 1.0, 0.0)
        else:
            weight = jnp.exp(advantage / config.advantage_temperature).clip(max=config.max_weight)
        state, metrics = fit_actor(self.actor, self.optimizer, state, features, stored, weight)
        return state, metrics | {"advantage": advantage.mean()}

    def update_target(self, state: State) -> State:
        online, target = (state.actor, state.critic), (state.target_actor, state.target_critic)
        rate = self.config.target_rate * (state.updates % self.config.target_every == 0)
        actor, critic = optax.incremental_update(online, target, rate)
        return state._replace(target_actor=actor, target_critic=critic)
