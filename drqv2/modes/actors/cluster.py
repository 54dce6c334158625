"""The learner's line to Ray. No call blocks for longer than it says."""

import contextlib
import importlib.util
import json
import logging
import os
import queue
import secrets
import site
import socket
import tempfile
import textwrap
import threading
from pathlib import Path
from typing import Any

from drqv2.config.schema import Config
from drqv2.errors import ActorsError, UserError
from drqv2.modes.actors.shipping import copy_user_code
from drqv2.system.child import Child
from drqv2.system.processes import ONE_THREAD

_log = logging.getLogger(__name__)
_RELAY = "drqv2.modes.actors.relay"
_STARTING_SECONDS = 120  # Importing Ray from a network disk is slow.
_REACHING_SECONDS, _JOINING_SECONDS, _CLOSING_SECONDS = 5, 15, 20
_OBJECT_STORE_BYTES = 500 * 10**6  # It holds rollouts and policies alone, and spills to disk.
_ON_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # On Linux too, despite its name.
_RELAYS_VARIABLES = {
    "RAY_COLOR_PREFIX": "0",
    "RAY_DEDUP_LOGS": "0",  # It takes lines that differ in their numbers for repeats.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # Under `uv run`, uv would download a new environment.
}
_LONGEST_TMPDIR = 24  # Ray's sockets lie deep inside it, and their paths are limited to 107 bytes.
_ACTORS_VARIABLES = ONE_THREAD | {"JAX_PLATFORMS": "cpu", "NPROC": "1"}  # XLA's threads.
_STDERR = 2


class Cluster:
    """Starts a Ray or joins one. Threads work the pipe, so that a lost Ray stalls nothing."""

    def __init__(self, config: Config) -> None:
        _check_installed()
        self._address, actors = config.distributed.address, config.distributed.actors
        self._outbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._connected = False
        self.actors_variables = dict(_ACTORS_VARIABLES)
        with contextlib.ExitStack() as stack:
            parent = os.environ.get("RAY_TMPDIR") or "/tmp"
            if len(parent) > _LONGEST_TMPDIR and not self._address:
                raise UserError(
                    f"RAY_TMPDIR is too long for Ray's sockets. Choose a path of at most "
                    f"{_LONGEST_TMPDIR} characters, or unset it."
                )
            scratch = tempfile.TemporaryDirectory("", "drqv2-", parent, ignore_cleanup_errors=True)
            folder = Path(stack.enter_context(scratch))
            if self._address:
                options, variables = _to_join(self._address, config, folder)
            else:
                options, variables = private_ray(actors * config.num_envs, folder)
                # Ray has a home of its own, and may hide the card that GL should render on.
                kept = {"HOME", "CUDA_VISIBLE_DEVICES"} & os.environ.keys()
                self.actors_variables |= {name: os.environ[name] for name in kept}
            self._start_relay(variables, folder, stack)
            self._connect(options, actors, config.num_envs)
            self._closing = stack.pop_all()

    def send(self, method: str, *arguments: Any) -> None:
        """Calls the relay's `method`, and returns at once."""
        self._outbox.put((method, *arguments))

    def receive(self, seconds: float) -> Any:
        """The relay's next message, or None if there is none in that time."""
        try:
            message = self._inbox.get(timeout=seconds)
        except queue.Empty:
            return None
        if message is EOFError:
            self._inbox.put(EOFError)
            raise ActorsError(f"Ray is lost: its driver {self._relay.death()}")
        return message

    def close(self) -> None:
        self._closing.close()

    def _start_relay(
        self, variables: dict[str, str], folder: Path, stack: contextlib.ExitStack
    ) -> None:
        # What actors print arrives on its stdout.
        variables = variables | _RELAYS_VARIABLES
        self._relay = Child(_RELAY, variables, [], [folder], hidden=["stderr"], stdout=_STDERR)
        self._inbox = self._relay.listen()
        self._writer = threading.Thread(target=self._write, daemon=True)
        self._writer.start()
        stack.callback(self._stop_relay)

    def _connect(self, options: dict[str, Any], actors: int, cpus: int) -> None:
        self.send("connect", options, cpus)
        if self._wait(_STARTING_SECONDS) is None:
            raise UserError(f"Ray did not load in {_STARTING_SECONDS} s. Try `import ray` alone.")
        seconds = _JOINING_SECONDS if self._address else _STARTING_SECONDS
        answer = self._wait(seconds)  # How many actors fit, or an error's text.
        if answer is None or isinstance(answer, str):
            raise self._refusal(answer or f"It gave no answer in {seconds} s")
        self._connected = True
        if self._address and answer < actors:
            _log.warning(
                f"The cluster has room for {answer} of the {actors} actors, each of which takes "
                f"num_envs ({cpus}) CPUs of one node. The others start when there is room."
            )

    def _refusal(self, cause: str) -> UserError:
        said = textwrap.shorten(cause, 300, placeholder=" ...").rstrip(".")
        if not self._address:
            return UserError(f"Ray did not start: {said}.\nCheck the memory, and the room in /tmp.")
        if "authentication" in cause.lower():
            return UserError(
                f"Cannot join the Ray cluster at {self._address}: authentication failed.\n"
                "Give the run the RAY_AUTH_MODE and RAY_AUTH_TOKEN that the cluster started with."
            )
        return UserError(
            f"Cannot join a Ray cluster at {self._address}: {said}.\nThis machine must be one of "
            "its nodes, with the same Ray and Python. Check that with `ray status`."
        )

    def _wait(self, seconds: int) -> Any:
        # A second at a time, so that a job that was suspended is not taken for one that hangs.
        return next((m for _ in range(seconds) if (m := self.receive(1)) is not None), None)

    def _write(self) -> None:
        while (message := self._outbox.get()) is not None:
            self._relay.send(message)

    def _stop_relay(self) -> None:
        """A Ray that it started follows it, and so do its actors elsewhere."""
        self.send("close")
        self._outbox.put(None)
        self._writer.join(1)  # If the pipe is full, the relay's death frees it.
        self._relay.close(_CLOSING_SECONDS if self._connected else 0)


