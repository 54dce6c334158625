"""BCQ: Fujimoto, Meger and Precup, 2019 (arXiv 1812.02900)."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from drqv2.agents.parts import offline as parts
from drqv2.agents.parts.base import Metrics, Params, Preset
from drqv2.agents.parts.proposals import BestOfCandidates, ProposalsConfig
from drqv2.agents.parts.states import (
    joined_transition,
)
from drqv2.agents.parts.steps import fit, move_targets
from drqv2.batch import Batch
from drqv2.config.settings import setting
from drqv2.nn.heads import beside, mlp, uniform_linear
from drqv2.nn.transform import network
from drqv2.specs import Spec


@dataclass(frozen=True)
class BCQConfig(ProposalsConfig):
    """The settings of BCQ. Each is a flag: --agent.NAME."""

    batch_size: int = 100
    learning_rate: float = 1e-3
    max_change: float = setting(
        0.05, "How far the actor may move a proposed action: Phi.", minimum=0, maximum=2
    )


class State(NamedTuple):
    actor: Params
    critic: Params
    vae_encoder: Params
    vae_decoder: Params
    target_actor: Params
    target_critic: Params
    actor_optimizer: optax.OptState
    critic_optimizer: optax.OptState
    vae_decoder_optimizer: optax.OptState  # For the VAE's encoder too.


class BCQ(BestOfCandidates):
    """Q-learning over actions like the data's, which an actor may move only a little."""

    config_class = BCQConfig
    config: BCQConfig

    @staticmethod
    def preset(preset: str, task: str) -> Preset:
        if preset == "quick":
            return parts.QUICK | parts.QUICK_PROPOSALS | {"updates": 8000, "agent.max_change": 0.7}
        return dict(parts.PAPER)

    def __init__(self, config: BCQConfig, spec: Spec) -> None:
        super().__init__(config, spec)
        size, norm = config.hidden_size, config.head_layer_norm

        def actor(x: jax.Array, proposal: jax.Array) -> jax.Array:
            change = mlp(beside(x, proposal), size, spec.action_size, norm, linear=uniform_linear)
            return jnp.clip(proposal + config.max_change * jnp.tanh(change), -1, 1)

        self.actor = network(actor)

    def init(self, key: jax.Array) -> State:
        return State(**self._initial_fields(key, jnp.zeros((1, self.spec.action_size))))

    def candidates(self, params: Params, x: jax.Array, key: jax.Array, count: int) -> jax.Array:
        proposals = jnp.tanh(self.propose(params["vae_decoder"], x, key, count))
        actions: jax.Array = self.actor.apply(params["actor"], x, proposals)
        return actions

    def update(
        self, state: State, batch: Batch, key: jax.Array, step: jax.Array
    ) -> tuple[State, Metrics]:
        config, (vae_key, critic_key, actor_key) = self.config, jax.random.split(key, 3)
        transition = joined_transition(batch, config, self.spec)
        x = transition.observation
        state, vae_metrics = self.update_vae(state, x, transition.action, vae_key)
        state, metrics = self.update_critic(state, transition, critic_key)
        state, actor_metrics = self.update_actor(state, x, actor_key)
        state = move_targets(state, ["actor", "critic"], config.target_rate)
        return state, metrics | actor_metrics | vae_metrics

    def update_actor(self, state: State, x: jax.Array, key: jax.Array) -> tuple[State, Metrics]:
        def loss(actor: Params) -> tuple[jax.Array, Metrics]:
            action = self.candidates(state._asdict() | {"actor": actor}, x, key, 1)
            value = -self.critic.apply(state.critic, x, action)[0].mean()
            return value, {"actor_loss": value}

        return fit(state, ["actor"], loss, self.optimizer)
