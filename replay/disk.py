"""Batches decoded from the store by threads, ahead of the learner."""

import jax

from drqv2.batch import Batch, join_batches
from drqv2.replay.prefetcher import Prefetcher
from drqv2.replay.sampler import Plan, Sampler


class DiskBatches:
    def __init__(self, sampler: Sampler, threads: int, depth: int) -> None:
        def build(plan: Plan, number: int) -> Batch:
            batches, rows, _ = jax.tree.map(lambda array: array[number : number + 1], plan)
            return sampler.add_images(batches, rows)

        self._prefetcher = Prefetcher(build, threads, depth)

    def request(self, plan: Plan) -> None:
        for number in range(len(plan.rows)):
            self._prefetcher.request(plan, number)

    def take(self, count: int) -> Batch:
        return join_batches([self._prefetcher.take() for _ in range(count)])

    def close(self) -> None:
        self._prefetcher.close()
