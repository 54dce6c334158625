"""A cluster of two Ray nodes on loopback, which tells no one of itself."""

import contextlib
import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from drqv2.modes.actors.cluster import private_ray
from tests.support.processes import children_of, descendants_of

# `ray start` adds no second node to a cluster that keeps to loopback.
_PROGRAM = """
import signal
from ray.cluster_utils import Cluster

cluster = Cluster()
for _ in range(2):
    cluster.add_node(num_cpus=1, resources={"TPU": 0}, include_dashboard=False)
print(cluster.address, flush=True)
signal.pause()
"""


@contextlib.contextmanager
def two_nodes(hidden):
    """Each has one CPU, and finds the folder `hidden` empty.

    Yields the address, the token, and the process of each node that its actors are children of.
    """
    with (
        tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home,
        socket.create_server(("127.0.0.1", 0)) as stub,
    ):
        _, variables = private_ray(1, Path(home))
        variables["RAY_TMPDIR"] = home
        # Such a head sends one report, even with the statistics off.
        variables["RAY_USAGE_STATS_REPORT_URL"] = f"http://127.0.0.1:{stub.getsockname()[1]}"
        command = shlex.join([sys.executable, "-c", _PROGRAM])
        script = f"mount -t tmpfs none {shlex.quote(str(hidden))} && exec {command}"
        options = {"cwd": home, "env": variables, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(["unshare", "--mount", "sh", "-c", script], **options) as cluster:
            try:
                address = cluster.stdout.readline().strip()
                assert address.startswith("127.0.0.1:")
                nodes = children_of(cluster.pid, "raylet/raylet")
                yield address, variables["RAY_AUTH_TOKEN"], nodes
            finally:
                for pid in (*descendants_of(cluster.pid), cluster.pid):
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
