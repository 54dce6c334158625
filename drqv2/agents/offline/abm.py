"""ABM: Siegel et al., 2020 (arXiv 2002.08396). MPO, near a clone of the data's better actions."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from drqv2.agents.online import mpo
from drqv2.agents.online.mpo import MPO, Duals
from drqv2.agents.parts import acme, offline
from drqv2.agents.parts.base import Metrics, Params, Preset
from drqv2.agents.parts.settings import agent_settings
from drqv2.agents.parts.steps import copied, fit, rewards_of, rlax
from drqv2.batch import Batch
from drqv2.config.schema import AgentConfig
from drqv2.config.settings import setting
from drqv2.specs import BatchSpec, Spec


@agent_settings
class ABMConfig(AgentConfig):
    """The settings of ABM. Each is a flag: --agent.NAME."""

    batch_size: int = 64
    discount: float = 0.99
    learning_rate: float = 2e-4
    target_rate: float = 1.0
    target_every: int = 200
    hidden_size: int = 256
    layers: int = 3
    max_gradient: float = 40.0
    sampled_actions: int = 20
    first_std: float = 0.5
    weights_bound: float = 0.1
    mean_bound: float = 0.005
    std_bound: float = 1e-5
    first_dual: float = 10.0
    first_std_dual: float = 1000.0
    dual_learning_rate: float = 0.01
    sequence_length: int = 8
    only_advantaged: bool = setting(
        True, "The prior clones only the steps that did as well as the policy would: ABM, not BM."
    )
    # These are not in the paper.
    reward_per_frame: bool = False


class State(NamedTuple):
    encoder: Params  # Empty.
    actor: Params
    critic: Params
    prior: Params
    duals: Duals
    target_encoder: Params
    target_actor: Params
    target_critic: Params
    critic_optimizer: optax.OptState
    actor_optimizer: optax.OptState  # For the duals too.
    prior_optimizer: optax.OptState
    updates: jax.Array


def advantaged(v: jax.Array, reward: jax.Array, discount: jax.Array, mask: jax.Array) -> jax.Array:
    """[B, T]: whether a step's return, to its sequence's end, reaches V. `v` is [B, T + 1]."""
    steps = jnp.where(mask, reward, 0), jnp.where(mask, discount, 1)
    returns: jax.Array = jax.vmap(rlax().discounted_returns)(*steps, v[:, -1])
    return mask & (returns >= v[:, :-1])


class ABM(MPO):
    """Clones the stored steps that beat the policy's value, and improves on that clone."""

    config_class, offline = ABMConfig, True
    config: ABMConfig

    @staticmethod
    def preset(preset: str, task: str) -> Preset:
        if preset != "quick":
            return dict(offline.PAPER)
        return {
            **acme.QUICK_STATES,
            **mpo.QUICK,
            "updates": 12_000,
            "policy_average": 1000,
            "env.normalize": "running",
            "agent.batch_size": 16,
            "agent.target_every": 20,
            "agent.sampled_actions": 8,
        }

    def __init__(self, config: ABMConfig, spec: Spec) -> None:
        super().__init__(config, spec)
        self.batch_spec = BatchSpec(config.batch_size, config.sequence_length)
        self.prior = self.actor
        self.bounds = [config.weights_bound]  # The prior already keeps the actions in range.

    def init(self, key: jax.Array) -> State:
        fields = self._initial_fields(key)
        prior = copied(fields["actor"])
        return State(**fields, prior=prior, prior_optimizer=self.optimizer.init(prior))

    def update(
        self, state: State, batch: Batch, key: jax.Array, step: jax.Array
    ) -> tuple[State, Metrics]:
        config, (value_key, actor_key) = self.config, jax.random.split(key)
        seen = self.encoder.apply(state.encoder, batch.frames)  # [B, T + 1, N]
        own = self.actor.apply(state.target_actor, seen).unclamped(
            value_key, config.sampled_actions
        )
        v = self.critic.apply(state.target_critic, seen, own).mean(axis=0)[..., 0]
        reward, discount = rewards_of(batch, config, self.spec), config.discount * batch.discount
        kept = advantaged(v, reward, discount, batch.mask) if config.only_advantaged else batch.mask

        state, metrics = self.fit_critic(state, seen[:, :-1], batch, reward + discount * v[:, 1:])
        state, prior_metrics = self.fit_prior(state, seen[:, :-1], batch, kept)
        state, actor_metrics = self.fit_actor(
            state, jax.lax.collapse(seen[:, :-1], 0, 2), actor_key
        )
        return self.update_target(state), metrics | prior_metrics | actor_metrics

    def fit_critic(
        self, state: State, seen: jax.Array, batch: Batch, target: jax.Array
    ) -> tuple[State, Metrics]:
        def loss(_: Params, critic: Params) -> tuple[jax.Array, Metrics]:
            q, mask = self.critic.apply(critic, seen, batch.action)[..., 0], batch.mask
            value = 0.5 * jnp.square(q - target).mean(where=mask)
            means = {"q1": q.mean(where=mask), "target_q": target.mean(where=mask)}
            return value, {"critic_loss": value, **means}

        return fit(state, ["encoder", "critic"], loss, self.optimizer)

    def fit_prior(
        self, state: State, seen: jax.Array, batch: Batch, kept: jax.Array
    ) -> tuple[State, Metrics]:
        def loss(prior: Params) -> tuple[jax.Array, Metrics]:
            value = -(kept * self.prior.apply(prior, seen).log_prob(batch.action)).mean()
            return value, {"prior_loss": value, "kept_share": kept.mean(where=batch.mask)}

        return fit(state, ["prior"], loss, self.optimizer)

    def fit_actor(self, state: State, seen: jax.Array, key: jax.Array) -> tuple[State, Metrics]:
        """MPO's step, on the prior's actions in place of its own."""
        actions = self.prior.apply(state.prior, seen).unclamped(key, self.config.sampled_actions)
        scores = self.scores(self.critic.apply(state.target_critic, seen, actions), actions)
        old = self.actor.apply(state.target_actor, seen)
        return self.update_actor(state, seen, old, actions, scores)

    def scores(self, q: jax.Array, actions: jax.Array) -> jax.Array:
        return q[None, ..., 0]
