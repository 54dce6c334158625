"""Builds batches in threads and puts them on the device, ahead of the learner."""

import collections
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, TypeVar

import jax

T = TypeVar("T")


class Prefetcher(Generic[T]):
    """Results come in the order of their requests, whichever thread finishes first."""

    def __init__(self, build: Callable[..., T], threads: int, depth: int) -> None:
        self._build, self._depth = build, depth
        self._pool = ThreadPoolExecutor(threads, thread_name_prefix="prefetch")
        self._waiting: collections.deque[tuple[Any, ...]] = collections.deque()
        self._started: collections.deque[Future[T]] = collections.deque()

    def request(self, *arguments: Any) -> None:
        """Queues `build(*arguments)`. At most `depth` results are under way or ready."""
        self._waiting.append(arguments)
        self._start_more()

    def take(self, timeout: float | None = None) -> T:
        """The oldest request's result, on the device. Raises what building it raised.

        After a TimeoutError, it is still the next to be taken.
        """
        self._started[0].exception(timeout)
        result = self._started.popleft().result()
        self._start_more()
        return result

    def close(self) -> None:
        """Returns once every thread has ended."""
        self._pool.shutdown(cancel_futures=True)
        self._started.clear()

    def _start_more(self) -> None:
        while self._waiting and len(self._started) < self._depth:
            self._started.append(self._pool.submit(self._deliver, self._waiting.popleft()))

    def _deliver(self, arguments: tuple[Any, ...]) -> T:
        result: T = jax.block_until_ready(jax.device_put(self._build(*arguments)))
        return result
