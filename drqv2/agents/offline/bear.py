"""BEAR: Kumar et al., 2019 (arXiv 1906.00949)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from drqv2.agents.offline.bcq import QUICK, BestOfCandidates
from drqv2.agents.parts import offline
from drqv2.agents.parts.base import Metrics, Params, Preset
from drqv2.agents.parts.settings import agent_settings
from drqv2.agents.parts.states import joined_transition, squashed_actor
from drqv2.agents.parts.steps import fit, move_targets
from drqv2.batch import Batch
from drqv2.config.schema import AgentConfig, Config
from drqv2.config.settings import setting
from drqv2.specs import Spec


@agent_settings
class BEARConfig(AgentConfig):
    """The settings of BEAR. Each is a flag: --agent.NAME."""

    batch_size: int = 256
    n_step: int = 1
    discount: float = 0.99
    learning_rate: float = 3e-4
    actor_learning_rate: float = 1e-4
    target_rate: float = 0.005
    hidden_size: int = 256
    vae_size: int = 750
    kl_weight: float = 0.5
    target_candidates: int = 10
    candidates: int = 100
    min_weight: float = 0.75
    min_log_std: float = -5.0
    mmd_samples: int = setting(
        4, "The actions from each side that the MMD compares.", minimum=1, maximum=1000
    )
    kernel_width: float = setting(20.0, "The Laplacian kernel's sigma.", above=0)
    mmd_bound: float = setting(0.05, "The MMD that the actor is held to: epsilon.", minimum=0)
    multiplier_learning_rate: float = setting(
        1e-3, "Adam's learning rate for the MMD's weight, alpha.", minimum=0, maximum=1
    )
    cloning_updates: int = setting(
        40_000, "The first updates, in which the actor ignores Q.", minimum=0
    )
    # These are not in the paper.
    reward_per_frame: bool = False
    head_layer_norm: bool = False

    def doubt_about(self, config: Config, updates: float) -> str:
        return offline.too_short(config, updates, self.cloning_updates, "agent.cloning_updates")


class State(NamedTuple):
    actor: Params
    critic: Params
    vae_encoder: Params
    vae_decoder: Params
    log_multiplier: jax.Array
    target_actor: Params
    target_critic: Params
    actor_optimizer: optax.OptState
    critic_optimizer: optax.OptState
    vae_decoder_optimizer: optax.OptState  # For the VAE's encoder too.
    multiplier_optimizer: optax.OptState
    age: jax.Array  # In updates. --init_from keeps floats, so fine-tuning does not clone again.


def mmd(x: jax.Array, y: jax.Array, width: float) -> jax.Array:
    """The maximum mean discrepancy between two sets of actions [N, B, A], at each state: [B]."""

    def kernel(a: jax.Array, b: jax.Array) -> jax.Array:
        distances = jnp.abs(a[:, None] - b).sum(axis=-1)
        return jnp.expm1(-distances / (2 * width)).mean(axis=(0, 1))  # The ones would cancel.

    return jnp.sqrt(jnp.maximum(kernel(x, x) + kernel(y, y) - 2 * kernel(x, y), 0) + 1e-6)


class BEAR(BestOfCandidates):
    """An actor that climbs Q while its actions stay within the support of the data's."""

    config_class = BEARConfig
    config: BEARConfig

    @staticmethod
    def preset(preset: str, task: str) -> Preset:
        if preset != "quick":
            return dict(offline.PAPER)
        own = {"agent.actor_learning_rate": 1e-3, "agent.cloning_updates": 1000}
        return QUICK | own | {"agent.mmd_bound": 0.15}

    def __init__(self, config: BEARConfig, spec: Spec) -> None:
        super().__init__(config, spec)
        self.actor = squashed_actor(config, spec)
        self.actor_optimizer = optax.adam(config.actor_learning_rate)
        self.multiplier_optimizer = optax.adam(config.multiplier_learning_rate)

    def init(self, key: jax.Array) -> State:
        return State(
            **self._initial_fields(key),
            log_multiplier=jnp.zeros(()),
            multiplier_optimizer=self.multiplier_optimizer.init(jnp.zeros(())),
            age=jnp.zeros(()),
        )

    def candidates(self, params: Params, x: jax.Array, key: jax.Array, count: int) -> jax.Array:
        return jnp.tanh(self.actor.apply(params["actor"], x).unsquashed(key, count))

    def update(
        self, state: State, batch: Batch, key: jax.Array, step: jax.Array
    ) -> tuple[State, Metrics]:
        config, (vae_key, critic_key, actor_key) = self.config, jax.random.split(key, 3)
        transition = joined_transition(batch, config, self.spec)
        x = transition.observation
        state, vae_metrics = self.update_vae(state, x, transition.action, vae_key)
        state, metrics = self.update_critic(state, transition, critic_key)
        state, actor_metrics = self.update_actor(state, x, actor_key)
        state, multiplier_metrics = self.update_multiplier(state, actor_metrics["mmd"])
        state = move_targets(state, ["actor", "critic"], config.target_rate)
        metrics |= actor_metrics | multiplier_metrics | vae_metrics
        return state._replace(age=state.age + 1), metrics

    def update_actor(self, state: State, x: jax.Array, key: jax.Array) -> tuple[State, Metrics]:
        config, (data_key, actor_key) = self.config, jax.random.split(key)
        proposals = self.propose(state.vae_decoder, x, data_key, config.mmd_samples)

        def loss(actor: Params) -> tuple[jax.Array, Metrics]:
            drawn = self.actor.apply(actor, x).unsquashed(actor_key, config.mmd_samples)
            distance = mmd(drawn, proposals, config.kernel_width).mean()
            q = self.critic.apply(state.critic, x, jnp.tanh(drawn[0])).min(axis=0).mean()
            penalty = jnp.exp(state.log_multiplier) * (distance - config.mmd_bound)
            value = penalty - q * (state.age >= config.cloning_updates)
            return value, {"actor_loss": value, "mmd": distance}

        return fit(state, ["actor"], loss, self.actor_optimizer)

    def update_multiplier(self, state: State, distance: jax.Array) -> tuple[State, Metrics]:
        """It grows while the MMD is above its bound."""

        def loss(log_multiplier: jax.Array) -> tuple[jax.Array, Metrics]:
            multiplier = jnp.exp(log_multiplier)
            return multiplier * (self.config.mmd_bound - distance), {"multiplier": multiplier}

        state, metrics = fit(state, ["log_multiplier"], loss, self.multiplier_optimizer)
        return state._replace(log_multiplier=jnp.clip(state.log_multiplier, -5, 10)), metrics
