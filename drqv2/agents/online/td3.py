"""TD3: Fujimoto, van Hoof and Meger, 2018 (arXiv 1802.09477)."""

from typing import NamedTuple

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
from drqv2.config.settings import setting
from drqv2.nn.distributions import Noisy, noisy_action
from drqv2.nn.encoder import encode_states
from drqv2.nn.heads import critics_trunk, mlp, q_heads, uniform_linear
from drqv2.nn.transform import network
from drqv2.specs import Spec


@agent_settings
class TD3Config(AgentConfig):
    """The settings of TD3. Each is a flag: --agent.NAME."""

    batch_size: int = 256
    n_step: int = 1
    discount: float = 0.99
    learning_rate: float = 3e-4
    target_rate: float = 0.005
    actor_every: int = setting(
        2, "The actor and the targets move once in so many updates.", minimum=1
    )
    hidden_size: int = 256
    noise_scale: float = 0.1
    target_noise: float = 0.2
    noise_clip: float = 0.5
    # These are not in the paper.
    reward_per_frame: bool = False
    head_layer_norm: bool = False
    saturation_penalty: float = 0.0
    prioritized_replay: bool = False
    priority_exponent: float = 0.6
    importance_exponent: float = 0.4
    critics: int = 2
    reset_every: int = 0


class State(NamedTuple):
    actor: Params
    critic: Params
    target_actor: Params
    target_critic: Params
    actor_optimizer: optax.OptState
    critic_optimizer: optax.OptState
    updates: jax.Array


class TD3(Algorithm):
    """DDPG from states, with two critics, noise on the target's action and a delayed actor."""

    config_class, observes, asymmetric = TD3Config, ("state",), True
    config: TD3Config

    @staticmethod
    def preset(preset: str, task: str) -> Preset:
        if preset == "quick":
            own = {"agent.noise_scale": 0.3, "agent.saturation_penalty": 0.01}
            return presets.QUICK_CRITIC_STATES | own
        return presets.PAPER_STATES | {"seed_frames": 25_000}

    def __init__(self, config: TD3Config, spec: Spec) -> None:
        super().__init__(config, spec)
        size, norm = config.hidden_size, config.head_layer_norm

        def actor(observations: Observations) -> jax.Array:  # The action before its tanh: [B, A].
            x = encode_states(observations, config.precision).vectors
            return mlp(x, size, spec.action_size, norm, linear=uniform_linear)

        def critic(observations: Observations, action: jax.Array) -> jax.Array:  # [critics, B]
            x = critics_trunk(encode_states(observations, config.precision), 0)
            return q_heads(config.critics, x, action, size, norm, linear=uniform_linear)

        self.actor, self.critic = network(actor), network(critic)
        self.optimizer = optax.adam(config.learning_rate)

    def init(self, key: jax.Array) -> State:
        actor, critic = self._initial_weights(key, "actor", "critic")
        optimizers = self.optimizer.init(actor), self.optimizer.init(critic)
        updates = jnp.zeros((), jnp.int32)
        return State(actor, critic, copied(actor), copied(critic), *optimizers, updates)

    def _actions(self, output: jax.Array, step: jax.Array) -> Noisy:
        return Noisy(jnp.tanh(output), self.config.noise_scale)

    def update(
        self, state: State, batch: Batch, key: jax.Array, step: jax.Array, weight: Weight = 1.0
    ) -> tuple[State, Metrics]:
        state = restarted(state, self.init, key, self.config.reset_every)
        transition = transition_of(batch, self.config, self.spec)
        state, metrics = self.update_critic(state, transition, key, **if_prioritized(weight))
        state = state._replace(updates=state.updates + 1)

        def delayed(state: State) -> tuple[State, Metrics]:
            state, actor_metrics = self.update_actor(state, transition.observation)
            return self.update_target(state), actor_metrics

        state, actor_metrics = every(self.config.actor_every, state.updates, delayed, state)
        return state, metrics | actor_metrics

    def update_critic(
        self, state: State, transition: Transition, key: jax.Array, weight: Weight = 1.0
    ) -> tuple[State, Metrics]:
        config, next_observation = self.config, transition.next_observation
        next_action = jnp.tanh(self.actor.apply(state.target_actor, next_observation))
        next_action = noisy_action(key, next_action, config.target_noise, config.noise_clip)
        next_q = self.critic.apply(state.target_critic, next_observation, next_action)
        target = transition.reward + transition.discount * cautious(next_q, key)

        def loss(critic: Params) -> tuple[jax.Array, Metrics]:
            q = self.critic.apply(critic, transition.observation, transition.action)
            error = (weight * jnp.square(q - target)).mean(axis=1).sum()
            return error, critic_metrics(error, q, target, transition.reward, weight)

        return fit(state, ["critic"], loss, self.optimizer)

    def update_actor(self, state: State, observation: Observations) -> tuple[State, Metrics]:
        def loss(actor: Params) -> tuple[jax.Array, Metrics]:
            pre_tanh = self.actor.apply(actor, observation)
            heads = self.critic.apply(state.critic, observation, jnp.tanh(pre_tanh))
            q = heads if len(heads) > 2 else heads[0]
            value = -q.mean() + self.config.saturation_penalty * jnp.square(pre_tanh).mean()
            return value, {"actor_loss": value}

        return fit(state, ["actor"], loss, self.optimizer)

    def update_target(self, state: State) -> State:
        return move_targets(state, ["actor", "critic"], self.config.target_rate)
