"""An environment in a process of its own, which hands its observations over in shared memory."""

import contextlib
import itertools
import mmap
import multiprocessing
import os
import pickle
import select
import subprocess
import tempfile
import traceback
from multiprocessing.connection import Connection
from typing import Any

import dm_env
import numpy as np

from drqv2.children import ONE_THREAD, describe_death, follow_parent, start_child
from drqv2.config.schema import EnvConfig
from drqv2.envs.base import PhysicsError
from drqv2.envs.factory import make_environment
from drqv2.envs.tasks import is_own_task
from drqv2.errors import UserError, WorkerError
from drqv2.specs import Observation, Spec

_STEP_TYPES = tuple(dm_env.StepType)
_CLOSING_SECONDS = 5
FIRST_CALL_SECONDS = 300  # Starting, and the first of each call, may import or compile.


class Worker:
    """`send` calls a method of the environment, and `receive` waits for its result.

    The first result is the environment's spec. An observation is valid until the next `send`.
    """

    def __init__(
        self, number: int, task: str, config: EnvConfig, renderer: str, observation: str
    ) -> None:
        self._number, self._timeout = number, config.timeout
        self._observation: Observation = {}
        self._unread = False
        self._tidy = is_own_task(task)  # It may have a simulator or a connection to shut.
        self._called: set[str] = set()
        self._memory = _nameless_file()
        self._connection, theirs = multiprocessing.Pipe()
        self._answers = select.poll()  # The connection's own `poll` builds a selector each time.
        self._answers.register(self._connection, select.POLLIN)
        with theirs:
            descriptors = (theirs.fileno(), self._memory)
            variables = ONE_THREAD | os.environ
            self._process = start_child(__name__, descriptors, variables, pass_fds=descriptors)
        self.send(task, config, renderer, observation)

    def send(self, *message: Any) -> None:
        if self._unread:  # Another worker's error cut the last round short.
            self._reply()
        self._unread = True
        allowance = 0 if message[0] in self._called else FIRST_CALL_SECONDS
        self._patience = max(self._timeout, allowance)
        self._called.add(message[0])
        with contextlib.suppress(ConnectionError):  # `receive` reports it.
            self._connection.send_bytes(pickle.dumps(message))  # Its `send` takes twice as long.

    def receive(self) -> Any:
        result = self._reply()
        if isinstance(result, Exception):
            raise result
        if isinstance(result, Spec):
            self._observation = _map_observation(self._memory, result)
        if type(result) is tuple:
            kind, reward, discount = result
            return dm_env.TimeStep(_STEP_TYPES[kind], reward, discount, self._observation)
        return result

    def close(self) -> None:
        if not self._connection.closed:
            if self._tidy and not self._unread:
                self.send("close")
                self._connection.poll(_CLOSING_SECONDS)
            self._process.kill()  # It holds nothing that must be saved, and it may be stuck.
            self._process.wait()
            self._connection.close()
            os.close(self._memory)

    def answers_within(self, seconds: int) -> bool:
        # A second at a time, so that a job that was suspended is not taken for one that hangs.
        return any(map(self._answers.poll, itertools.repeat(1000, seconds)))

    def _reply(self) -> Any:
        if not self.answers_within(self._patience):
            raise WorkerError(
                f"The worker of environment {self._number} gave no answer in {self._patience} s. "
                "If it is only slow, raise --env.timeout."
            )
        self._unread = False
        try:
            return self._connection.recv()
        except (EOFError, ConnectionError):
            raise self._death() from None

    def _death(self) -> WorkerError:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        death = describe_death(self._process.returncode or 0)
        return WorkerError(f"The worker of environment {self._number} {death}")


def _nameless_file() -> int:
    """The kernel frees it with the last process that has it, however that one ends."""
    if hasattr(os, "memfd_create"):  # macOS lacks it, and so does conda's Python.
        return os.memfd_create("drqv2-observation")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _map_observation(descriptor: int, spec: Spec) -> Observation:
    fields = [(name, dtype, shape) for name, (shape, dtype) in spec.observation.items()]
    layout = np.dtype(fields, align=True)
    os.ftruncate(descriptor, layout.itemsize)
    record = np.frombuffer(mmap.mmap(descriptor, layout.itemsize), layout)
    return {name: record[name][0] for name in spec.observation}


def _serve(connection: Connection, memory: int) -> None:
    env = None
    while True:
        message = connection.recv()
        try:
            if env is None:
                if message[0] == "close":  # It could not be made.
                    return
                env = make_environment(*message)
                shared, result = _map_observation(memory, env.spec), env.spec
            else:
                result = getattr(env, message[0])(*message[1:])
            if isinstance(result, dm_env.TimeStep):
                for name, view in shared.items():
                    view[...] = result.observation[name]
                # Plain numbers, which are much quicker to unpickle than classes.
                result = int(result.step_type), result.reward, result.discount
            connection.send(result)
        except (UserError, PhysicsError) as error:
            connection.send(error)
        except Exception:  # As text, since not every exception survives pickling.
            connection.send(RuntimeError(f"In an environment's worker:\n{traceback.format_exc()}"))


if __name__ == "__main__":
    pipe, memory = map(int, follow_parent())
    with contextlib.suppress(EOFError, ConnectionError):
        _serve(Connection(pipe), memory)
