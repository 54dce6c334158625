"""Clusters of two Ray nodes, which tell no one of themselves."""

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
                _kill_family(cluster.pid)


@contextlib.contextmanager
def two_machines(hidden):
    """Two new network namespaces with one cable between them and no route out, each with a node.

    The second finds the folder `hidden` empty. Yields the head's address, the variables and the
    command's prefix for a program on the first, and a function that pulls the cable.
    """
    with contextlib.ExitStack() as stack:
        home = stack.enter_context(
            tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True)
        )
        _, variables = private_ray(1, Path(home))
        del variables["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]
        variables |= {"RAY_TMPDIR": home, "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9"}
        variables |= {"RAY_health_check_period_ms": "500", "RAY_health_check_timeout_ms": "3000"}

        def started(*command, **options):
            process = stack.enter_context(
                subprocess.Popen(command, cwd=home, env=variables, **options)
            )
            stack.callback(_kill_family, process.pid)
            return process

        holder = "unshare", "--net", "--mount", "sh", "-c", "echo; exec sleep infinity"
        machines = [started(*holder, stdout=subprocess.PIPE) for _ in range(2)]
        assert all(machine.stdout.readline() for machine in machines)
        here, there = (["nsenter", f"--target={machine.pid}", "--net"] for machine in machines)
        there += ["--mount"]
        scripts = [
            (here, f"ip link add cable type veth peer name cable netns {machines[1].pid}"),
            (here, "ip address add 10.77.0.1/24 dev cable"),
            (there, f"ip address add 10.77.0.2/24 dev cable && mount -t tmpfs none {hidden}"),
            *((side, "ip link set lo up && ip link set cable up") for side in (here, there)),
            *((side, 'test -z "$(ip route show default)"') for side in (here, there)),
        ]
        for side, script in scripts:
            subprocess.run([*side, "sh", "-c", script], check=True)
        address, ray = "10.77.0.1:6379", [sys.executable, "-m", "ray.scripts.scripts", "start"]
        ray += ["--block", "--num-cpus=1", '--resources={"TPU": 0}', "--disable-usage-stats"]
        ray += ["--object-store-memory=100000000"]
        head = "--head", "--node-ip-address=10.77.0.1", "--port=6379", "--include-dashboard=false"
        for words in (
            [*here, *ray, *head],
            [*there, *ray, f"--address={address}", "--node-ip-address=10.77.0.2"],
        ):
            node = started(*words, stdout=subprocess.PIPE, text=True)
            assert any("Ray runtime started" in line for line in node.stdout)
        tokens = {
            name: x for name, x in variables.items() if name.startswith(("RAY_AUTH", "RAY_TMP"))
        }
        yield (
            address,
            tokens,
            here,
            lambda: subprocess.run([*there, "ip", "link", "set", "cable", "down"], check=True),
        )


def _kill_family(head):
    for pid in (*descendants_of(head), head):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
