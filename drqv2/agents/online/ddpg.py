"""DDPG: Lillicrap et al., 2015 (arXiv 1509.02971)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from drqv2.agents.parts import presets
from drqv2.agents.parts.base import Algorithm, Metrics, Observations, Params, Preset, Weight
from drqv2.agents.parts.settings import agent_settings
from drqv2.agents.parts.steps import (
    copied,
    critic_metrics,
    fit,
    if_prioritized,
    move_targets,
    transition_of,
)
from drqv2.batch import Batch, Transition
from drqv2.config.schema import AgentConfig
from drqv2.config.settings import setting
from drqv2.nn.encoder import encode_states
from drqv2.nn.heads import hidden_layer, uniform_linear
from drqv2.nn.transform import network
from drqv2.specs import Spec

_LAST_LAYER_BOUND = 3e-3  # So that the first actions and values are near zero.


@agent_settings
class DDPGConfig(AgentConfig):
    """The settings of DDPG. Each is a flag: --agent.NAME."""

    batch_size: int = 64
    n_step: int = 1
    discount: float = 0.99
    learning_rate: float = 1e-3
    actor_learning_rate: float = 1e-4
    target_rate: float = 1e-3
    hidden_size: int = 400
    second_hidden_size: int = setting(
        300, "Width of the second hidden layer alone.", minimum=1, maximum=16_384
    )
    critic_weight_decay: float = setting(0.01, "L2 decay of the critic.", minimum=0)
    noise: str = setting(
        "ou", "What explores: Ornstein-Uhlenbeck or Gaussian noise.", choices=("ou", "gaussian")
    )
    noise_scale: float = setting(0.2, "The scale of each step's new noise: sigma.", minimum=0)
    noise_reversion: float = setting(
        0.15,
        "The share of ou noise that fades in a step: theta.",
        above=0,
        maximum=1,
        needs=("agent.noise", "ou"),
    )
    # These are not in the paper.
    reward_per_frame: bool = False
    head_layer_norm: bool = False
    saturation_penalty: float = 0.0
    prioritized_replay: bool = False
    priority_exponent: float = 0.6
    importance_exponent: float = 0.4


class State(NamedTuple):
    actor: Params
    critic: Params
    target_actor: Params
    target_critic: Params
    actor_optimizer: optax.OptState
    critic_optimizer: optax.OptState


class DDPG(Algorithm):
    """A deterministic actor that climbs one critic, from states."""

    config_class, observes = DDPGConfig, ("state",)
    config: DDPGConfig

    @staticmethod
    def preset(preset: str, task: str) -> Preset:
        if preset == "quick":
            own = {
                "agent.second_hidden_size": 128,
                "agent.actor_learning_rate": 1e-3,
                "agent.critic_weight_decay": 0.0,
                "agent.saturation_penalty": 0.01,
            }
            return presets.QUICK_CRITIC_STATES | own
        return presets.PAPER_STATES | {"seed_frames": 1000}

    def __init__(self, config: DDPGConfig, spec: Spec) -> None:
        super().__init__(config, spec)
        norm = config.head_layer_norm

        def layers(observations: Observations, outputs: int, *action: jax.Array) -> jax.Array:
            x = encode_states(observations, config.precision).vectors
            x = hidden_layer(x, config.hidden_size, norm, "mlp0", uniform_linear)
            x = jnp.concatenate([x, *action], -1, dtype=x.dtype)
            x = hidden_layer(x, config.second_hidden_size, norm, "mlp1", uniform_linear)
            return uniform_linear(x.astype(jnp.float32), outputs, "mlp2", _LAST_LAYER_BOUND)

        self.actor = network(lambda observations: layers(observations, spec.action_size))
        self.critic = network(lambda observations, action: layers(observations, 1, action)[:, 0])
        self.actor_optimizer = optax.adam(config.actor_learning_rate)
        self.critic_optimizer = optax.chain(
            optax.add_decayed_weights(config.critic_weight_decay), optax.adam(config.learning_rate)
        )

    def init(self, key: jax.Array) -> State:
        actor, critic = self._initial_weights(key, "actor", "critic")
        optimizers = self.actor_optimizer.init(actor), self.critic_optimizer.init(critic)
        return State(actor, critic, copied(actor), copied(critic), *optimizers)

    def initial_carry(self, count: int) -> jax.Array:
        """The last step's noise."""
        return jnp.zeros((count, self.spec.action_size))

    def act(
        self,
        params: Params,
        carry: jax.Array,
        key: jax.Array,
        observations: Observations,
        step: jax.Array,
        explore: bool,
    ) -> tuple[jax.Array, jax.Array]:
        action = jnp.tanh(self.actor.apply(params["actor"], observations))
        if not explore:
            return action, carry
        kept = 1 - self.config.noise_reversion if self.config.noise == "ou" else 0
        noise = kept * carry + self.config.noise_scale * jax.random.normal(key, carry.shape)
        return jnp.clip(action + noise, -1, 1), noise

    def update(
        self, state: State, batch: Batch, key: jax.Array, step: jax.Array, weight: Weight = 1.0
    ) -> tuple[State, Metrics]:
        transition = transition_of(batch, self.config, self.spec)
        state, metrics = self.update_critic(state, transition, **if_prioritized(weight))
        state, actor_metrics = self.update_actor(state, transition.observation)
        return self.update_target(state), metrics | actor_metrics

    def update_critic(
        self, state: State, transition: Transition, weight: Weight = 1.0
    ) -> tuple[State, Metrics]:
        next_action = jnp.tanh(self.actor.apply(state.target_actor, transition.next_observation))
        next_q = self.critic.apply(state.target_critic, transition.next_observation, next_action)
        target = transition.reward + transition.discount * next_q

        def loss(critic: Params) -> tuple[jax.Array, Metrics]:
            q = self.critic.apply(critic, transition.observation, transition.action)
            error = (weight * jnp.square(q - target)).mean()
            return error, critic_metrics(error, q[None], target, transition.reward, weight)

        return fit(state, ["critic"], loss, self.critic_optimizer)

    def update_actor(self, state: State, observation: Observations) -> tuple[State, Metrics]:
        def loss(actor: Params) -> tuple[jax.Array, Metrics]:
            pre_tanh = self.actor.apply(actor, observation)
            q = self.critic.apply(state.critic, observation, jnp.tanh(pre_tanh))
            value = -q.mean() + self.config.saturation_penalty * jnp.square(pre_tanh).mean()
            return value, {"actor_loss": value}

        return fit(state, ["actor"], loss, self.actor_optimizer)

    def update_target(self, state: State) -> State:
        return move_targets(state, ["actor", "critic"], self.config.target_rate)
