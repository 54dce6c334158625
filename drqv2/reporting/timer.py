"""Where the main thread's time goes."""

import contextlib
import time
from collections.abc import Iterator

import jax

STAGES = (
    "physics",
    "rendering",
    "acting",
    "storing",
    "waiting_for_batch",
    "updating",
    "evaluating",
    "logging",
    "checkpointing",
)


class StageTimer:
    """Sums seconds by stage. A stage inside another counts for the inner one alone."""

    def __init__(self, workers: bool = False) -> None:
        self.seconds = dict.fromkeys(STAGES + ("waiting_for_envs",) * workers, 0.0)
        self._current: str | None = None
        self._since = self._lap_start = time.perf_counter()

    @contextlib.contextmanager
    def stage(self, name: str) -> Iterator[None]:
        outer = self._switch(name)
        try:
            with jax.profiler.TraceAnnotation(name):
                yield
        finally:
            self._switch(outer)

    def lap(self) -> tuple[float, dict[str, float]]:
        """The wall time since the last lap, and each stage's part of it."""
        self._switch(self._current)
        wall, seconds = self._since - self._lap_start, self.seconds
        self._lap_start, self.seconds = self._since, dict.fromkeys(seconds, 0.0)
        return wall, seconds

    def _switch(self, name: str | None) -> str | None:
        now, previous = time.perf_counter(), self._current
        if previous:
            self.seconds[previous] += now - self._since
        self._current, self._since = name, now
        return previous
