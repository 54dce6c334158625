"""Calls to an environment in a child process. Both ends need only NumPy, of any version."""

import contextlib
import io
import logging
import os
import pickle
import signal
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np

from drqv2.errors import PhysicsError, UserError, WorkerError
from drqv2.system.child import FIRST_CALL_SECONDS, Child

_log = logging.getLogger(__name__)
_CLOSING_SECONDS = 5


class _Warning(NamedTuple):
    text: str


class Link:
    """The run's end. Each `send` gets one reply, which `receive` returns or raises."""

    def __init__(self, name: str, child: Child, timeout: int, passes_warnings: bool = True) -> None:
        self._name, self._timeout, self._passes_warnings = name, timeout, passes_warnings
        self.child, self._unread = child, False
        self._called: set[str] = set()

    def send(self, method: str, *arguments: Any) -> None:
        if self._unread:  # Another worker's error cut the last round short.
            self._reply()
        self._unread = True
        self._patience = max(self._timeout, 0 if method in self._called else FIRST_CALL_SECONDS)
        self._called.add(method)
        with contextlib.suppress(ConnectionError):  # `receive` reports it.
            self.child.pipe.send_bytes(_encoded((method, *arguments)))

    def receive(self) -> Any:
        if isinstance(result := self._reply(), Exception):
            raise result
        return result

    def close(self, tidy: bool) -> None:
        """With `tidy`, the child may first shut its simulator or its connections."""
        if self.child.pipe.closed:
            return
        if tidy and not self._unread:
            self.send("close")
            self._unread = not self.child.answers_within(_CLOSING_SECONDS)
        if self._unread and self.child.process.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):  # Its own children too.
                os.killpg(self.child.process.pid, signal.SIGKILL)
        self.child.close()  # It holds nothing that must be saved.

    def _reply(self) -> Any:
        while True:
            if not self.child.answers_within(self._patience):
                raise WorkerError(
                    f"{self._name} gave no answer in {self._patience} s. "
                    "If it is only slow, raise --env.timeout."
                )
            try:
                reply = self.child.pipe.recv()
            except (EOFError, ConnectionError):
                self._unread = False
                raise WorkerError(f"{self._name} {self.child.death()}") from None
            if type(reply) is not _Warning:
                self._unread = False
                return reply
            if self._passes_warnings:
                _log.warning(reply.text)


def serve(descriptor: int, make: Callable[..., Any]) -> None:
    """The child's end. A message "make" builds the object whose methods the later ones call."""
    os.set_inheritable(descriptor, False)  # Or a simulator's own child would hide our death.
    connection, served = Connection(descriptor), None

    class Relay(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            connection.send_bytes(_encoded(_Warning(record.getMessage())))

    logging.getLogger("drqv2").addHandler(Relay(logging.WARNING))
    logging.getLogger("drqv2").propagate = False
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            method, *arguments = connection.recv()
            try:
                if method == "make":
                    served, reply = make(*arguments)
                else:  # If it could not be made, it is only ever closed.
                    reply = served and getattr(served, method)(*arguments)
            except (UserError, PhysicsError) as error:
                reply = error
            except Exception:  # As text, since not every exception survives pickling.
                reply = RuntimeError(f"In an environment's worker:\n{traceback.format_exc()}")
            connection.send_bytes(_encoded(reply))


def _array(data: bytes, dtype: str, shape: tuple[int, ...]) -> Any:
    return np.frombuffer(bytearray(data), dtype).reshape(shape)


class _Pickler(pickle.Pickler):
    # NumPy's own pickles name modules that its other versions lack.
    dispatch_table = {np.ndarray: lambda a: (_array, (a.tobytes(), a.dtype.str, a.shape))}  # noqa: RUF012


def _encoded(message: Any) -> bytes:
    _Pickler(stream := io.BytesIO(), protocol=4).dump(message)
    return stream.getvalue()
