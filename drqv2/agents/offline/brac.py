"""BRAC: Wu, Tucker and Nachum, 2019 (arXiv 1911.11361), with the KL in its primal form."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from drqv2.agents.parts import offline
from drqv2.agents.parts.base import Algorithm, Metrics, Params, Preset
from drqv2.agents.parts.settings import agent_settings
from drqv2.agents.parts.states import (
    joined_transition,
    squashed_actor,
    state_encoder,
    twin_critic,
)
from drqv2.agents.parts.steps import copied, critic_metrics, fit, move_targets, when
from drqv2.batch import Batch
from drqv2.config.schema import AgentConfig, Config
from drqv2.config.settings import setting
from drqv2.nn.distributions import Gaussian
from drqv2.specs import Spec


@agent_settings
class BRACConfig(AgentConfig):
    """The settings of BRAC. Each is a flag: --agent.NAME."""

    batch_size: int = 256
    n_step: int = 1
    discount: float = 0.99
    learning_rate: float = 1e-3
    actor_learning_rate: float = 3e-4
    target_rate: float = 0.005
    hidden_size: int = 300
    behaviour_learning_rate: float = setting(
        5e-4, "Adam's learning rate for the clone of the data.", above=0, maximum=1
    )
    min_log_std: float = -5.0
    kl_weight: float = setting(0.1, "The weight of the KL from the data's clone: alpha.", minimum=0)
    kl_samples: int = setting(4, "The actions that estimate the KL.", minimum=1, maximum=1000)
    value_penalty: bool = setting(True, "Take the KL from the targets too: BRAC-v, and not BRAC-p.")
    behaviour_updates: int = setting(
        300_000, "The first updates, which train only the clone.", minimum=1
    )
    cloning_updates: int = setting(
        20_000, "The updates after behaviour_updates in which the actor ignores Q.", minimum=0
    )
    # These are not in the paper.
    reward_per_frame: bool = False
    head_layer_norm: bool = False

    def doubt_about(self, config: Config, updates: float) -> str:
        warm_up = self.behaviour_updates + self.cloning_updates
        return offline.too_short(config, updates, warm_up, "agent.behaviour_updates")


class State(NamedTuple):
    encoder: Params  # Empty.
    actor: Params
    critic: Params
    behaviour: Params
    target_critic: Params
    actor_optimizer: optax.OptState
    critic_optimizer: optax.OptState
    behaviour_optimizer: optax.OptState
    age: jax.Array  # In updates. --init_from keeps floats, so fine-tuning does not clone again.


def sampled_kl(policy: Any, behaviour: Any, drawn: jax.Array) -> jax.Array:
    """KL(policy || behaviour), from the policy's [N, B, A] before a tanh that would cancel."""
    return (Gaussian(*policy).log_prob(drawn) - Gaussian(*behaviour).log_prob(drawn)).mean(axis=0)


class BRAC(Algorithm):
    """An actor-critic that pays for its KL from a clone of the data's policy."""

    config_class, observes, offline = BRACConfig, ("state",), True
    config: BRACConfig

    @staticmethod
    def preset(preset: str, task: str) -> Preset:
        if preset != "quick":
            return offline.PAPER | {"updates": 800_000}
        return offline.QUICK | {
            "updates": 8000,
            "policy_average": 1000,
            "agent.actor_learning_rate": 1e-3,
            "agent.behaviour_learning_rate": 1e-3,
            "agent.kl_weight": 0.03,
            "agent.behaviour_updates": 2000,
            "agent.cloning_updates": 500,
        }

    def __init__(self, config: BRACConfig, spec: Spec) -> None:
        super().__init__(config, spec)
        self.encoder = state_encoder(config)
        self.actor = self.behaviour = squashed_actor(config, spec)
        self.critic, self.optimizer = twin_critic(config), optax.adam(config.learning_rate)
        self.actor_optimizer = optax.adam(config.actor_learning_rate)
        self.behaviour_optimizer = optax.adam(config.behaviour_learning_rate)

    def init(self, key: jax.Array) -> State:
        names = "encoder", "actor", "critic", "behaviour"
        weights = dict(zip(names, self._initial_weights(key, *names), strict=True))
        moments = {f"{name}_optimizer": self.optimizer.init(weights[name]) for name in names[1:]}
        target = copied(weights["critic"])
        return State(**weights, **moments, target_critic=target, age=jnp.zeros(()))

    def update(
        self, state: State, batch: Batch, key: jax.Array, step: jax.Array
    ) -> tuple[State, Metrics]:
        config = self.config
        transition = joined_transition(batch, config, self.spec)
        cloning = state.age < config.behaviour_updates
        state, first = when(cloning, lambda s: self.update_behaviour(s, transition), state)
        state, later = when(~cloning, lambda s: self.improve(s, transition, key), state)
        return state._replace(age=state.age + 1), first | later

    def update_behaviour(self, state: State, transition: Any) -> tuple[State, Metrics]:
        def loss(behaviour: Params) -> tuple[jax.Array, Metrics]:
            clone = self.behaviour.apply(behaviour, transition.observation)
            value = -clone.log_prob(transition.action).mean()
            return value, {"behaviour_loss": value}

        return fit(state, ["behaviour"], loss, self.behaviour_optimizer)

    def improve(self, state: State, transition: Any, key: jax.Array) -> tuple[State, Metrics]:
        config, (critic_key, actor_key) = self.config, jax.random.split(key)
        state = move_targets(state, ["critic"], config.target_rate)
        state, metrics = self.update_critic(state, transition, critic_key)
        state, actor_metrics = self.update_actor(state, transition.observation, actor_key)
        return state, metrics | actor_metrics

    def update_critic(self, state: State, transition: Any, key: jax.Array) -> tuple[State, Metrics]:
        config, x = self.config, transition.next_observation
        next_q, kl = self.q_and_kl(state._replace(critic=state.target_critic), x, key)
        next_value = next_q - config.value_penalty * config.kl_weight * kl
        target = transition.reward + transition.discount * next_value

        def loss(critic: Params) -> tuple[jax.Array, Metrics]:
            q = self.critic.apply(critic, transition.observation, transition.action)
            error = jnp.square(q - target).mean(axis=1).sum()
            return error, critic_metrics(error, q, target, transition.reward)

        return fit(state, ["critic"], loss, self.optimizer)

    def update_actor(self, state: State, x: jax.Array, key: jax.Array) -> tuple[State, Metrics]:
        config = self.config
        uses_q = state.age - config.behaviour_updates >= config.cloning_updates

        def loss(actor: Params) -> tuple[jax.Array, Metrics]:
            q, kl = self.q_and_kl(state._replace(actor=actor), x, key)
            value = (config.kl_weight * kl - uses_q * q).mean()
            return value, {"actor_loss": value, "kl": kl.mean()}

        return fit(state, ["actor"], loss, self.actor_optimizer)

    def q_and_kl(self, state: State, x: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The lesser Q at one of the actor's actions, and its KL from the clone: both [B]."""
        policy, clone = self.actor.apply(state.actor, x), self.behaviour.apply(state.behaviour, x)
        drawn = policy.unsquashed(key, self.config.kl_samples)
        q = self.critic.apply(state.critic, x, jnp.tanh(drawn[0])).min(axis=0)
        return q, sampled_kl(policy, clone, drawn)
