"""Turns the signals that schedulers and users send into a request to stop."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Protocol, Self

from drqv2.errors import Preempted
from drqv2.system.processes import STOP_SIGNALS, catch_signals

_SAME_REQUEST_SECONDS = 1  # A scheduler and a job's script may each pass on one request.


class Interruptible(Protocol):
    def check(self) -> None:
        """Long work calls this often. It raises if the work should end."""


class StopRequest:
    """Inside its `with` block, a signal only sets `signal_name`.

    A second Ctrl-C interrupts, and a second SIGTERM ends the process.
    """

    def __init__(self) -> None:
        self.signal_name = ""
        self.listeners: list[Callable[[], None]] = []  # Called at once, from another thread.
        self._interrupting = ""
        self._undo = contextlib.ExitStack()

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # Others cannot set handlers.
            for number, handler in catch_signals(self._note).items():
                self._undo.callback(signal.signal, number, handler)
            self._undo.enter_context(_watching_signals(self.listeners))
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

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


@contextlib.contextmanager
def _watching_signals(listeners: list[Callable[[], None]]) -> Iterator[None]:
    """In a thread, since Python runs no handler while a compiler or a simulator is in C code."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)

    def watch() -> None:
        first = None
        while number := os.read(reading, 1)[0]:  # 0 is no signal, and ends the watch.
            for listener in listeners if number in STOP_SIGNALS else ():
                listener()
            if number == signal.SIGTERM:
                first = first or time.monotonic()
                if time.monotonic() > first + _SAME_REQUEST_SECONDS:
                    with contextlib.suppress(OSError):
                        os.write(
                            2, b"A second SIGTERM ended the run. Its last checkpoint is kept.\n"
                        )
                    os._exit(128 + number)

    watcher = threading.Thread(target=watch, name="signals", daemon=True)
    watcher.start()
    previous = signal.set_wakeup_fd(writing)
    try:
        yield
    finally:
        signal.set_wakeup_fd(previous)
        os.write(writing, b"\0")
        watcher.join()
        os.close(reading)
        os.close(writing)


@contextlib.contextmanager
def signals_as_ctrl_c() -> Iterator[None]:
    """For work with nothing to save, whose environment must still be closed."""
    heard = []

    def interrupt(number: int, _: FrameType | None) -> None:
        heard.append(number)
        if number == signal.SIGINT or len(heard) == 1:  # A repeated one must not cut the closing.
            raise KeyboardInterrupt

    with contextlib.ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            for number, handler in catch_signals(interrupt).items():
                undo.callback(signal.signal, number, handler)
        yield
