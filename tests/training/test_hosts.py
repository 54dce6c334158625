"""Two processes that join over loopback, as two machines would."""

import contextlib
import os
import signal
import socket
import subprocess

import pytest

import drqv2
from tests.support.runs import DRQV2, TINY, assert_same_run, flags, frames_of, wait_for_checkpoint
from tests.training.test_seeds import SHORT, STATES, assert_nearly_the_same

pytestmark = pytest.mark.hosts


@contextlib.contextmanager
def two_hosts(settings, folder, devices_each=1):
    """Host 1 is given another seed and folder, to show that it uses neither."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        meeting = ["--hosts=2", f"--coordinator=127.0.0.1:{server.getsockname()[1]}"]
    own = [f"--run_dir={folder}"], [f"--run_dir={folder}-unused", "--seed=9"]
    with contextlib.ExitStack() as stack:
        processes = []
        for host in (0, 1):
            command = [*DRQV2, "train", *flags(settings), *meeting, f"--host={host}", *own[host]]
            variables = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices_each), "HOST": str(host)}
            process = subprocess.Popen(command, env=variables, stderr=subprocess.PIPE, text=True)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        yield processes
    assert not os.path.exists(f"{folder}-unused")


def endings(processes):
    said = [process.communicate(timeout=200)[1] for process in processes]
    print(*said, sep="\n")
    return [process.returncode for process in processes], said


@pytest.mark.parametrize(
    ("settings", "devices_each"),
    [
        (STATES, 1),
        pytest.param(TINY | {"num_envs": 4, "updates_per_dispatch": 2}, 2, marks=pytest.mark.full),
    ],
    ids=["priorities", "pixels in groups"],
)
def test_two_hosts_give_the_results_of_one_device(settings, devices_each, tmp_path):
    with two_hosts(settings | SHORT, tmp_path / "two", devices_each) as processes:
        one = drqv2.train(drqv2.make_config(settings | SHORT | {"run_dir": tmp_path / "one"}))
        assert endings(processes)[0] == [0, 0]
    assert_nearly_the_same(tmp_path / "two", one)


@pytest.mark.full
def test_a_signal_to_either_stops_both_and_a_lost_host_loses_nothing(tmp_path):
    settings, folder = STATES | {"frames": 500}, tmp_path / "parts"
    with two_hosts(settings, folder) as processes:
        wait_for_checkpoint(processes[0], folder, 100)
        processes[1].send_signal(signal.SIGTERM)
        statuses, said = endings(processes)
    assert statuses == [75, 75] and all("SIGTERM stopped the run" in text for text in said)
    with two_hosts(settings, folder) as processes:
        wait_for_checkpoint(processes[0], folder, frames_of(folder, "state")[-1] + 1)
        processes[1].kill()
        statuses, said = endings(processes)
    assert statuses[0] and "Continue from the last checkpoint" in said[0]
    for name in ("parts", "whole", "whole"):  # The last has finished already.
        with two_hosts(settings, tmp_path / name) as processes:
            assert endings(processes)[0] == [0, 0]
    assert_same_run(folder, tmp_path / "whole")


@pytest.mark.full
@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"agent": "tests.support.unequal_hosts:Edited"}, "would compute different updates"),
        ({"agent": "tests.support.unequal_hosts:Broken"}, "the weights are on another disk"),
        ({"agent": "eager:TD3"}, "inside functions, or with NumPy"),
        ({"agent.batch_size": 7}, "cannot share a batch of 7"),
        ({"devices": 1}, "Use --devices=2"),
    ],
)
def test_every_host_hears_why_one_gave_up(changes, cause, tmp_path, monkeypatch):
    eager = "import jax\nfrom drqv2.agents import TD3\nKEY = jax.random.PRNGKey(0)\n"
    (tmp_path / "eager.py").write_text(eager)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with two_hosts(STATES | {"agent.prioritized_replay": False} | changes, tmp_path / "a") as both:
        statuses, said = endings(both)
    assert statuses == [1, 1] and all(cause in text for text in said)


def test_a_port_that_is_taken_is_named(refused):
    with socket.create_server(("127.0.0.1", 0)) as server:
        taken = f"--coordinator=127.0.0.1:{server.getsockname()[1]}"
        assert "Host 0 cannot listen at" in refused("train", "--hosts=2", "--host=0", taken)


@pytest.mark.full
def test_each_host_takes_its_share_of_the_seeds(drqv2, tmp_path):
    words = *flags(STATES | SHORT), "--seeds=1-3", "--hosts=2", f"--run_dir={tmp_path}"
    for host, seeds in ((1, ["seed=2"]), (0, ["seed=1", "seed=2", "seed=3"])):
        assert drqv2("train", *words, f"--host={host}")[0] == 0
        assert sorted(path.name for path in tmp_path.iterdir()) == seeds


def test_an_older_jax_is_refused(refused, monkeypatch):
    monkeypatch.setattr("jax.__version_info__", (0, 8, 1))
    assert "0.8.2 or newer" in refused("train", "--hosts=2", "--host=1", "--coordinator=x")
