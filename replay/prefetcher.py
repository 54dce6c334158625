"""Builds batches in threads and puts them on the device, ahead of the learner."""

import collections
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, TypeVar

import jax

T = TypeVar("T")


class Prefetcher(Generic[T]):
    """Builds batches in threads and puts them on the device, so that training need not wait.

    Results come in the order of their requests, whichever thread finishes first.

        prefetcher = drqv2.Prefetcher(reader.sample, threads=2, depth=4)
        for index in range(10):
            prefetcher.request(index)
        for _ in range(10):
            batch = prefetcher.take()
        prefetcher.close()

    Args:
        build: A function that returns arrays, such as `StoreReader.sample`. Threads call it.
        threads: How many threads to use.
        depth: The most results that are being built or are ready at once.
    """

    def __init__(self, build: Callable[..., T], threads: int, depth: int) -> None:
        self._build, self._depth = build, depth
        self._pool = ThreadPoolExecutor(threads, thread_name_prefix="prefetch")
        self._waiting: collections.deque[tuple[Any, ...]] = collections.deque()
        self._started: collections.deque[Future[T]] = collections.deque()

    def request(self, *arguments: Any) -> None:
        """Queues a call of `build(*arguments)`, and returns at once. `take` gives its result."""
        self._waiting.append(arguments)
        self._start_more()

    def take(self, timeout: float | None = None) -> T:
        """Waits for the oldest request's result, and returns it on the device.

        Raises whatever `build` raised, or IndexError if no request is left. If `timeout` seconds
        pass first, it raises TimeoutError, and that result is still the next to be taken.
        """
        self._started[0].exception(timeout)
        result = self._started.popleft().result()
        self._start_more()
        return result

    def close(self) -> None:
        """Drops the results that were not taken, and returns once every thread has ended."""
        self._pool.shutdown(cancel_futures=True)
        self._started.clear()

    def _start_more(self) -> None:
        while self._waiting and len(self._started) < self._depth:
            self._started.append(self._pool.submit(self._deliver, self._waiting.popleft()))

    def _deliver(self, arguments: tuple[Any, ...]) -> T:
        result: T = jax.block_until_ready(jax.device_put(self._build(*arguments)))
        return result
