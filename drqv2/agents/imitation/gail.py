"""GAIL: Ho and Ermon, 2016 (arXiv 1606.03476), as Kostrikov et al.'s DAC (arXiv 1809.02925)."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import field, make_dataclass, replace
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax

from drqv2.agents.online.td3 import TD3, TD3Config
from drqv2.agents.parts.adapter import draws_of, learning_of
from drqv2.agents.parts.adversaries import gradient_penalty, pairs_of
from drqv2.agents.parts.base import Metrics, Params, Preset, reads_reward
from drqv2.agents.parts.categorical import OPEN_ATOMS
from drqv2.agents.parts.settings import agent_settings
from drqv2.agents.parts.states import state_size
from drqv2.agents.parts.steps import fit
from drqv2.agents.parts.wrapper import Wrapper
from drqv2.batch import Batch
from drqv2.config.settings import setting
from drqv2.errors import UserError
from drqv2.nn.heads import mlp, uniform_linear
from drqv2.nn.transform import network
from drqv2.sampling.draws import Draw, Priorities, Sample, Samples
from drqv2.sampling.queue import queues_of
from drqv2.specs import Spec

_LONGEST_FUTURE = 1000  # Steps in the absorbing state, for a discount near 1.


@agent_settings
class GAILConfig(TD3Config):
    """TD3's settings, and the discriminator's. Each is a flag: --agent.NAME."""

    discriminator_batch_size: int = setting(
        256, "The steps from each side in an update.", minimum=1, maximum=65_536
    )
    discriminator_size: int = setting(
        256, "Width of the discriminator's two hidden layers.", minimum=1, maximum=16_384
    )
    discriminator_learning_rate: float = setting(
        1e-5, "Adam's learning rate for the discriminator.", above=0, maximum=1
    )
    discriminator_entropy_weight: float = setting(
        1e-3, "The weight of the discriminator's entropy.", minimum=0
    )
    gradient_penalty: float = setting(
        10.0, "The weight that holds the discriminator's slope near 1.", minimum=0
    )
    reward_balance: float = setting(
        0.5, "The reward is -log(1 - D) at 0, log D at 1, and a mix between.", minimum=0, maximum=1
    )


QUICK: Preset = {
    "frames": 60_000,
    "eval_every": 20_000,
    "agent.discriminator_batch_size": 64,
    "agent.discriminator_size": 64,
    "agent.discriminator_learning_rate": 1e-3,
    "agent.gradient_penalty": 1.0,
    "agent.reward_balance": 0.0,
}


class State(NamedTuple):
    agent: Any
    discriminator: Params
    discriminator_optimizer: optax.OptState


def reward_of(logit: jax.Array, balance: float) -> jax.Array:
    return (1 - balance) * jax.nn.softplus(logit) - balance * jax.nn.softplus(-logit)


def classification_loss(logit: jax.Array, is_expert: bool, entropy_weight: float) -> jax.Array:
    cross_entropy = optax.sigmoid_binary_cross_entropy
    entropy = cross_entropy(logit, jax.nn.sigmoid(logit))
    loss: jax.Array = cross_entropy(logit, float(is_expert)) - entropy_weight * entropy
    return loss


class GAIL(Wrapper):
    """Pays an off-policy agent for the steps that a discriminator takes for the demonstrations'.

    That agent is TD3. `--agent=gail+sac` chooses another.
    """

    config_class: ClassVar[Any] = GAILConfig
    observes, inner_field = ("state",), "agent"
    _around: ClassVar[Any] = TD3
    _reads_reward = False

    @staticmethod
    def preset(preset: str, task: str) -> Preset:
        return TD3.preset(preset, task) | (QUICK if preset == "quick" else {})

    def __init__(self, config: Any, spec: Spec) -> None:
        self.config, self.spec = config, spec
        super().__init__(inner := self._around(config, spec))
        its, size = draws_of(inner), config.discriminator_batch_size
        if queues_of(its) or not reads_reward(inner):
            raise _not_a_learner(type(inner).__name__)
        self._teach = learning_of(inner)
        self.draws = {
            **{name: replace(draw, source="replay") for name, draw in its.by_name.items()},
            "gail_own": Draw(size, source="replay"),
            "gail_expert": Draw(size, source="demos"),
        }

        def discriminator(x: jax.Array) -> jax.Array:  # The logit of being the expert's.
            x = x.astype(config.precision)
            return mlp(x, config.discriminator_size, 1, linear=uniform_linear)[..., 0]

        self.discriminator = network(discriminator)
        self.optimizer = optax.adam(config.discriminator_learning_rate)

    @property
    def absorbing(self) -> jax.Array:
        """The state that follows a termination for ever: zeros, and a 1 where others have a 0."""
        size = state_size(self.spec) + self.spec.action_size
        return jnp.zeros((1, size + 1)).at[0, -1].set(1)

    def init(self, key: jax.Array) -> State:
        agent_key, key = jax.random.split(key)
        weights = self.discriminator.init(key, self.absorbing)
        return State(self.inner.init(agent_key), weights, self.optimizer.init(weights))

    def update(
        self, state: State, batch: Batch, key: jax.Array, step: jax.Array
    ) -> tuple[State, Metrics]:
        raise UserError("GAIL learns from its `draws`. Call its `learn`.")

    def learn(
        self, state: State, samples: Samples, key: jax.Array, step: jax.Array
    ) -> tuple[State, Metrics, Priorities]:
        samples, (discriminator_key, key) = dict(samples), jax.random.split(key)
        sides = samples.pop("gail_expert"), samples.pop("gail_own")
        state, ours = self.update_discriminator(state, *sides, discriminator_key)
        samples = {name: self.rewarded(state.discriminator, x) for name, x in samples.items()}
        inner, metrics, priorities = self._teach(state.agent, samples, key, step)
        return state._replace(agent=inner), metrics | ours, priorities

    def update_discriminator(
        self, state: State, expert: Sample, own: Sample, key: jax.Array
    ) -> tuple[State, Metrics]:
        config, inputs = self.config, [_inputs(side)[:, 0] for side in (expert, own)]

        def loss(params: Params) -> tuple[jax.Array, Metrics]:
            logit, value, metrics = functools.partial(self.discriminator.apply, params), 0.0, {}
            for name, side, x in zip(("expert", "own"), (expert, own), inputs, strict=True):
                logits = logit(jnp.concatenate([x, self.absorbing]))
                weight = config.discriminator_entropy_weight
                losses = classification_loss(logits, name == "expert", weight)
                ended = 1 - side.batch.discount.mean()  # Each termination adds an absorbing step.
                value += (losses[:-1].mean() + ended * losses[-1]) / 2
                metrics[f"{name}_logit"] = logits[:-1].mean()
            total = value + config.gradient_penalty * gradient_penalty(logit, inputs, key)
            return total, metrics | {"discriminator_loss": total}

        return fit(state, ["discriminator"], loss, self.optimizer)

    def rewarded(self, params: Params, sample: Sample) -> Sample:
        """With the present discriminator's reward for every step, and nothing of the task's."""
        config, batch = self.config, sample.batch
        reward, absorbed = (
            reward_of(self.discriminator.apply(params, x), config.reward_balance)
            for x in (_inputs(sample), self.absorbing)
        )
        future = config.discount / max(1 - config.discount, 1 / _LONGEST_FUTURE)
        reward += (1 - batch.discount) * future * absorbed
        reward *= self.spec.action_repeat  # As a task's is: the sum over a step's frames.
        scale = jnp.abs(reward).mean(where=batch.mask)
        return replace(sample, batch=batch._replace(reward=reward), reward_scale=scale)


def _inputs(sample: Sample) -> jax.Array:
    return jnp.pad(pairs_of(sample.batch), ((0, 0), (0, 0), (0, 1)))


def gail_around(learner: Any, its_preset: Callable[[str, str], Preset]) -> type[GAIL]:
    """GAIL with the settings and the presets of the agent `learner`."""

    def preset(preset: str, task: str) -> Preset:
        atoms = OPEN_ATOMS if hasattr(learner.config_class, "atoms") else {}  # It sets the rewards.
        return its_preset(preset, task) | atoms | (QUICK if preset == "quick" else {})

    own = {"config_class": _config_around(learner), "preset": staticmethod(preset)}
    return type("GAIL", (GAIL,), own | {"_around": learner})


@functools.cache
def _config_around(learner: Any) -> Any:
    base = learner.config_class
    judges = "state" in learner.observes and hasattr(base, "discount")
    if not judges or hasattr(base, "reward_balance"):
        raise _not_a_learner(learner.__name__)
    own = [x for x in dataclasses.fields(GAILConfig) if not hasattr(TD3Config, x.name)]
    fields = [(x.name, x.type, field(default=x.default, metadata=x.metadata)) for x in own]
    # No module has this class by name, and another process needs it to evaluate.
    pickled = {"__reduce__": lambda config: (_unpickled, (learner, vars(config)))}
    return make_dataclass("GAILConfig", fields, bases=(base,), namespace=pickled, frozen=True)


def _unpickled(learner: Any, settings: dict[str, Any]) -> Any:
    return _config_around(learner)(**settings)


def _not_a_learner(name: str) -> UserError:
    return UserError(
        f"GAIL cannot go around {name}. It needs an off-policy agent that learns from states and "
        "one reward, and has a discount. Use one such as --agent=gail+sac."
    )
