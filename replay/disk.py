"""Batches decoded from the store by threads, ahead of the learner."""

import jax
import jax.numpy as jnp

from drqv2.batch import Batch
from drqv2.replay.prefetcher import Prefetcher
from drqv2.replay.sampler import Sampler


class DiskBatches:
    def __init__(self, sampler: Sampler, threads: int, depth: int) -> None:
        def build(index: int, as_of: int) -> Batch:
            batch: Batch = jax.tree.map(lambda array: array[None], sampler.sample(index, as_of))
            return batch

        self._prefetcher = Prefetcher(build, threads, depth)

    def request(self, index: int, as_of: int) -> None:
        self._prefetcher.request(index, as_of)

    def take(self, count: int) -> Batch:
        batches = [self._prefetcher.take() for _ in range(count)]
        return _join(batches) if count > 1 else batches[0]

    def close(self) -> None:
        self._prefetcher.close()


@jax.jit
def _join(batches: list[Batch]) -> Batch:
    joined: Batch = jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *batches)
    return joined
