"""Runs with actors on a real Ray, and what goes wrong with them."""

import contextlib
import ipaddress
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from drqv2.replay.store.chunk import FIRST, LAST
from drqv2.replay.store.reading import Store
from tests.support import probes
from tests.support.clusters import two_machines, two_nodes
from tests.support.processes import children_of, descendants_of, is_running, wait_until_gone
from tests.support.runs import DRQV2, TINY, flags, frames_of, table, wait_for_checkpoint

pytestmark = pytest.mark.ray
PROBES = {
    "task": "probes:Probe",
    "agent": "probes:Clock",
    "distributed.actors": 2,
    "frames": 10**7,
    "seed_frames": 40,
    "log_every": 100,
    "checkpoint_every": 500,
    "eval_episodes": 0,
}
ENDLESS = {"env.arguments.length": 0}


class Project:
    """A user's folder, with the probes in it."""

    def __init__(self, root):
        self.folder, self.diary, self.run = root / "project", root / "diary", root / "project/run"
        self.errors = root / "stderr"
        self.folder.mkdir()
        self.diary.mkdir()
        shutil.copy(probes.__file__, self.folder)

    @contextlib.contextmanager
    def training(self, changes, before=()):
        settings = PROBES | {"run_dir": self.run, "env.arguments.diary": self.diary} | changes
        command = [*before, *DRQV2, "train", *flags(settings)]
        with (
            self.errors.open("w") as errors,
            subprocess.Popen(command, cwd=self.folder, stderr=errors) as process,
        ):
            try:
                yield process
            finally:
                process.kill()

    def train(self, changes, before=()):
        with self.training(changes, before) as process:
            return process.wait(600), self.errors.read_text()

    def noted(self, what):
        return {int(path.stem) for path in self.diary.glob(f"*.{what}")}

    def wait_for_probes(self, process, count):
        """Until so many have stepped, and the run has stored some of each."""
        deadline = time.monotonic() + 300
        while len(self.noted("stepped")) < count:
            assert process.poll() is None and time.monotonic() < deadline, self.errors.read_text()
            time.sleep(0.05)
        wait_for_checkpoint(process, self.run, frames_of(self.run, "state")[-1] + 1500)
        return self.noted("stepped")

    def episodes(self):
        """Each stream's, having checked that no step is missing from one, or there twice."""
        with contextlib.closing(Store(self.run / "replay")) as store:
            rows = np.arange(store.rows.stop)
            column = {n: store.rows.get(n, rows) for n in ("kind", "stream", "action", "reward")}
            column["state"] = store.observations("state", rows)
            images = store.observations(store.manifest.images[0], rows)
        assert (images == column["state"][:, 2, None, None, None] % 256).all()
        column["step"] = np.cumsum(column["kind"] != FIRST) - 1
        streams = {}
        for stream in np.unique(column["stream"]):
            own = rows[column["stream"] == stream]
            parts = np.split(own, np.flatnonzero(column["kind"][own] == FIRST)[1:])
            streams[stream] = [{n: values[p] for n, values in column.items()} for p in parts]
            for episode in streams[stream]:
                assert len(np.unique(episode["state"][:, [0, 1, 3]], axis=0)) == 1
                assert episode["state"][:, 2].tolist() == list(range(len(episode["kind"])))
        return streams

    def assert_logs_agree(self, envs=1):
        """With the store, and with the updates that a local run would have made."""
        metrics, streams = table(self.run, "metrics"), self.episodes()
        for row in metrics:
            assert int(row["updates"]) == (int(row["step"]) - envs - 40) // 2 + 1
            assert float(row["broken"]) == 0
        for stream, episodes in streams.items():
            rows = [row for row in table(self.run, "train") if int(row["env"]) == stream]
            stored = [e["reward"].sum() for e in episodes if e["kind"][-1] == LAST]
            assert [float(row["episode_reward"]) for row in rows] == stored
        return streams


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_each_step_arrives_once_from_a_policy_as_stale_as_the_log_says(project):
    changes = {"num_envs": 2, "distributed.send_every": 4, "distributed.publish_every": 10}
    with project.training(changes | {"eval_episodes": 1, "video_size": 0}) as run:
        project.wait_for_probes(run, 5)
        deadline = time.monotonic() + 60  # Ray passes on what actors print when it gets to it.
        while project.errors.read_text().count("a probe moves") < 5 and time.monotonic() < deadline:
            time.sleep(0.05)
        family = descendants_of(run.pid)
        run.terminate()
        assert run.wait(120) == 75
    wait_until_gone(family)
    streams, err = project.assert_logs_agree(envs=2), project.errors.read_text()
    assert sorted(streams) == [0, 1, 2, 3]
    assert all("inputs that large" in line for line in re.findall("Warning.*", err))  # Its ids.
    assert project.noted("closed") >= project.noted("stepped")
    assert len(re.findall(r"^\(Actor [01] pid=\d+\) a probe moves$", err, re.M)) == 4
    assert {path.read_text() for path in project.diary.glob("*.stepped")} == {str(Path.home())}
    episodes = [episode for stream in streams.values() for episode in stream]
    first_tags = [episode["state"][0, 1] for stream in streams.values() for episode in stream[:3]]
    assert len(set(first_tags)) == len(first_tags)
    assert {row["success"] for row in table(project.run, "train")} == {"1.0"}

    steps, actions = (np.concatenate([e[n][1:] for e in episodes]) for n in ("step", "action"))
    versions = (actions[:, 0] / probes.TICK)[np.argsort(steps)]
    lags = (np.arange(len(steps)) // 2 * 2 - 40) // 2 + 1 - versions
    in_flight = 2 * 2 * 4 * 2  # Actors, orders, rounds, environments.
    for row in table(project.run, "metrics")[-5:]:
        stop = int(row["step"])
        assert float(row["policy_lag"]) == pytest.approx(lags[stop - 100 : stop].mean(), abs=0.01)
        assert 0 <= float(row["actors_waiting"]) < 1 and 0 <= float(row["learner_waiting"]) <= 1
    assert 0 < np.median(lags[-1000:]) <= in_flight / 2 + 10 + 4


@pytest.mark.full
def test_our_own_ray_binds_and_calls_nothing_but_loopback(project, tmp_path):
    trace = tmp_path / "calls"
    strace = ["strace", "-fqq", "--seccomp-bpf", "-e", "trace=bind,connect,sendto,sendmmsg"]
    status, err = project.train({"frames": 200}, before=[*strace, "-s0", "-o", trace])
    assert status == 0, err
    calls = re.findall(r'(\w+)\(\d+, .*?inet_(?:addr|pton)\([^"]*"(.+?)"', trace.read_text())
    assert {"bind", "connect"} <= {call for call, _ in calls}
    for call, text in calls:
        assert ipaddress.ip_address(text.removeprefix("::ffff:")).is_loopback, (call, text)


@pytest.mark.full
def test_a_killed_or_frozen_actor_is_replaced_and_its_episode_is_a_truncation(project):
    with project.training(ENDLESS | {"env.timeout": 5}) as run:
        killed, frozen = project.wait_for_probes(run, 2)
        os.kill(killed, signal.SIGKILL)
        os.kill(frozen, signal.SIGSTOP)
        project.wait_for_probes(run, 4)
        family = descendants_of(run.pid)
        for pid in (run.pid, *family):  # As Slurm does.
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
        assert run.wait(120) == 75
    wait_until_gone([frozen, *family])
    err = project.errors.read_text()
    assert "raylet" not in err
    assert "being replaced. It was killed" in err and "being replaced. It sent nothing" in err
    for episodes in project.assert_logs_agree().values():
        cut, *_, going = episodes
        assert cut["state"][0, 0] in (killed, frozen) and LAST not in cut["kind"]
        assert (going["state"][0, :2] != cut["state"][0, :2]).all()
    assert int(table(project.run, "metrics")[-1]["actors_replaced"]) >= 2


@pytest.mark.full
def test_a_killed_learner_takes_ray_along_and_resumes_with_fewer_actors(project):
    with project.training(ENDLESS) as run:
        before = project.wait_for_probes(run, 2)
        family, (relay, *_) = descendants_of(run.pid), children_of(run.pid, "relay")
        scratch = Path(Path(f"/proc/{relay}/cmdline").read_text().split("\0")[-2])
        assert before < set(family) and scratch.stat().st_mode & 0o777 == 0o700
    wait_until_gone(family)
    frame = frames_of(project.run, "state")[-1]
    status, err = project.train(ENDLESS | {"frames": frame + 500, "distributed.actors": 1})
    assert not scratch.exists()
    assert status == 0 and f"Continuing from frame {frame}" in err
    episodes = [episode for stream in project.assert_logs_agree().values() for episode in stream]
    assert sum(len(e["kind"]) - 1 for e in episodes if e["state"][0, 0] in before) == frame
    assert sum(len(e["kind"]) - 1 for e in episodes) == frame + 500
    assert len({episode["state"][0, 1] for episode in episodes}) == len(episodes) == 3
    status, err = project.train(ENDLESS | {"distributed.actors": 0})
    assert status == 1 and "cannot change distributed.actors from 1 to 0" in err


@pytest.mark.full
def test_our_own_ray_wants_its_token_and_its_loss_ends_the_run(project, refused, monkeypatch):
    with project.training({}) as run:
        project.wait_for_probes(run, 2)
        family = descendants_of(run.pid)
        (relay,) = children_of(run.pid, "relay")
        (raylet,) = children_of(relay, "raylet/raylet")
        words = Path(f"/proc/{raylet}/cmdline").read_text()
        address = re.search(r"--gcs-address=([\d.:]+)", words)[1]
        monkeypatch.setenv("RAY_AUTH_MODE", "disabled")
        joining = flags(TINY | {"distributed.actors": 1, "distributed.address": address})
        assert re.search("Cannot join .* authentication failed", refused("train", *joining))
        os.kill(raylet, signal.SIGKILL)
        assert run.wait(120) == 1
    wait_until_gone(family)
    cause, remedy = project.errors.read_text().splitlines()[-2:]
    assert cause.startswith("Error: Ray is lost") and f"--run_dir={project.run}" in remedy


@pytest.mark.full
def test_an_actor_that_keeps_failing_stops_the_run_with_its_traceback(project):
    status, err = project.train({"distributed.actors": 1, "env.arguments.fault": "raise"})
    _, _, last = err.partition("Error: Actor 0 has failed 3 times")
    assert status == 1 and "probes.py" in last and "ValueError: the gripper fell off" in last
    assert len(project.noted("stepped")) == 3 and "collector.py" not in err
    assert frames_of(project.run, "state")[-1] >= 3  # What they had sent is saved.
    wait_until_gone(project.noted("stepped"))


@pytest.mark.full
def test_a_cluster_of_two_nodes_that_cannot_see_the_learners_folder(project, monkeypatch):
    (project.folder / "assets").mkdir()
    (project.folder / "assets/reward.txt").write_text("0.25")
    with two_nodes(hidden=project.folder) as (address, token, nodes):
        monkeypatch.setenv("RAY_AUTH_MODE", "token")
        monkeypatch.setenv("RAY_AUTH_TOKEN", token)
        changes = {"distributed.address": address, "env.arguments.asset": "assets/reward.txt"}
        with project.training(changes) as run:
            actors = project.wait_for_probes(run, 2)
            assert not any(list(Path(f"/proc/{a}/root{project.folder}").iterdir()) for a in actors)
        wait_until_gone(actors)  # With the learner, which was killed.
        changes |= {"frames": frames_of(project.run, "state")[-1] + 200, "distributed.actors": 3}
        status, err = project.train(changes)
        assert status == 0 and "room for 2 of the 3 actors" in err and "failed" not in err
        assert table(project.run, "metrics")[-1]["actors_working"] in ("1", "2")
        wait_until_gone(project.noted("stepped"))
    streams = project.assert_logs_agree()
    assert {streams[env][0]["state"][0, 3] for env in (0, 1)} == set(nodes)
    assert {row["episode_reward"] for row in table(project.run, "train")[:10]} == {"6.25"}


@pytest.mark.full
def test_actors_on_another_machine_train_and_the_run_outlives_that_machine(project, monkeypatch):
    with two_machines(hidden=project.folder) as (address, variables, here, pull_the_cable):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        with project.training({"distributed.address": address}, before=here) as run:
            actors = project.wait_for_probes(run, 2)
            assert len({os.readlink(f"/proc/{pid}/ns/net") for pid in actors}) == 2
            pull_the_cable()
            deadline = time.monotonic() + 300
            while "is being replaced" not in project.errors.read_text():
                assert run.poll() is None and time.monotonic() < deadline, (
                    project.errors.read_text()
                )
                time.sleep(0.1)
            wait_for_checkpoint(run, project.run, frames_of(project.run, "state")[-1] + 1000)
            run.terminate()
            assert run.wait(120) == 75, project.errors.read_text()
    assert len(project.assert_logs_agree()) == 2
    working = [row["actors_working"] for row in table(project.run, "metrics")]
    assert "2" in working and working[-1] == "1"


@pytest.mark.full
def test_a_port_that_is_not_rays_is_refused(refused, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "any")  # With none, Ray would not even try.
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        settings = TINY | {"distributed.actors": 1, "distributed.address": address}
        error = refused("train", *flags(settings), f"--run_dir={tmp_path / 'run'}")
    assert f"Cannot join a Ray cluster at {address}" in error
    assert not (tmp_path / "run").exists()
    assert not any(map(is_running, children_of(os.getpid(), "relay")))


@pytest.mark.full
def test_the_profile_has_both_sides(drqv2):
    settings = TINY | {"distributed.actors": 1, "frames": 10**6, "seconds": 1}
    status, out, _ = drqv2("profile", *flags(settings), "--json")
    report = json.loads(out)
    assert status == 0 and report["updates_per_second"] == pytest.approx(report["fps"] / 4, rel=0.1)
    assert report["learner_fps"] >= report["fps"] - 0.01 and report["policy_lag"] > 0
    assert 0.5 < sum(report["actor_stages"].values()) <= 1.001
    assert {"receiving", "storing", "updating"} <= report["stages"].keys()
