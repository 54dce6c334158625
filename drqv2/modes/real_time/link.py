"""The learner's end of its controller. No call but `greeting` and `close` waits for it."""

import os
import queue
import subprocess
import threading
from typing import Any

from drqv2.config.schema import Config
from drqv2.errors import UserError
from drqv2.modes.real_time.messages import Failure, Greeting
from drqv2.system.child import FIRST_CALL_SECONDS, Child
from drqv2.system.processes import ONE_THREAD

_CLOSING_SECONDS = 60  # A robot may have to move to a safe place.


class ControllerLink:
    def __init__(self, config: Config) -> None:
        self._config, self._failure, self.is_closed = config, "", False
        # It keeps the terminal's input, since a reset may ask the person to press Enter.
        self._child = Child(f"{__package__}.controller", ONE_THREAD | os.environ, stdin=None)
        self._inbox = self._child.listen()
        self._outbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._sender = threading.Thread(target=self._send_all, daemon=True)
        self._sender.start()
        self.send(config.updated({"device": "cpu", "devices": 1}))

    def greeting(self) -> Greeting:
        seconds = max(self._config.env.timeout, FIRST_CALL_SECONDS)
        try:
            message = self._inbox.get(timeout=seconds)
        except queue.Empty:
            self._child.process.kill()
            raise UserError(
                f"The environment did not open in {seconds} s. If it is slow, raise --env.timeout."
            ) from None
        if isinstance(message, Greeting):
            return message
        self._inbox.put(message)
        raise UserError(self.close())

    def send(self, message: Any) -> None:
        self._outbox.put(message)

    @property
    def is_busy(self) -> bool:
        """Whether a message still waits to be sent."""
        return not self._outbox.empty()

    @property
    def has_ended(self) -> bool:
        return self._child.process.poll() is not None

    def close(self) -> str:
        """Waits until the environment is closed and the journal whole. Returns any failure."""
        if self.is_closed:
            return self._failure
        self.is_closed = True
        self.send(None)
        try:
            self._child.process.wait(self._config.stall_seconds + _CLOSING_SECONDS)
        except subprocess.TimeoutExpired:
            self._child.process.kill()
            self._failure = (
                f"The controller did not stop in {_CLOSING_SECONDS} s. It was killed, and may not "
                "have closed the environment."
            )
        self._child.process.wait()
        self._sender.join()
        self._child.close()
        while not self._inbox.empty():
            if isinstance(message := self._inbox.get(), Failure):
                self._failure = message.cause
        if self._child.process.returncode and not self._failure:
            self._failure = f"The controller {self._child.death()} The environment was not closed."
        return self._failure

    def _send_all(self) -> None:
        for message in iter(self._outbox.get, None):
            self._child.send(message)
        self._child.send(None)
