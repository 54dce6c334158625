"""Brings any agent's vector observations to a scale of about 1. The replay keeps them raw."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from drqv2.agents.parts.base import Agent, Metrics, Moments, Observations, Params
from drqv2.agents.parts.wrapper import Wrapper
from drqv2.batch import Batch
from drqv2.errors import UserError
from drqv2.sampling.draws import Priorities, Samples
from drqv2.specs import Spec

_SMALLEST_DEVIATION = 1e-4  # For a number that has not changed yet.
_FARTHEST = 10  # In deviations from the mean.


class Scale(NamedTuple):
    mean: jax.Array
    variance: jax.Array

    def including(self, values: jax.Array, batches: jax.Array) -> "Scale":
        """`values` [B, N] are the last of `batches`, which all count alike."""
        share, gap = 1 / batches, values.mean(axis=0) - self.mean
        excess = values.var(axis=0) + (1 - share) * gap**2 - self.variance
        return Scale(self.mean + share * gap, jnp.maximum(self.variance + share * excess, 0))

    def standardized(self, x: jax.Array, noise: float = 0.0) -> jax.Array:
        """A number that varies by less than the `noise` is not magnified."""
        deviation = jnp.maximum(jnp.sqrt(self.variance), _SMALLEST_DEVIATION)
        return (x - self.mean) / (
            jnp.where(deviation < noise, 1, deviation) if noise else deviation
        )


class State(NamedTuple):
    agent: Any
    scales: dict[str, Scale]  # By the observation's name.
    batches: jax.Array  # How many the scales have taken in.


class Normalized(Wrapper):
    """`running` takes the mean and the variance of all batches so far, and `bounds` is fixed."""

    inner_field = "agent"

    def __init__(self, agent: Agent, mode: str, spec: Spec) -> None:
        super().__init__(agent)
        self.spec, self.running = spec, mode == "running"
        if len(spec.images) == len(spec.observation):
            raise UserError(
                "The agent sees only images, which need no env.normalize. Leave it out."
            )

    def init(self, key: jax.Array) -> State:
        scales = {}
        for name in self.spec.observation.keys() - set(self.spec.images):
            usual = [(-1.0, 1.0)] * self.spec.observation[name].shape[0]
            low, high = jnp.array(self.spec.vector_bounds.get(name, usual), jnp.float32).T
            scales[name] = Scale((low + high) / 2, jnp.square((high - low) / 2))
        return State(self.inner.init(key), scales, jnp.zeros((), jnp.int32))

    def policy_params(self, state: State) -> Params:
        return {"agent": self.inner.policy_params(state.agent), "scales": state.scales}

    def act(
        self,
        params: Params,
        carry: Any,
        key: jax.Array,
        observations: Observations,
        step: jax.Array,
        explore: bool,
    ) -> tuple[jax.Array, Any]:
        seen = self._scaled(params["scales"], observations)
        return self.inner.act(params["agent"], carry, key, seen, step, explore)

    def update(
        self, state: State, batch: Batch, key: jax.Array, step: jax.Array
    ) -> tuple[State, Metrics]:
        state = self._having_seen(state, batch)
        return super().update(state, self._scaled_batch(state, batch), key, step)

    def learn(
        self, state: State, samples: Samples, key: jax.Array, step: jax.Array
    ) -> tuple[State, Metrics, Priorities]:
        draws = getattr(self, "draws", {})
        shown = {name for name, draw in draws.items() if draw.source == "demos"}  # Too narrow.
        state = self._having_seen(state, samples[min(samples.keys() - shown)].batch)
        scale = functools.partial(self._scaled_batch, state)
        scaled = {name: sample.with_each_batch(scale) for name, sample in samples.items()}
        return super().learn(state, scaled, key, step)

    def _passed_on(self, state: State, observations: Observations) -> tuple[Any, Observations]:
        return state.agent, self._scaled(state.scales, observations)

    def standardized(self, state: State, moments: Moments) -> Any:
        if self.running:  # That standardises already.
            return state
        means = self._scaled(state.scales, {name: mean for name, (mean, _) in moments.items()})
        scaled = {
            n: (means[n], moments[n][1] / jnp.sqrt(s.variance)) for n, s in state.scales.items()
        }
        return super().standardized(state, scaled)

    def _having_seen(self, state: State, batch: Batch) -> State:
        scales, batches = state.scales, state.batches + 1
        if self.running:
            scales = {n: s.including(batch.frames[n][:, 0], batches) for n, s in scales.items()}
        return State(state.agent, scales, batches)

    def _scaled_batch(self, state: State, batch: Batch) -> Batch:
        return batch._replace(frames=self._scaled(state.scales, batch.frames))

    def _scaled(self, scales: Mapping[str, Scale], arrays: Observations) -> dict[str, Any]:
        scaled = dict(arrays)
        for name in filter(arrays.__contains__, scales):  # An actor gets no privileged vector.
            x = scales[name].standardized(arrays[name])
            scaled[name] = jnp.clip(x, -_FARTHEST, _FARTHEST) if self.running else x
        return scaled
