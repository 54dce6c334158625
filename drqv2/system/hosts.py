"""Joins the processes of several machines through `jax.distributed`, and lets them talk."""

import contextlib
import json
import logging
import re
import socket
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from drqv2.errors import UserError, WorkerError
from drqv2.system.packing import pack, unpack
from drqv2.system.preemption import StopRequest

_log = logging.getLogger(__name__)
_SILENT_SECONDS = 30  # JAX then ends every host's process.
_MESSAGE_BYTES = 1024  # A longer one takes a second round.


def join(coordinator: str, hosts: int, host: int) -> None:
    """Call it before JAX computes anything. It waits for all the hosts."""
    if jax.__version_info__ < (0, 8, 2):
        raise UserError(f"--coordinator needs JAX 0.8.2 or newer, and this is {jax.__version__}.")
    match = re.fullmatch(r"([\w.-]+):(\d{1,5})", coordinator, re.ASCII)
    if not match or not 0 < int(match[2]) < 2**16:
        raise UserError(
            f"--coordinator must be host 0's name and a free port, as in node1:7000, not "
            f"{coordinator!r:.60}."
        )
    if host == 0:
        _check_can_listen(match[1], int(match[2]))
    _log.info(f"Host {host} of {hosts} waits up to five minutes for the rest at {coordinator}.")
    jax.config.update("jax_enable_preemption_service", False)  # It would take over SIGTERM.
    try:
        jax.distributed.initialize(
            coordinator,
            hosts,
            host,
            cluster_detection_method="deactivate",  # Under Slurm, it hides all cards but one.
            heartbeat_timeout_seconds=_SILENT_SECONDS,
            coordinator_bind_address=coordinator,  # And not every interface.
        )
    except RuntimeError as error:
        if "must be called before" not in str(error):
            raise
        raise UserError(
            "JAX computed something before the hosts met, probably while a file of yours was "
            "imported.\nMake that file's arrays and keys inside functions, or with NumPy."
        ) from error


def _check_can_listen(name: str, port: int) -> None:
    """Or JAX would crash, or wait in vain."""
    try:
        with socket.create_server((name, port)) as server:
            address = server.getsockname()[0]
    except OSError as error:
        raise UserError(
            f"Host 0 cannot listen at {name}:{port}: {error.strerror}.\n"
            "Give --coordinator this machine's name and a free port."
        ) from error
    if address.startswith("127.") and name not in (address, "localhost"):  # As on Debian.
        raise UserError(
            f"On host 0, {name} means {address}, which no other machine can reach.\n"
            "Give --coordinator its address in the network, as `hostname -I` shows it."
        )


def has_joined() -> bool:
    return hasattr(jax, "shard_map") and jax.distributed.is_initialized()


class Hosts:
    """Every host must make the same calls in the same order."""

    def __init__(self, stop: StopRequest) -> None:
        self._stop, self.in_touch = stop, True

    def exchange(self, message: dict[str, Any]) -> list[dict[str, Any]]:
        """Returns each host's. A signal that one host has had reaches all."""
        text = json.dumps(message | {"signal": self._stop.signal_name}).encode()
        text = b"%16d" % len(text) + text
        texts = self._gathered(text, _MESSAGE_BYTES)
        if (longest := 16 + max(int(each[:16]) for each in texts)) > _MESSAGE_BYTES:
            texts = self._gathered(text, longest)
        messages = [json.loads(each[16:]) for each in texts]
        for each in messages:
            self._stop.signal_name = self._stop.signal_name or each["signal"]
        return messages

    def from_the_first(self, tree: Any) -> Any:
        """Host 0's arrays. The others give arrays of the same shapes."""
        tree = jax.device_get(tree)
        with self._talking():  # As one array, since each would be a message of its own.
            return unpack(multihost_utils.broadcast_one_to_all(pack(tree)), tree)

    def _gathered(self, text: bytes, size: int) -> list[bytes]:
        with self._talking():
            rows = multihost_utils.process_allgather(np.frombuffer(text.ljust(size), "u1", size))
        return [row.tobytes() for row in rows]

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """If the block is cut short, the hosts are out of step for good."""
        self.in_touch = False
        yield
        self.in_touch = True

    @contextlib.contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            with self.together():
                yield
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            cause = " ".join(str(error).split())
            raise WorkerError(f"Another host no longer answers ({cause:.200}).") from error
