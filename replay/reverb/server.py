"""A Reverb server with one table, in a process that ends with the run."""

import multiprocessing
import os
import signal
import tempfile
from multiprocessing.connection import Connection
from typing import Any

from drqv2.errors import WorkerError
from drqv2.system.children import describe_death, follow_parent, start_child

_STARTING_SECONDS = 120  # Importing TensorFlow from a network disk is slow.


class Server:
    def __init__(self, table: str, capacity: int, signature: Any) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        ours, theirs = multiprocessing.Pipe()
        with theirs:
            variables = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
            descriptors = [theirs.fileno()]
            files = {"stdout": self._log, "stderr": self._log, "pass_fds": descriptors}
            self._process = start_child(__name__, descriptors, variables, **files)
        try:
            with ours:
                ours.send((table, capacity, signature))
                self.port = self._wait_for_port(ours)
        except BaseException:
            self.close()
            raise
        # gRPC would send even this address to a cluster's http_proxy.
        direct = os.environ.get("no_grpc_proxy", os.environ.get("no_proxy", "")).split(",")  # noqa: SIM112
        os.environ["no_grpc_proxy"] = ",".join({*direct, "127.0.0.1"} - {""})  # noqa: SIM112
        self.address = f"127.0.0.1:{self.port}"

    def check_alive(self) -> None:
        if (status := self._process.poll()) is not None:
            raise WorkerError(f"The Reverb server {describe_death(status)}")

    def close(self) -> None:
        self._process.kill()  # The run's store has all that it holds.
        self._process.wait()
        self._log.close()

    def _wait_for_port(self, pipe: Connection) -> int:
        if not any(pipe.poll(1) for _ in range(_STARTING_SECONDS)):
            raise WorkerError(f"The Reverb server did not start in {_STARTING_SECONDS} s.")
        try:
            return int(pipe.recv())
        except (EOFError, ConnectionError):
            death = describe_death(self._process.wait())
            self._log.seek(0)
            words = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise WorkerError(f"The Reverb server {death} It last said: {words:.200}") from None


def _serve(pipe: Connection) -> None:
    import reverb

    name, capacity, signature = pipe.recv()
    uniform, oldest = reverb.selectors.Uniform(), reverb.selectors.Fifo()
    # The loop holds the updates per step itself. A ratio here would only block it.
    limiter = reverb.rate_limiters.MinSize(1)
    table = reverb.Table(name, uniform, oldest, capacity, limiter, signature=signature)
    nowhere = reverb.checkpointers.DefaultCheckpointer(os.devnull)
    server = reverb.Server([table], checkpointer=nowhere)
    pipe.send(server.port)
    while True:  # Not server.wait(), which would stop it at SIGINT.
        signal.pause()


if __name__ == "__main__":
    _serve(Connection(int(follow_parent()[0])))
