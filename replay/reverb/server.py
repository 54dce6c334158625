"""A Reverb server with one table, in a process that ends with the run."""

import os
import signal
from multiprocessing.connection import Connection
from typing import Any

from drqv2.errors import WorkerError
from drqv2.system.child import Child
from drqv2.system.processes import follow_parent

_STARTING_SECONDS = 120  # Importing TensorFlow from a network disk is slow.


class Server:
    def __init__(self, table: str, capacity: int, signature: Any) -> None:
        variables = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
        self._child = Child(__name__, variables, hidden=["stdout", "stderr"])
        try:
            self._child.send((table, capacity, signature))
            self.port = self._wait_for_port()
        except BaseException:
            self.close()
            raise
        # gRPC would send even this address to a cluster's http_proxy.
        direct = os.environ.get("no_grpc_proxy", os.environ.get("no_proxy", "")).split(",")  # noqa: SIM112
        os.environ["no_grpc_proxy"] = ",".join({*direct, "127.0.0.1"} - {""})  # noqa: SIM112
        self.address = f"127.0.0.1:{self.port}"

    def check_alive(self) -> None:
        if self._child.process.poll() is not None:
            raise WorkerError(f"The Reverb server {self._child.death()}")

    def close(self) -> None:
        self._child.close()  # The run's store has all that it holds.

    def _wait_for_port(self) -> int:
        if not self._child.answers_within(_STARTING_SECONDS):
            raise WorkerError(f"The Reverb server did not start in {_STARTING_SECONDS} s.")
        try:
            return int(self._child.pipe.recv())
        except (EOFError, ConnectionError):
            raise WorkerError(f"The Reverb server {self._child.death()}") from None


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
