"""The progress bar, and messages that do not break it."""

import contextlib
import logging
import sys
import time
from collections.abc import Iterator
from typing import Any

from tqdm import tqdm

_FORMAT = "{percentage:3.0f}%|{bar:10}| {n_fmt}/{total_fmt}{postfix}"
_SECONDS_TO_JUDGE = 3


class _Lines(tqdm):  # type: ignore[misc]
    """For a job's log, where nothing can be redrawn."""

    def display(self, *_: object, **__: object) -> None:
        print(self, file=sys.stderr, flush=True)


class ProgressBar:
    """Redraws in a terminal. Elsewhere it prints a line a minute."""

    def __init__(self) -> None:
        self._bar: Any = None
        self._figures: dict[str, float] = {}
        self._steady_since: tuple[float, int] | None = None  # The time, and the frame.
        self._doing, self._has_said = "", False

    def open(self, frame: int, frames: int) -> None:
        """Runs that share it are at the same frame, so the first call is enough."""
        if self._bar is not None:
            return
        tqdm.monitor_interval = 0  # Or tqdm starts a thread that outlives the run.
        terminal = sys.stderr.isatty()
        self._bar = (tqdm if terminal else _Lines)(
            initial=frame,
            total=frames,
            unit_scale=True,
            bar_format=_FORMAT,
            dynamic_ncols=terminal,
            miniters=1,
            mininterval=0.5 if terminal else 60,
        )

    def advance_to(self, frame: int, steady: bool) -> None:
        """The time left comes from the mean rate since it was `steady`, evaluations included."""
        if steady and frame > self._bar.n and not self._steady_since:
            self._steady_since = time.monotonic(), frame
        self._bar.update(min(frame, self._bar.total) - self._bar.n)

    def show(self, name: str, value: float) -> None:
        self._figures[name] = value
        self._describe()

    @contextlib.contextmanager
    def busy(self, doing: str) -> Iterator[None]:
        """Says why the count stands still, if it does. A job's log is told only the first time."""
        self._doing = doing
        if doing and (sys.stderr.isatty() or not self._has_said):
            self._has_said = True
            self._describe()
            self._bar.refresh()
        yield
        self._doing = ""
        self._describe()

    def _describe(self) -> None:
        began, first = self._steady_since or (time.monotonic(), 0)
        seconds, bar, left = time.monotonic() - began, self._bar, ""
        if seconds > _SECONDS_TO_JUDGE and first < bar.n < bar.total:
            left = f"{time_in_words(seconds * (bar.total - bar.n) / (bar.n - first))} left"
        shown = sorted(self._figures.items())
        figures = [f"{name} {x:{'.0f' if 1e3 <= abs(x) < 1e7 else '.4g'}}" for name, x in shown]
        bar.set_postfix_str(", ".join(filter(None, [self._doing or left, *figures])), refresh=False)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        write = tqdm.write if sys.stderr.isatty() else print
        write(prefix + record.getMessage(), file=sys.stderr)


def show_messages() -> None:
    """Prints the "drqv2" logger's messages on stderr. Its level, if set, still applies."""
    logger = logging.getLogger("drqv2")
    if not any(isinstance(handler, _AboveTheBar) for handler in logger.handlers):
        logger.addHandler(_AboveTheBar())
        logger.setLevel(logger.level or logging.INFO)
        logger.propagate = False


def time_in_words(seconds: float) -> str:
    size, unit = (1, "s") if seconds < 100 else (60, "min") if seconds < 6000 else (3600, "h")
    return f"{seconds / size:.0f} {unit}"
