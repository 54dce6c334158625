"""Runs on Reverb, and what goes wrong with them."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from drqv2.replay.reverb import memory, support
from tests.support.paths import ROOT
from tests.support.processes import children_of, free_port, is_running, wait_until_gone
from tests.support.runs import DRQV2, TINY, flags, frames_of, table, wait_for_checkpoint

REVERB = TINY | {"replay.backend": "reverb"}
SERVER = "drqv2.replay.reverb.server"
reverb = pytest.mark.reverb


@contextlib.contextmanager
def training(folder, changes=None):
    """A long run, once it has a checkpoint."""
    settings = REVERB | {"frames": 10**7, "run_dir": folder} | (changes or {})
    command = [*DRQV2, "train", *flags(settings)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
        try:
            wait_for_checkpoint(run, folder, 200)
            yield run
        finally:
            run.kill()


def assert_holds_the_updates_per_step(folder, envs=1):
    rows = table(folder, "metrics")
    assert [int(r["updates"]) for r in rows] == [
        (int(r["step"]) - envs - 20) // 2 + 1 for r in rows
    ]
    assert np.isfinite([float(row["critic_loss"]) for row in rows]).all()


@pytest.mark.full
@reverb
@pytest.mark.parametrize(
    "changes", [{"num_envs": 4, "updates_per_dispatch": 2}, {"observation": "state"}]
)
def test_a_run_says_where_it_listens_and_leaves_no_server(changes, drqv2, tmp_path, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    for name in ("no_proxy", "no_grpc_proxy"):
        monkeypatch.setenv(name, "")
    status, _, err = drqv2("train", *flags(REVERB | changes), f"--run_dir={tmp_path}")
    assert status == 0 and re.search(r"port \d+ of every interface, with no authentication", err)
    assert not re.search("tensorflow|protobuf|reverb/cc", err, re.I)
    assert_holds_the_updates_per_step(tmp_path, changes.get("num_envs", 1))
    assert not children_of(os.getpid(), SERVER)
    assert drqv2("dataset", "verify", tmp_path)[0] == 0


@pytest.mark.full
@reverb
@pytest.mark.ray
def test_actors_feed_a_table_and_their_run_resumes_with_fewer(drqv2, tmp_path):
    settings = REVERB | {"distributed.actors": 2, "run_dir": tmp_path}
    assert drqv2("train", *flags(settings))[0] == 0
    assert drqv2("train", f"--run_dir={tmp_path}", "--frames=600", "--distributed.actors=1")[0] == 0
    assert_holds_the_updates_per_step(tmp_path)


@reverb
def test_a_killed_run_takes_its_server_along_and_resumes_with_its_table(drqv2, tmp_path):
    with training(tmp_path, {"replay.capacity": 10**6}) as run:
        (server,) = children_of(run.pid, SERVER)
        assert b"\0CUDA_VISIBLE_DEVICES=\0" in b"\0" + Path(f"/proc/{server}/environ").read_bytes()
    wait_until_gone([server])
    frame = frames_of(tmp_path, "state")[-1]
    status, _, err = drqv2("train", f"--run_dir={tmp_path}", f"--frames={frame + 200}")
    assert status == 0 and f"Filling the table with the checkpoint's {frame // 2:,} steps" in err
    assert_holds_the_updates_per_step(tmp_path)


@pytest.mark.full
@reverb
def test_a_signal_to_every_process_still_ends_in_a_checkpoint(tmp_path):
    with training(tmp_path) as run:
        (server,) = children_of(run.pid, SERVER)
        for pid in (server, run.pid):
            os.kill(pid, signal.SIGTERM)
        err = run.communicate(timeout=120)[1]
    assert run.returncode == 75 and f"at frame {frames_of(tmp_path, 'state')[-1]}." in err
    assert not is_running(server)


@pytest.mark.full
@reverb
@pytest.mark.parametrize(
    ("number", "said"), [(signal.SIGKILL, "died of signal 9"), (signal.SIGSTOP, "gave no answer")]
)
def test_a_server_that_dies_or_hangs_stops_a_run_that_then_resumes(number, said, drqv2, tmp_path):
    with training(tmp_path) as run:
        (server,) = children_of(run.pid, SERVER)
        os.kill(server, number)
        err = run.communicate(timeout=120)[1]
    cause, remedy = err.splitlines()[-2:]
    assert run.returncode == 1 and cause.startswith("Error: ") and said in cause
    assert f"--run_dir={tmp_path}" in remedy and "Traceback" not in err and not is_running(server)
    frames = frames_of(tmp_path, "state")[-1] + 100
    assert drqv2("train", f"--run_dir={tmp_path}", f"--frames={frames}")[0] == 0


@pytest.mark.full
@reverb
def test_the_docs_server_is_joined_and_its_loss_ends_the_run(tmp_path):
    page = (ROOT / "docs/guides/reverb.md").read_text()
    program, port = re.findall(r"```python\n(import reverb.*?)```", page, re.S)[0], free_port()
    program = program.replace("8000", str(port)).replace("server.wait()", "print(); server.wait()")
    command, variables = [sys.executable, "-uc", program], os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=variables) as server:
        try:
            server.stdout.readline()
            with training(tmp_path / "run", {"replay.address": f"127.0.0.1:{port}"}) as run:
                assert not children_of(run.pid, SERVER)
                server.kill()
                err = run.communicate(timeout=120)[1]
        finally:
            server.kill()
    assert run.returncode == 1 and f"127.0.0.1:{port} gave no answer" in err.splitlines()[-2]
    assert "holds the newest 1,000,000 steps, whatever replay.capacity (60)" in err


@pytest.mark.full
@reverb
def test_a_joined_table_is_refilled_only_if_it_lost_its_items(reverb_server, drqv2, tmp_path):
    server, address = reverb_server(name="mine")
    client, folder = server.localhost_client(), tmp_path / "run"

    def train(frames):
        changes = {"replay.address": f"{address}/mine", "replay.capacity": 1000, "frames": frames}
        status, _, err = drqv2("train", *flags(TINY | changes), f"--run_dir={folder}")
        assert status == 0
        return err, client.server_info()["mine"].current_size

    err, size = train(400)
    assert 198 <= size <= 200 and "The table holds" not in err
    err, larger = train(600)
    assert f"table's {size} items" in err and "is not refilled" in err and "already" not in err
    assert "Filling" not in err and 298 <= larger < 350
    client.reset("mine")
    err, size = train(800)
    assert "Filling" in err and 398 <= size <= 400
    folder = tmp_path / "another"
    assert f"holds {size} items already" in train(40)[0]


@pytest.mark.full
@reverb
def test_demonstrations_share_its_batches(drqv2, tiny_run, tmp_path):
    status, _, err = drqv2("train", *flags(REVERB), f"--demos={tiny_run}", f"--run_dir={tmp_path}")
    assert status == 0 and "Demos of" in err
    assert_holds_the_updates_per_step(tmp_path)


@pytest.mark.full
@reverb
def test_the_docs_reader_takes_batches_from_a_runs_server(tmp_path):
    page = (ROOT / "docs/guides/reverb.md").read_text()
    (program,) = re.findall(r"```python\n(import tensorflow.*?)```", page, re.S)
    support.load()
    with training(tmp_path) as run:
        port = next(m[1] for line in run.stderr if (m := re.search(r"port (\d+)", line)))
        exec(program.replace("8000", port), names := {})
        batch = names.pop("batch")
        names.clear()
    assert batch["frames"]["pixels"].shape == (256, 6, 16, 16, 3)
    assert set(batch["steps"].numpy()) == {1, 2, 3}


@pytest.mark.full
@reverb
def test_servers_that_do_not_fit_are_refused_before_a_folder_is_made(
    reverb_server, refused, tmp_path
):
    import tensorflow as tf

    def joining(address):
        return refused("train", *flags(TINY), f"--replay.address={address}", f"--run_dir={folder}")

    folder, nobody = tmp_path / "run", f"127.0.0.1:{free_port()}"
    assert f"{nobody} gave no answer" in joining(nobody)
    _, address = reverb_server(name="theirs", signature={"x": tf.TensorSpec((3,), "int32")})
    assert f"--replay.address={address}/theirs" in joining(address)
    found, wanted = joining(f"{address}/theirs").splitlines()
    assert "x int32(3,)" in found and "frames/pixels uint8(None, 16, 16, 3)" in wanted
    from reverb import selectors

    for queue in ({"sampler": selectors.Fifo()}, {"sampler": selectors.MaxHeap()}):
        assert "sampler=Uniform()" in joining(reverb_server(**queue)[1])
    assert "max_times_sampled=0" in joining(reverb_server(max_times_sampled=1)[1])
    assert not folder.exists()


@pytest.mark.full
@reverb
@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("starves", "rate limiter should be MinSize(1)"),
        ("other items", "holds items of another kind"),
        ("reset", "has lost its items"),
    ],
)
def test_a_table_that_cannot_feed_the_run_stops_it(fault, said, reverb_server, drqv2, tmp_path):
    server, address = reverb_server(least=10**5 if fault == "starves" else 1)
    client, changes = server.localhost_client(), {"replay.address": address}
    if fault == "reset":
        with training(tmp_path / "run", changes) as run:
            while client.server_info()["drqv2"].current_size < 100:
                assert run.poll() is None
                time.sleep(0.1)
            time.sleep(6)  # Until the run has seen that size.
            run.send_signal(signal.SIGSTOP)
            client.reset("drqv2")
            time.sleep(6)
            run.send_signal(signal.SIGCONT)
            err, status = run.communicate(timeout=120)[1], run.wait()
    else:
        for _ in range(50 * (fault == "other items")):
            client.insert([np.zeros(2)], {"drqv2": 1})
        status, _, err = drqv2("train", *flags(TINY | changes), f"--run_dir={tmp_path / 'run'}")
    assert status == 1 and said in err.splitlines()[-2]


@pytest.mark.full
@reverb
def test_a_job_that_is_suspended_with_its_server_goes_on(tmp_path):
    with training(tmp_path) as run:
        processes = [*children_of(run.pid, SERVER), run.pid]
        for number, seconds in ((signal.SIGSTOP, 13), (signal.SIGCONT, 0)):
            for pid in processes:
                os.kill(pid, number)
            time.sleep(seconds)
        wait_for_checkpoint(run, tmp_path, frames_of(tmp_path, "state")[-1] + 200)
        assert run.poll() is None


@pytest.mark.full
@reverb
def test_a_capacity_beyond_the_memory_is_warned_of_and_the_profile_works(drqv2):
    status, out, err = drqv2("profile", *flags(REVERB | {"replay.capacity": 2e9}), "--json")
    assert status == 0 and '"replay_location": "reverb"' in out
    assert re.match(r"Warning: A full Reverb table will take about [\d,.]+ GB of memory", err)


@reverb
def test_tensorflow_is_shown_no_gpu(monkeypatch):
    import tensorflow as tf

    calls = []
    monkeypatch.setattr(tf.config, "set_visible_devices", lambda *words: calls.append(words))
    support.load()
    assert calls == [([], "GPU")]


def test_a_missing_extra_and_another_platform_are_named(refused, tmp_path, monkeypatch):
    def train_on(system, machine, version):
        monkeypatch.setattr(support.platform, "system", lambda: system)
        monkeypatch.setattr(support.platform, "machine", lambda: machine)
        monkeypatch.setattr(support.platform, "python_version_tuple", lambda: ("3", version, "0"))
        return refused("train", *flags(REVERB), f"--run_dir={tmp_path / 'run'}")

    monkeypatch.setitem(sys.modules, "reverb", None)
    assert 'pip install -e ".[reverb]"' in train_on("Linux", "x86_64", "11")
    assert "this is Python 3.12 on Linux" in train_on("Linux", "x86_64", "12")
    assert "on Darwin on arm64" in train_on("Darwin", "arm64", "11")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "address", ["8000", "host", "host:", "a:0", "a:70000", "http://a:1", "a:1/"]
)
def test_a_malformed_address_is_refused(address, refused):
    assert "must be HOST:PORT" in refused("train", f"--replay.address={address}")


def test_a_local_run_cannot_take_an_address(refused, tiny_run):
    for run in ("--replay.backend=local", f"--run_dir={tiny_run}"):
        assert "replay.backend is local" in refused("train", run, "--replay.address=127.0.0.1:1")


@pytest.mark.parametrize(
    ("line", "file", "limit", "expected"),
    [
        ("0::/job/step", "job/memory.max", "5000", 5000),
        ("0::/job/step", "job/step/memory.max", "max", 8192),
        ("0::/", "memory.max", "6000", 6000),
        ("7:memory:/job", "memory/job/memory.limit_in_bytes", "7000", 7000),
        ("3:cpu:/job", "memory/job/memory.limit_in_bytes", "7000", 8192),
    ],
)
def test_the_memory_is_the_least_that_the_machine_and_the_job_allow(
    line, file, limit, expected, tmp_path
):
    meminfo = "MemTotal: 99 kB\nMemAvailable: 8 kB"
    files = {"proc/meminfo": meminfo, "proc/self/cgroup": line, f"sys/fs/cgroup/{file}": limit}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert memory.available_bytes(tmp_path) == expected
