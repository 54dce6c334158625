"""The run's end of a process that serves it. It needs only the standard library."""

import contextlib
import itertools
import multiprocessing
import queue
import select
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from drqv2.system.processes import describe_death, start_child

FIRST_CALL_SECONDS = 300  # Starting, and the first of each call, may import or compile.
_DYING_SECONDS = 5


class Child:
    """Runs `program`, whose first argument is the descriptor of its end of `pipe`.

    It inherits `descriptors`, which are its next arguments. The streams in `hidden`, such as
    "stderr", are kept to explain its death.
    """

    def __init__(
        self,
        program: str | list[str],
        variables: Mapping[str, str],
        descriptors: Sequence[int] = (),
        arguments: Sequence[object] = (),
        hidden: Sequence[str] = (),
        **streams: int | None,
    ) -> None:
        self._output = tempfile.TemporaryFile() if hidden else None  # noqa: SIM115
        self.pipe, theirs = multiprocessing.Pipe()
        self._answers = select.poll()  # The pipe's own `poll` builds a selector each time.
        self._answers.register(self.pipe, select.POLLIN)
        self._listener: threading.Thread | None = None
        with theirs:
            shared = [theirs.fileno(), *descriptors]
            options = streams | dict.fromkeys(hidden, self._output) | {"pass_fds": shared}
            self.process = start_child(program, [*shared, *arguments], variables, **options)

    def send(self, message: Any) -> None:
        with contextlib.suppress(OSError):  # Whoever waits for the answer reports its death.
            self.pipe.send(message)

    def answers_within(self, seconds: int) -> bool:
        # A second at a time, so that a job that was suspended is not taken for one that hangs.
        return any(map(self._answers.poll, itertools.repeat(1000, seconds)))

    def listen(self) -> "queue.SimpleQueue[Any]":
        """Its messages, and then EOFError. A thread reads them, so nobody waits for half of one."""
        inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()

        def read() -> None:
            with contextlib.suppress(EOFError, OSError):
                while True:
                    inbox.put(self.pipe.recv())
            inbox.put(EOFError)

        self._listener = threading.Thread(target=read, daemon=True)
        self._listener.start()
        return inbox

    def death(self) -> str:
        """The end of a sentence about it, once its pipe has closed."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(_DYING_SECONDS)
        words = ""
        if self._output:
            self._output.seek(0)
            words = self._output.read().decode(errors="replace").strip().rpartition("\n")[2]
        last = f" It last said: {words:.300}" if words else ""
        return describe_death(self.process.returncode or 0) + last

    def close(self, seconds: float = 0) -> None:
        """It has so long to end by itself."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)
        self.process.kill()
        self.process.wait()
        if self._listener:
            self._listener.join(_DYING_SECONDS)
        self.pipe.close()
        if self._output:
            self._output.close()
