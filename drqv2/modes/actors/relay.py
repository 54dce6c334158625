"""The only code that touches Ray: a child of the learner, which passes bytes to and from actors.

Ray's driver takes over signals, reads variables as it is imported, blocks without a time limit, and
ends its process when it loses the cluster. In a process of its own, none of that reaches the run.
"""

import contextlib
import io
import multiprocessing.connection
import os
import queue
import shutil
import signal
import sys
import threading
from typing import Any

import drqv2
from drqv2.system.processes import follow_parent, ignore_signals

_CLOSING_SECONDS = 10


class ActorOnRay:
    """Ray sends this class to the nodes as code, so it can tell what is wrong with their drqv2."""

    def __init__(self, number: int) -> None:
        self._number = number

    def __repr__(self) -> str:
        """Ray puts it before each line that the actor prints."""
        return f"Actor {self._number}"

    def arrive(self) -> None:
        """Answers as soon as the cluster has found it a place."""

    def start(self, recipe: bytes, variables: dict[str, str], version: str) -> bytes:
        os.environ.update(variables)  # Before JAX and MuJoCo are imported.
        import drqv2

        if drqv2.__version__ != version:
            raise ImportError(f"The node has drqv2 {drqv2.__version__}, and the run {version}.")
        from drqv2.modes.actors.actor import Actor

        self._actor = Actor()
        return self._actor.start(recipe)

    def collect(self, order: bytes, published: list[Any]) -> bytes:
        """The parameters are in a list, or Ray would fetch them for every call."""
        import ray

        return self._actor.collect(order, lambda: ray.get(published[0]))

    def close(self) -> None:
        self._actor.close()


class _Prints(io.TextIOBase):
    """Ray prints actors' lines among its own. The run shows stdout, and keeps stderr to itself."""

    def write(self, text: str) -> int:
        if text.strip():
            stream = sys.__stdout__ if text.startswith("(Actor") else sys.__stderr__
            print(text, file=stream, flush=True)
        return len(text)


class _Relay:
    """Each message from the learner names one of the public methods."""

    def __init__(self, pipe: multiprocessing.connection.Connection) -> None:
        import ray

        self._ray: Any = ray
        self._pipe, self._sending = pipe, threading.Lock()
        self._actors: dict[object, tuple[Any, queue.SimpleQueue[Any]]] = {}
        self._send("Ray is loaded")

    def connect(self, options: dict[str, Any], cpus: int) -> None:
        """Answers with how many actors there is room for, or with the text of an error."""
        sys.stdout = sys.stderr = _Prints()
        try:
            self._ray.init(**options, logging_level="error")
            nodes = [node["Resources"].get("CPU", 0) for node in self._ray.nodes() if node["Alive"]]
            free = self._ray.available_resources().get("CPU", 0)
            self._send(int(min(free // cpus, sum(node // cpus for node in nodes))))
        except Exception as error:
            self._send(" ".join(str(error).split()))
        ignore_signals()
        self._class = self._ray.remote(num_cpus=cpus)(ActorOnRay)

    def publish(self, params: bytes) -> None:
        self._params = self._ray.put(params)

    def start(self, name: tuple[int, int], recipe: bytes, variables: dict[str, str]) -> None:
        actor, calls = self._class.remote(name[0]), queue.SimpleQueue[Any]()
        self._actors[name] = actor, calls
        calls.put(actor.arrive.remote())
        calls.put(actor.start.remote(recipe, variables, drqv2.__version__))
        threading.Thread(target=self._pass_on, args=(name, calls), daemon=True).start()

    def collect(self, name: object, order: bytes) -> None:
        actor, calls = self._actors[name]
        calls.put(actor.collect.remote(order, [self._params]))

    def kill(self, name: object) -> None:
        actor, calls = self._actors.pop(name)
        self._ray.kill(actor)
        calls.put(None)

    def close(self) -> None:
        """An environment may have a simulator or a connection to shut."""
        for _, calls in self._actors.values():
            with contextlib.suppress(queue.Empty):
                self._ray.cancel(calls.get_nowait())
        if closings := [actor.close.remote() for actor, _ in self._actors.values()]:
            self._ray.wait(closings, num_returns=len(closings), timeout=_CLOSING_SECONDS)
        for name in list(self._actors):
            self.kill(name)
        self._ray.shutdown(wait_for_processes=True)
        os._exit(0)  # Threads may still be inside Ray.

    def _pass_on(self, name: object, calls: queue.SimpleQueue[Any]) -> None:
        """An actor's answers in order: None on arriving, then bytes, or text if Ray has lost it."""
        while (call := calls.get()) is not None:
            try:
                answer = self._ray.get(call)
            except self._ray.exceptions.RayTaskError as error:
                answer = f"{type(error.cause).__name__}: {error.cause}"
            except self._ray.exceptions.RayError as error:
                answer = _describe_loss(error)
            self._send((name, answer))

    def _send(self, message: object) -> None:
        with self._sending, contextlib.suppress(ConnectionError):
            self._pipe.send(message)


def _describe_loss(error: Exception) -> str:
    """Ray lists the actor's ids, and ends with a page of possible causes."""
    lines = [line for line in str(error).splitlines() if line and not line.startswith("\t")]
    said = " ".join(lines[1:] or lines).partition(" Worker exit type")[0]
    return f"It was killed, it crashed, or its node was lost. Ray says: {said:.300}"


def _leave_a_warden(pipe: int, folder: str) -> None:
    """However this process ends, its twin then kills what it started, and deletes `folder`.

    Ray's own agents would linger for minutes, looking for the rest of it.
    """
    group, (ended, alive) = os.getpid(), os.pipe()
    if os.fork():
        return
    for descriptor in (alive, pipe, sys.stdout.fileno()):
        os.close(descriptor)
    os.setsid()
    os.read(ended, 1)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    descriptor, scratch = follow_parent()
    _leave_a_warden(int(descriptor), scratch)
    pipe = multiprocessing.connection.Connection(int(descriptor))
    relay = _Relay(pipe)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            method, *arguments = pipe.recv()
            getattr(relay, method)(*arguments)
    relay.close()
