"""SVG(0): Heess et al., 2015 (arXiv 1510.09142), with Retrace (arXiv 1606.02647), as in Acme."""

from typing import Any

import jax
import jax.numpy as jnp

from drqv2.agents.parts import acme, presets
from drqv2.agents.parts.acme import State
from drqv2.agents.parts.base import Metrics, Params, Preset
from drqv2.agents.parts.behaviour import RecordsBehaviour, log_ratios
from drqv2.agents.parts.settings import agent_settings
from drqv2.agents.parts.states import state_encoder
from drqv2.agents.parts.steps import critic_metrics, fit, rewards_of, rlax
from drqv2.batch import Batch
from drqv2.config.schema import AgentConfig
from drqv2.config.settings import setting
from drqv2.nn.distributions import Gaussian
from drqv2.nn.transform import network
from drqv2.sampling.draws import Draw, Priorities, Sample, Samples
from drqv2.specs import Spec


@agent_settings
class SVG0Config(AgentConfig):
    """The settings of SVG(0). Each is a flag: --agent.NAME."""

    batch_size: int = 256
    discount: float = 0.99
    learning_rate: float = 1e-4
    target_rate: float = 1.0
    target_every: int = 100
    hidden_size: int = 256
    layers: int = 3
    max_gradient: float = 40.0
    sequence_length: int = setting(
        9, "The steps in each of a batch's sequences.", minimum=2, maximum=1000
    )
    sampled_actions: int = setting(
        10, "The policy's actions that a value is the mean over.", minimum=1, maximum=1000
    )
    min_std: float = setting(0.3, "The policy's lowest standard deviation.", above=0)
    entropy_weight: float = 1e-3
    # These are not in the paper.
    reward_per_frame: bool = False
    saturation_penalty: float = 0.0


def retrace_targets(
    q: jax.Array, v: jax.Array, reward: jax.Array, discount: jax.Array, log_ratio: jax.Array
) -> jax.Array:
    """For one sequence of T steps. `v` is of the observation after each, and the rest of each."""
    zeros = jnp.zeros_like(q)  # rlax takes these from the targets.
    targets: jax.Array = rlax().retrace_continuous(
        zeros, q[1:], v, reward, discount, log_ratio[1:], 1.0
    )
    return targets


class SVG0(RecordsBehaviour, acme.TargetActs):
    """A Gaussian actor that climbs Q through its own noise, and a critic trained on sequences."""

    config_class, observes = SVG0Config, ("state",)
    config: SVG0Config

    @staticmethod
    def preset(preset: str, task: str) -> Preset:
        if preset == "quick":
            own = {"agent.batch_size": 32, "agent.sequence_length": 4, "agent.sampled_actions": 2}
            return acme.QUICK_STATES | own | {"frames": 80_000}
        return presets.PAPER_STATES | {"seed_frames": 1000, "updates_per_step": 0.125}

    def __init__(self, config: SVG0Config, spec: Spec) -> None:
        super().__init__(config, spec)
        self.draws = {"sequences": Draw(config.batch_size, config.sequence_length)}

        def actor(x: jax.Array) -> Gaussian:
            mean, log_std = acme.gaussian_head(x, config, spec.action_size, first_std=0.3)
            return Gaussian(jnp.tanh(mean), jnp.log(jnp.exp(log_std) + config.min_std))

        def critic(x: jax.Array, action: jax.Array) -> jax.Array:
            return acme.critic_head(x, action, config, 1)[..., 0]

        self.encoder = state_encoder(config)
        self.actor, self.critic = network(actor), network(critic)
        self.optimizer = acme.clipped_adam(config)

    def learn(
        self, state: State, samples: Samples, key: jax.Array, step: jax.Array
    ) -> tuple[State, Metrics, Priorities]:
        sample, (critic_key, actor_key) = samples["sequences"], jax.random.split(key)
        seen = self.encoder.apply(state.encoder, sample.batch.frames)  # [B, T + 1, N]
        state, metrics = self.update_critic(state, seen, sample, critic_key)
        state, actor_metrics = self.update_actor(state, seen[:, :-1], sample.batch, actor_key)
        return self.update_target(state), metrics | actor_metrics, {}

    def update_critic(
        self, state: State, seen: jax.Array, sample: Sample, key: jax.Array
    ) -> tuple[State, Metrics]:
        batch, before, after = sample.batch, seen[:, :-1], seen[:, 1:]
        policy = self.actor.apply(state.target_actor, seen)
        now, then = Gaussian(*(x[:, :-1] for x in policy)), Gaussian(*(x[:, 1:] for x in policy))
        next_actions = then.unclamped(key, self.config.sampled_actions)
        v = self.critic.apply(state.target_critic, after, next_actions).mean(axis=0)
        old_q = self.critic.apply(state.target_critic, before, batch.action)
        log_ratio = jnp.where(batch.mask, log_ratios(now, sample), -jnp.inf)  # The trace ends.
        reward = rewards_of(batch, self.config, self.spec)
        discount = self.config.discount * batch.discount
        target = jax.vmap(retrace_targets)(old_q, v, reward, discount, log_ratio)

        def loss(_: Params, critic: Params) -> tuple[jax.Array, Metrics]:
            q = self.critic.apply(critic, before, batch.action)
            value = 0.5 * jnp.square(q - target).mean(where=batch.mask)
            return value, critic_metrics(value, q[None, :, 0], target[:, 0], reward[:, 0])

        return fit(state, ["encoder", "critic"], loss, self.optimizer)

    def update_actor(
        self, state: State, seen: Any, batch: Batch, key: jax.Array
    ) -> tuple[State, Metrics]:
        def loss(actor: Params) -> tuple[jax.Array, Metrics]:
            policy = self.actor.apply(actor, seen)
            actions = policy.unclamped(key, self.config.sampled_actions)
            q = self.critic.apply(state.target_critic, seen, actions).mean(axis=0)
            entropy = policy.entropy().mean(where=batch.mask)
            value = -q.mean(where=batch.mask) - self.config.entropy_weight * entropy
            pre_tanh = jnp.arctanh(jnp.clip(policy.mean, -0.99999, 0.99999))
            value += self.config.saturation_penalty * jnp.square(pre_tanh).mean()
            return value, {"actor_loss": value, "entropy": entropy}

        return fit(state, ["actor"], loss, self.optimizer)
