"""An agent's compiled `act` for several environments, with the frames that each has seen."""

import copy
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from drqv2.agents.parts.adapter import recorded_by
from drqv2.agents.parts.base import Agent, Params
from drqv2.agents.parts.chunks import Chunk, GivenNoise
from drqv2.agents.registry import make_agent
from drqv2.config.schema import Config
from drqv2.envs.corrections import executed_in
from drqv2.errors import DivergedError
from drqv2.kernels.library import xla_only
from drqv2.runs.checkpoints import Saved
from drqv2.seeds import Purpose, derive_key, derive_seed
from drqv2.specs import PRIVILEGED, Observation, Spec, unprivileged
from drqv2.system.compilation import compile_ahead
from drqv2.system.packing import pack, unpack


class Policy:
    """Always acts for `config.num_envs` at once, since another width could round differently."""

    def __init__(
        self, agent: Agent, spec: Spec, params: Params, config: Config, explore: bool
    ) -> None:
        count = config.num_envs
        self._key = self._runs_key = derive_key(config.seed, Purpose.ACTION_NOISE)
        self.carry = agent.initial_carry(count)
        self._in_chunks = isinstance(self.carry, Chunk)
        # With the last actions. Random ones have what a new carry gives.
        self.recorded = jax.device_get(recorded_by(agent, self.carry))
        frames = {  # Oldest first. Stacking them is left to the device.
            name: np.zeros((count, spec.depth(name), *shape), dtype)
            for name, (shape, dtype) in spec.observation.items()
        }
        inputs = np.zeros((), np.int32), np.ones(count, bool), frames
        self._packed = pack(inputs)
        self._step, self._starting, self._frames = unpack(self._packed, inputs)

        def act(params: Params, carry: Any, key: jax.Array, packed: jax.Array) -> Any:
            step, starting, frames = unpack(packed, inputs)
            seen = frames, starting
            actions, carry = act_on_frames(agent, params, carry, key, *seen, step, explore)
            return actions, carry, recorded_by(agent, carry)

        examples = (params, self.carry, self._key, self._packed)
        with xla_only(config.xla_only):
            self._act = compile_ahead(act, *examples, deterministic=config.deterministic)

    @property
    def observations(self) -> Observation:
        """What the agent would now see."""
        return stacked(self._frames)

    def begin_episodes(self, seeds: Sequence[int]) -> None:
        """Chunks are drawn even without exploring, and every episode should have its own."""
        if self._in_chunks:
            self._key = jax.random.fold_in(self._runs_key, seeds[0] % 2**32)

    def observe(self, env: int, timestep: Any) -> None:
        """Takes a dm_env time step. An episode's first image fills the whole stack."""
        starting = timestep.first()
        was_taken_over = self._in_chunks and executed_in(timestep) is not None
        self._starting[env] = starting or was_taken_over  # Either makes the carry anew.
        for name, frames in self._frames.items():
            stack, newest = frames[env], timestep.observation.get(name)
            if name == PRIVILEGED and np.shape(newest) != stack.shape[1:]:
                continue  # A test's task may lack it, and acting does not need it.
            for age in range(len(stack) - 1):
                stack[age] = newest if starting else stack[age + 1]
            stack[-1] = newest

    def act(self, params: Params, step: int) -> NDArray[np.float32]:
        """[environments, action size]"""
        self._step[...] = step
        actions, self.carry, recorded = self._act(params, self.carry, self._key, self._packed)
        self.recorded = {name: np.array(array) for name, array in recorded.items()}
        return np.array(actions)


class SideBySide(Policy):
    """Copies of a policy for one environment, each of which so rounds as that one does."""

    def __init__(self, one: Policy, count: int) -> None:
        self._copies = [copy.copy(one) for _ in range(count)]
        for each in self._copies:
            each._packed = one._packed.copy()
            like = one._step, one._starting, one._frames
            each._step, each._starting, each._frames = unpack(each._packed, like)

    @property
    def observations(self) -> Observation:
        each = [policy.observations for policy in self._copies]
        return {name: np.concatenate([one[name] for one in each]) for name in each[0]}

    def begin_episodes(self, seeds: Sequence[int]) -> None:
        for policy, seed in zip(self._copies, seeds, strict=False):
            policy.begin_episodes([seed])

    def observe(self, env: int, timestep: Any) -> None:
        self._copies[env].observe(0, timestep)

    def act(self, params: Params, step: int) -> NDArray[np.float32]:
        return np.concatenate([policy.act(params, step) for policy in self._copies])


class Exploring(Policy):
    """Acts as training would from `step` on, across episodes, so that no two share their noise."""

    def __init__(self, agent: Agent, spec: Spec, params: Params, config: Config, step: int) -> None:
        super().__init__(agent, spec, params, config, explore=True)
        self._steps = itertools.count(step, config.num_envs)

    def act(self, params: Params, step: int) -> NDArray[np.float32]:
        return super().act(params, next(self._steps))


def params_of(agent: Agent, saved: Saved) -> Params:
    like = agent.policy_params(jax.eval_shape(agent.init, jax.random.PRNGKey(0)))
    return jax.device_put(saved.tree("policy", like))


def restore_policy(
    config: Config, spec: Spec, saved: Saved, exploring_from: int | None = None
) -> tuple[Policy, Params]:
    """With its parameters on the device."""
    agent = make_agent(config, spec)
    params = params_of(agent, saved)
    if exploring_from is None:
        return Policy(agent, spec, params, config, explore=False), params
    return Exploring(agent, spec, params, config, exploring_from), params


def training_actions(
    policy: Policy, params: Params, step: int, config: Config, spec: Spec
) -> NDArray[np.float32]:
    """Random ones until seeding ends, and then the policy's."""
    if step < config.random_steps:
        random = np.random.default_rng(derive_seed(config.seed, Purpose.RANDOM_ACTIONS, step))
        return random.uniform(-1, 1, (config.num_envs, spec.action_size)).astype(np.float32)
    actions = policy.act(params, step)
    if not np.isfinite(actions).all():
        raise DivergedError("the action", f"frame {step * config.env.action_repeat}")
    return actions


def act_on_frames(
    agent: Agent,
    params: Params,
    carry: Any,
    key: Any,
    frames: dict[str, Any],
    starting: jax.Array,
    step: jax.Array,
    explore: bool,
) -> tuple[jax.Array, Any]:
    """The carry is made anew for each environment that is `starting` an episode."""
    carry = jax.tree.map(
        lambda fresh, old: jax.vmap(jnp.where)(starting, fresh, old),
        agent.initial_carry(len(starting)),
        carry,
    )
    key = key if isinstance(key, GivenNoise) else jax.random.fold_in(key, step)
    return agent.act(params, carry, key, stacked(unprivileged(frames)), step, explore)


def stacked(frames: dict[str, Any]) -> dict[str, Any]:
    """[N, depth, ..., C] -> [N, ..., depth * C], for NumPy or JAX."""
    return {
        name: x.transpose(0, *range(2, x.ndim - 1), 1, -1).reshape(len(x), *x.shape[2:-1], -1)
        for name, x in frames.items()
    }
