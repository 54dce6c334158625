"""Batches decoded from the store by threads, ahead of the learner."""

from drqv2.batch import join_batches
from drqv2.replay.prefetcher import Prefetcher
from drqv2.replay.sampler import Plan
from drqv2.replay.store.reading import Store
from drqv2.sampling.draws import Samples, with_images


class DiskBatches:
    def __init__(self, store: Store, threads: int, depth: int) -> None:
        def build(plan: Plan, number: int) -> Samples:
            batches, rows, _ = plan.only(number)
            return with_images(batches, rows, store.images)

        self._prefetcher = Prefetcher(build, threads, depth)

    def request(self, plan: Plan) -> None:
        for number in range(len(plan.oldest_row)):
            self._prefetcher.request(plan, number)

    def take(self, count: int) -> Samples:
        return join_batches([self._prefetcher.take() for _ in range(count)])

    def close(self) -> None:
        self._prefetcher.close()
