"""The progress bar, and messages that do not break it."""

import logging
import sys

from tqdm import tqdm

_FORMAT = "{percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt} frames, {remaining} left{postfix}"


class ProgressBar:
    """Redraws in a terminal. In a job's log it draws once a minute."""

    def __init__(self, frame: int, frames: int) -> None:
        tqdm.monitor_interval = 0  # Or tqdm starts a thread that outlives the run.
        self._bar = tqdm(
            initial=frame,
            total=frames,
            unit_scale=True,
            bar_format=_FORMAT,
            dynamic_ncols=True,
            smoothing=0,  # The time left comes from the mean rate, evaluations included.
            miniters=1,
            mininterval=0.5 if sys.stderr.isatty() else 60,
        )
        self._figures: dict[str, float] = {}

    def advance_to(self, frame: int) -> None:
        self._bar.update(min(frame, self._bar.total) - self._bar.n)

    def show(self, name: str, value: float) -> None:
        self._figures[name] = value
        text = ", ".join(f"{name} {value:.1f}" for name, value in self._figures.items())
        self._bar.set_postfix_str(text, refresh=False)

    def close(self) -> None:
        self._bar.close()


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


def show_messages() -> None:
    """Prints the "drqv2" logger's messages on stderr. Its level, if set, still applies."""
    logger = logging.getLogger("drqv2")
    if not any(isinstance(handler, _AboveTheBar) for handler in logger.handlers):
        logger.addHandler(_AboveTheBar())
        logger.setLevel(logger.level or logging.INFO)
        logger.propagate = False
