"""RE3: Seo et al., 2021 (arXiv 2102.09430). A bonus for being far from other observations."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from drqv2.agents.parts.adapter import draws_of
from drqv2.agents.parts.base import Agent, Metrics, Observations, Params
from drqv2.agents.parts.wrapper import Wrapper
from drqv2.batch import Batch
from drqv2.config.schema import RE3Config
from drqv2.errors import UserError
from drqv2.nn.encoder import encode
from drqv2.nn.heads import trunk
from drqv2.nn.transform import network
from drqv2.sampling.draws import Draw, Priorities, Samples
from drqv2.sampling.queue import Queue
from drqv2.specs import Spec

_NEIGHBOURS = "re3_neighbours"


class Moments(NamedTuple):
    samples: jax.Array
    mean: jax.Array
    variance: jax.Array

    def including(self, values: jax.Array, mask: jax.Array) -> "Moments":
        samples = self.samples + mask.sum()
        share, gap = mask.sum() / samples, values.mean(where=mask) - self.mean
        excess = values.var(where=mask) + (1 - share) * gap**2 - self.variance
        return Moments(samples, self.mean + share * gap, self.variance + share * excess)


class State(NamedTuple):
    agent: Any
    encoder: Params  # Never trained.
    distances: Moments


def neighbour_distances(
    embeddings: jax.Array, k: int, others: jax.Array | None = None
) -> jax.Array:
    """From each of [B, T, D] to the kth nearest of `others`: [B, T].

    Those must be a uniform sample of the replay. By default they are the other windows' first
    steps, since a window's own would always be the nearest.
    """
    neighbours = embeddings[:, 0] if others is None else others
    squares = jnp.square(embeddings[:, :, None] - neighbours).sum(axis=-1)  # [B, T, B]
    if others is None:
        squares = jnp.where(jnp.eye(len(embeddings), dtype=bool)[:, None], jnp.inf, squares)
    nearest = -jax.lax.top_k(-squares, k)[0]
    return jnp.sqrt(nearest.max(axis=-1))  # With [..., -1], XLA would sort the whole rows.


class RE3(Wrapper):
    """Adds the bonus to each batch's rewards, and leaves the rest to `agent`."""

    inner_field = "agent"

    def __init__(self, agent: Agent, config: RE3Config, spec: Spec) -> None:
        if (size := min(draw.size for draw in draws_of(agent).by_name.values())) <= config.k:
            raise UserError(
                f"A batch of {size} has fewer than re3.k={config.k} neighbours "
                "for each sample. Lower --re3.k or raise --agent.batch_size."
            )
        self.config, self.spec = config, spec
        super().__init__(agent)
        rules = [draw.select for draw in self.draws.values()]
        if config.uniform_neighbours and any(x and not isinstance(x, Queue) for x in rules):
            self.draws[_NEIGHBOURS] = Draw(size, source="replay")

        def encoder(frames: Observations) -> jax.Array:  # States pass through as they are.
            features = encode(frames, config.channels, 1, 0, "float32", black=0.0)
            return trunk(features, config.embedding_size)

        self.encoder = network(encoder)

    def init(self, key: jax.Array) -> State:
        frames = {
            name: jnp.zeros((1, *a.shape), a.dtype) for name, a in self.spec.observation.items()
        }
        # The agent gets the key that it would have had without RE3, and so the same weights.
        encoder = self.encoder.init(jax.random.fold_in(key, 2**31), frames)
        return State(self.inner.init(key), encoder, Moments(*jnp.zeros(3)))

    def update(
        self, state: State, batch: Batch, key: jax.Array, step: jax.Array
    ) -> tuple[State, Metrics]:
        state, batch, ours = self._rewarded(state, batch, step)
        state, metrics = super().update(state, batch, key, step)
        return state, metrics | ours

    def learn(
        self, state: State, samples: Samples, key: jax.Array, step: jax.Array
    ) -> tuple[State, Metrics, Priorities]:
        rewarded, samples, others = {}, dict(samples), None
        if _NEIGHBOURS in samples:
            others = self.embed(state.encoder, samples.pop(_NEIGHBOURS).batch)[:, 0]
        for name, sample in samples.items():
            state, batch, ours = self._rewarded(state, sample.batch, step, others)
            scale = sample.reward_scale + ours["re3_bonus"]
            rewarded[name] = replace(sample, batch=batch, reward_scale=scale)
        state, metrics, priorities = super().learn(state, rewarded, key, step)
        return state, metrics | ours, priorities

    def critic_values(self, state: State, observations: Observations, actions: jax.Array) -> None:
        """The critic expects the bonus too, which an evaluation does not get."""

    def _rewarded(
        self, state: State, batch: Batch, step: jax.Array, others: jax.Array | None = None
    ) -> tuple[State, Batch, Metrics]:
        distances = neighbour_distances(self.embed(state.encoder, batch), self.config.k, others)
        moments = state.distances.including(distances, batch.mask)
        weight = self.config.beta * jnp.exp(step * math.log1p(-self.config.decay))
        bonus = weight * distances / jnp.sqrt(jnp.where(moments.variance > 0, moments.variance, 1))
        metrics = {
            "re3_bonus": bonus.mean(where=batch.mask),
            "re3_distance": distances.mean(where=batch.mask),
            "task_reward": jnp.mean(batch.reward, where=batch.mask),
        }
        return (
            state._replace(distances=moments),
            batch._replace(reward=batch.reward + bonus),
            metrics,
        )

    def embed(self, encoder: Params, batch: Batch) -> jax.Array:
        """The newest frame before each action: [B, T, D]."""
        size, steps = batch.mask.shape
        frames = {
            name: window[:, -steps - 1 : -1].reshape(size * steps, *window.shape[2:])
            for name, window in batch.frames.items()
        }
        embeddings: jax.Array = self.encoder.apply(encoder, frames)
        return embeddings.reshape(size, steps, -1)
