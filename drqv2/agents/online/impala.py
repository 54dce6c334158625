"""IMPALA: Espeholt et al., 2018 (arXiv 1802.01561), with a Gaussian policy."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from drqv2.agents.parts import presets
from drqv2.agents.parts.acme import NEAR_ZERO, layer_norm_mlp
from drqv2.agents.parts.base import Metrics, Observations, Params, Preset
from drqv2.agents.parts.behaviour import RecordsBehaviour, log_ratios
from drqv2.agents.parts.settings import agent_settings
from drqv2.agents.parts.states import state_encoder
from drqv2.agents.parts.steps import fit, rewards_of, rlax
from drqv2.config.schema import AgentConfig, Config
from drqv2.config.settings import setting
from drqv2.nn.distributions import Gaussian
from drqv2.nn.heads import shared_log_std
from drqv2.nn.transform import network
from drqv2.sampling.draws import Draw, Priorities, Samples
from drqv2.sampling.queue import Queue
from drqv2.specs import Spec


@agent_settings
class IMPALAConfig(AgentConfig):
    """The settings of IMPALA. Each is a flag: --agent.NAME."""

    batch_size: int = 32
    discount: float = 0.99
    learning_rate: float = 2e-4
    hidden_size: int = 256
    layers: int = 3
    max_gradient: float = 40.0
    sequence_length: int = 20
    first_std: float = 1.0
    value_weight: float = setting(0.5, "The weight of the value's squared error.", minimum=0)
    entropy_weight: float = 1e-3
    # These are not in the paper.
    reward_per_frame: bool = False

    def implied_settings(self, config: Config) -> Preset:
        """An update for each batch of new steps. The first waits for those that are planned too."""
        steps = self.batch_size * self.sequence_length
        seed_frames = (config.replay.lag + 1) * steps * config.env.action_repeat
        return {"updates_per_step": 1 / steps, "first_updates": 1, "seed_frames": seed_frames}

    def doubt_about(self, config: Config, updates: float) -> str:
        if config.num_envs <= self.batch_size:
            return ""
        return "With more environments than sequences, those are cut short. Raise agent.batch_size."


class State(NamedTuple):
    encoder: Params  # Empty.
    actor: Params
    value: Params
    value_optimizer: optax.OptState  # For the actor too.


def vtrace(
    value: jax.Array,
    next_value: jax.Array,
    reward: jax.Array,
    discount: jax.Array,
    ratio: jax.Array,
    goes_on: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """The targets and the advantages of T steps. `goes_on` is 0 where the next is not a sequel."""
    target = value + rlax().vtrace(value, next_value, reward, discount, ratio, lambda_=goes_on)
    # rlax's advantage would take the next row's value where an episode has ended.
    next_target = jnp.where(goes_on.at[-1].set(0) > 0, jnp.roll(target, -1), next_value)
    return target, jnp.minimum(ratio, 1) * (reward + discount * next_target - value)


class IMPALA(RecordsBehaviour):
    """A policy gradient that uses each step once, and corrects for the lag of whoever acted."""

    config_class, observes = IMPALAConfig, ("state",)
    config: IMPALAConfig

    @staticmethod
    def preset(preset: str, task: str) -> Preset:
        queue = {"replay.lag": 1, "replay.prefetch_depth": 1, "distributed.publish_every": 1}
        if preset != "quick":
            return queue | {"frames": 10_000_000, "eval_every": 100_000, "log_every": 10_000}
        return {
            **presets.QUICK_STATES,
            **queue,
            "frames": 320_000,
            "eval_every": 100_000,
            "checkpoint_every": 100_000,
            "log_every": 10_000,
            "agent.batch_size": 4,
            "agent.sequence_length": 16,
            "agent.discount": 0.95,
            "agent.hidden_size": 64,
            "agent.layers": 2,
            "agent.reward_per_frame": True,
        }

    def __init__(self, config: IMPALAConfig, spec: Spec) -> None:
        super().__init__(config, spec)
        # Single steps, each with its own next observation, so that a sequence can span episodes.
        self.draws = {"steps": Draw(config.batch_size * config.sequence_length, 1, Queue())}

        def actor(x: jax.Array) -> Gaussian:
            mean = layer_norm_mlp(x, config, spec.action_size, NEAR_ZERO)
            log_std = shared_log_std(jnp.zeros((1, spec.action_size)))[0]
            return Gaussian(mean, log_std + math.log(config.first_std))

        self.encoder = state_encoder(config)
        self.actor = network(actor)
        self.value = network(lambda x: layer_norm_mlp(x, config, 1)[..., 0])
        self.optimizer = optax.chain(
            optax.clip_by_global_norm(config.max_gradient),
            optax.adam(config.learning_rate, b1=0.0, b2=0.99),
        )

    def init(self, key: jax.Array) -> State:
        encoder, actor, value = self._initial_weights(key, "encoder", "actor", "value")
        return State(encoder, actor, value, self.optimizer.init((actor, value)))

    def critic_values(
        self, state: State, observations: Observations, actions: jax.Array
    ) -> jax.Array:
        seen = self.encoder.apply(state.encoder, observations)
        return self._in_the_tasks_units(self.value.apply(state.value, seen))

    def learn(
        self, state: State, samples: Samples, key: jax.Array, step: jax.Array
    ) -> tuple[State, Metrics, Priorities]:
        config, sample = self.config, samples["steps"]
        seen = self.encoder.apply(state.encoder, sample.batch.frames)  # [B T, 2, N]
        reward = rewards_of(sample.batch, config, self.spec)
        discount = config.discount * sample.batch.discount

        def loss(actor: Params, value: Params) -> tuple[jax.Array, Metrics]:
            policy, v = self.actor.apply(actor, seen[:, :1]), self.value.apply(value, seen)
            log_ratio = log_ratios(policy, sample)[:, 0]  # Its gradient is the log density's.
            ratio = jnp.exp(jnp.minimum(log_ratio, 0))
            steps = v[:, 0], v[:, 1], reward, discount, ratio, sample.weight
            sequences = [x.reshape(config.batch_size, -1) for x in jax.lax.stop_gradient(steps)]
            target, advantage = (x.ravel() for x in jax.vmap(vtrace)(*sequences))
            actor_loss, entropy = -(advantage * log_ratio).mean(), policy.entropy().mean()
            value_loss = jnp.square(target - v[:, 0]).mean()
            total = actor_loss + config.value_weight * value_loss - config.entropy_weight * entropy
            return total, {
                "actor_loss": actor_loss,
                "value_loss": value_loss,
                "entropy": entropy,
                "importance_ratio": ratio.mean(),
                "batch_reward": reward.mean(),
            }

        return *fit(state, ["actor", "value"], loss, self.optimizer), {}
