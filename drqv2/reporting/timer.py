"""Where the main thread's time goes."""

import time
from contextlib import AbstractContextManager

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

    def __init__(self, workers: bool = False, more: tuple[str, ...] = ()) -> None:
        self.seconds = dict.fromkeys(STAGES + ("waiting_for_envs",) * workers + more, 0.0)
        self._current: str | None = None
        self._since = self._lap_start = time.perf_counter()

    def stage(self, name: str) -> AbstractContextManager[None]:
        return _Stage(self, name)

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


class _Stage:
    """A class, since a generator would cost three times as much, a dozen times a step."""

    def __init__(self, timer: StageTimer, name: str) -> None:
        self._timer, self._name = timer, name

    def __enter__(self) -> None:
        self._outer = self._timer._switch(self._name)
        self._annotation = jax.profiler.TraceAnnotation(self._name)
        self._annotation.__enter__()

    def __exit__(self, *error: object) -> None:
        self._annotation.__exit__(None, None, None)
        self._timer._switch(self._outer)