def private_ray(cpus: int, folder: Path) -> tuple[dict[str, Any], dict[str, str]]:
    """The options of `ray.init`, and the variables, for a Ray that keeps to this machine."""
    # Without this file in its home, Ray asks the clouds' metadata servers where it is running.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    options = {
        "address": "local",
        "num_cpus": cpus,
        "num_gpus": 0,
        "resources": {"TPU": 0},  # Or it asks Google's metadata server about them.
        "include_dashboard": False,
        "object_store_memory": _OBJECT_STORE_BYTES,
        "_temp_dir": str(folder / "ray"),  # Ray opens it to all users, but `folder` stays shut.
    }
    variables = {
        "HOME": str(folder),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    # A job's own may name a Redis to connect to, or packages to download.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    return options, inherited | _ON_LOOPBACK | variables


def _to_join(address: str, config: Config, folder: Path) -> tuple[dict[str, Any], dict[str, str]]:
    host, _, port = address.rpartition(":")
    host = host.strip("[]")
    if address != "auto":
        try:
            socket.create_connection((host, int(port)), _REACHING_SECONDS).close()
        except (OSError, UnicodeError) as error:
            raise UserError(
                f"Nothing answers at {address}: {getattr(error, 'strerror', None) or error}.\n"
                "Give the address that `ray start --head` printed, or --distributed.address= with "
                "no value to start a Ray here."
            ) from error
    options: dict[str, Any] = {"address": address}
    if not _job_sends_code() and copy_user_code(config, folder / "code"):
        options["runtime_env"] = {"working_dir": str(folder / "code")}
    # Ray would swap a loopback address for the one that it finds on its way to a public server.
    usual = _ON_LOOPBACK if host in ("localhost", "127.0.0.1", "::1") else {}
    return options, {**usual, **os.environ}


def _job_sends_code() -> bool:
    """Whether this is a Ray job with a working_dir of its own, which Ray forbids setting twice."""
    job = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR") or "{}")
    return "working_dir" in (job.get("runtime_env") or {})


def _check_installed() -> None:
    spec = importlib.util.find_spec("ray")
    if spec is None or spec.origin is None:  # The second is a folder of logs by that name.
        raise UserError('Actors need Ray. Run `pip install -e ".[ray]"` in the checkout.')
