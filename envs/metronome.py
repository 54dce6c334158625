"""Holds an environment's steps to a fixed rate."""

import time

_LEEWAY = 0.1  # Of a period. A step that begins later than this is late.


class Metronome:
    def __init__(self, rate: float) -> None:
        """With a rate of 0, it never waits."""
        self._period = 1 / rate if rate else 0.0
        self._due: float | None = None
        self.was_late = False

    def restart(self) -> None:
        """An episode's first step is due whenever it is ready."""
        self._due = None

    def wait(self) -> None:
        """After a delay the schedule moves on, so that no step hurries to catch up."""
        if not self._period:
            return
        now = time.monotonic()
        due = now if self._due is None else self._due
        time.sleep(max(due - now, 0))
        began = time.monotonic()
        self.was_late = began > due + _LEEWAY * self._period
        self._due = (began if self.was_late or now > due else due) + self._period
