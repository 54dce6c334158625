"""Turns the signals that schedulers and users send into a request to stop."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any, Protocol, Self

from drqv2.children import STOP_SIGNALS
from drqv2.errors import Preempted


class Interruptible(Protocol):
    def check(self) -> None:
        """Long work calls this often. It raises if the work should end."""


class StopRequest:
    """Inside its `with` block, a signal only sets `signal_name`. A second Ctrl-C interrupts."""

    def __init__(self) -> None:
        self.signal_name = ""
        self._previous: dict[int, Any] = {}
        self._interrupting = ""

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # Others cannot set handlers.
            self._previous = {number: signal.signal(number, self._note) for number in STOP_SIGNALS}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def check(self) -> None:
        if self.signal_name:
            raise Preempted

    @contextlib.contextmanager
    def interrupting(self, work: str) -> Iterator[None]:
        """For long work with nothing to save: a signal raises Preempted at once."""
        self._interrupting = work
        try:
            self._interrupt_if_asked()
            yield
        finally:
            self._interrupting = ""

    def _interrupt_if_asked(self) -> None:
        if self.signal_name and self._interrupting:
            work, self._interrupting = self._interrupting, ""
            raise Preempted(f"{self.signal_name} stopped {work}. The same command continues it.")

    def _note(self, number: int, _: FrameType | None) -> None:
        if number == signal.SIGINT and self.signal_name == "SIGINT":
            raise KeyboardInterrupt
        self.signal_name = signal.Signals(number).name
        self._interrupt_if_asked()
