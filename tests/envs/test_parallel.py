"""Runs with several environments, each in a real worker process."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import drqv2 as package
from drqv2.config.schema import Config, EnvConfig
from drqv2.envs.pool import EnvironmentPool
from drqv2.envs.worker import Worker
from drqv2.errors import PhysicsError
from drqv2.launch.playback import Playback
from drqv2.replay.sampler import Sampler
from drqv2.replay.store.reading import Store
from drqv2.seeds import Purpose, derive_seed
from drqv2.specs import BatchSpec
from drqv2.training.loop import Loop
from tests.support import runs
from tests.support.processes import children_of, is_running
from tests.support.runs import (
    DRQV2,
    TINY,
    flags,
    frames_of,
    signal_at,
    table,
    train,
    wait_for_checkpoint,
)

FOUR = {"num_envs": 4, "eval_episodes": 6}
linux = pytest.mark.skipif(sys.platform != "linux", reason="left out: it reads /proc")


def workers_of(pid):
    return children_of(pid, "drqv2.envs.worker")


@pytest.fixture(scope="module")
def four(tmp_path_factory):
    return train(tmp_path_factory.mktemp("four"), FOUR)


@pytest.mark.slow
def test_four_environments_keep_the_updates_per_step_and_their_episodes_apart(four):
    for row in table(four, "metrics"):  # The last tick's steps have not been learned from yet.
        assert int(row["updates"]) == (int(row["step"]) - 4 - 20) // 2 + 1
    for env in range(4):
        episodes = [row for row in table(four, "train") if row["env"] == str(env)]
        lengths = [int(row["episode_length"]) for row in episodes]
        assert len(episodes) > 1
        assert (4 * np.cumsum(lengths)).tolist() == [int(row["frame"]) for row in episodes]
    batch = Sampler(Store(four / "replay"), BatchSpec(999, 3), 3, 60, 0, streams=4).sample(0, 200)
    counts, tags = np.split(batch.frames["pixels"][:, :, 0, 0].astype(int), [1], axis=-1)
    assert (tags == tags[:, :1]).all() and set(np.diff(counts, axis=1).flat) == {0, 1, 2}


def test_evaluation_plays_the_same_episodes_in_parallel(drqv2, four, tiny_run):
    def returns(folder, episodes):
        command = ["evaluate", f"--run_dir={folder}", f"--episodes={episodes}", "--json"]
        return json.loads(drqv2(*command)[1])["returns"]

    assert returns(four, 6) == returns(tiny_run, 6) and len(set(returns(four, 3))) == 3
    assert float(table(four, "eval")[-1]["episode_reward"]) == np.mean(returns(tiny_run, 6))


@pytest.mark.slow
def test_four_environments_repeat_and_resume_exactly_on_either_replay(four, tmp_path, monkeypatch):
    for frame, location in ((24, "disk"), (152, "device"), (328, "device")):
        with monkeypatch.context() as patch, pytest.raises(package.Preempted):
            signal_at(patch, frame)
            train(tmp_path, FOUR | {"replay.location": location})
    runs.assert_same_run(train(tmp_path, FOUR), four)


@pytest.mark.full
def test_a_real_task_resumes_exactly_and_films_with_workers(drqv2, tmp_path, monkeypatch):
    real = {"task": "reacher_easy", "preset": "quick", "num_envs": 2, "env.action_repeat": 20}
    real |= {"frames": 2400, "seed_frames": 400, "eval_every": 5000, "video_size": 16}
    whole = train(tmp_path / "whole", real)
    signal_at(monkeypatch, 2200)
    with pytest.raises(package.Preempted):
        train(tmp_path / "parts", real)
    runs.assert_same_run(train(tmp_path / "parts", real), whole)
    assert len(list(whole.glob("videos/*.mp4"))) == 2
    report = json.loads(drqv2("evaluate", f"--run_dir={whole}", "--episodes=2", "--json")[1])
    assert report["mean_return"] == float(table(whole, "eval")[-1]["episode_reward"])


def played_in_its_row(alone, episode):
    """On some processors, two rows of one batch can round the same action differently."""
    timestep = alone.envs.reset({0: derive_seed(1, Purpose.EVALUATION_EPISODES, episode)})[0]
    total = 0.0
    while not timestep.last():
        alone._policy.observe(episode, timestep)
        alone.envs.begin_step({0: alone._policy.act(alone._params, 0)[episode]})
        [(_, timestep)] = alone.envs.end_step()
        total += timestep.reward
    return total


@pytest.mark.full
def test_each_action_reaches_its_own_environment_and_stream(tmp_path):
    """Played again in this process, a stream's actions and an evaluation give the same rewards."""
    real = {"task": "cartpole_swingup", "preset": "quick", "num_envs": 2, "env.action_repeat": 50}
    folder = train(tmp_path, real | {"frames": 1500, "seed_frames": 600, "eval_every": 5000})
    rows = Store(folder / "replay").rows
    with contextlib.closing(Playback(str(folder), "latest", {}, most_envs=1)) as alone:
        for env in range(2):
            _, *steps = np.flatnonzero(rows.get("stream", np.arange(rows.stop)) == env)
            alone.envs.reset({0: derive_seed(1, Purpose.TRAINING_EPISODES, env, 0)})
            assert len(steps) == 15
            for row in steps:
                alone.envs.begin_step({0: rows.get("action", row)})
                assert np.float32(next(alone.envs.end_step())[1].reward) == rows.get("reward", row)
        mean = np.mean([played_in_its_row(alone, episode) for episode in range(2)])
    assert float(table(folder, "eval")[-1]["episode_reward"]) == mean


@pytest.mark.full
def test_updates_in_one_dispatch_learn_what_single_ones_do(four, tmp_path):
    grouped = train(tmp_path / "disk", FOUR | {"updates_per_dispatch": 8})
    on_device = {"updates_per_dispatch": 2, "replay.location": "device"}
    runs.assert_same_run(train(tmp_path / "device", FOUR | on_device), grouped)
    single = runs.final_state(four)
    for name, array in runs.final_state(grouped).items():  # A loop's kernels may round differently.
        scale = np.abs(single[name]).max(initial=0)
        np.testing.assert_allclose(array, single[name], atol=1e-2 * scale, err_msg=name)


@pytest.mark.full
@pytest.mark.parametrize("renderer", ["warp", pytest.param("gl", marks=pytest.mark.gl)])
def test_workers_give_what_the_environment_gives_in_this_process(renderer):
    def play(count):
        pool = EnvironmentPool(Config(renderer=renderer, env=EnvConfig(image_size=16)), count)
        with contextlib.closing(pool):
            pool.reset(dict(enumerate([1, 7][-count:])))
            pool.begin_step(dict.fromkeys(range(count), np.float32([0.3])))
            *_, (_, timestep) = pool.end_step()
            result = timestep.observation["pixels"].copy(), timestep.reward
            pool.begin_step({0: np.float32([np.nan])})
            assert isinstance(next(pool.end_step())[1], PhysicsError)
            assert pool.reset({0: 1})[0].first() and pool.render(20).shape == (20, 20, 3)
            with pytest.raises((ValueError, RuntimeError), match="Seed must be"):
                pool.reset(dict(enumerate([-1, 1][:count])))
            pool.begin_step({count - 1: np.float32([0.3])})  # No reply from before is left over.
            assert next(pool.end_step())[1].mid()
            return result

    np.testing.assert_equal(play(2), play(1))


@pytest.mark.slow
@linux
def test_mistakes_are_short_and_leave_no_worker(refused, tmp_path):
    command = ["train", *flags(TINY | FOUR), f"--run_dir={tmp_path}"]
    assert "--seed_frames to at least 24" in refused(*command, "--seed_frames=22")
    assert "Unknown camera 'x'" in refused(*command, "--task=cheetah_run", "--env.camera=x")
    assert workers_of(os.getpid()) == [] and not list(tmp_path.iterdir())


@pytest.mark.full
@linux
@pytest.mark.parametrize(
    ("number", "worker", "message"),
    [
        (signal.SIGKILL, 2, "environment 2 died of signal 9"),
        (signal.SIGKILL, 4, "environment 0 died of signal 9"),  # One that evaluates.
        (signal.SIGSTOP, 1, "environment 1 gave no answer in 3 s"),
    ],
)
def test_a_worker_that_dies_or_hangs_stops_a_run_that_then_resumes(
    number, worker, message, drqv2, four, tmp_path, monkeypatch
):
    finish = Loop.finish

    def harming(self):
        if self.frame == 152:
            os.kill(sorted(workers_of(os.getpid()))[worker], number)
        return finish(self)

    command = ["train", *flags(TINY | FOUR), f"--run_dir={tmp_path}"]
    with monkeypatch.context() as patch:
        patch.setattr(Loop, "finish", harming)
        status, _, err = drqv2(*command, "--env.timeout=3")
    assert status == 1 and message in err and f"with --run_dir={tmp_path}" in err
    assert workers_of(os.getpid()) == []
    assert drqv2(*command)[0] == 0
    runs.assert_same_run(tmp_path, four)


def test_a_slow_start_is_not_taken_for_a_hang():
    with contextlib.closing(
        Worker(0, ("counting", EnvConfig(timeout=1), "gl", "pixels"), True)
    ) as worker:
        worker._link.child.process.send_signal(signal.SIGSTOP)
        threading.Timer(2, worker._link.child.process.send_signal, [signal.SIGCONT]).start()
        assert "pixels" in worker.receive().observation


@pytest.mark.full
@linux
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_nothing_outlives_the_run(number, tmp_path):
    command = [*DRQV2, "train", *flags(TINY | FOUR | {"frames": 10**9}), f"--run_dir={tmp_path}"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for_checkpoint(process, tmp_path, 100)
            workers = workers_of(process.pid)
            maps = Path(f"/proc/{workers[0]}/maps").read_text().splitlines()
            shared = [line for line in maps if " rw-s " in line]
            assert len(workers) == 8 and shared and all("(deleted)" in line for line in shared)
            for worker in workers:  # Stuck, or signalled with the whole job as Slurm does.
                os.kill(worker, signal.SIGSTOP if number == signal.SIGKILL else number)
            process.send_signal(number)
            assert process.wait(60) == (-number if number == signal.SIGKILL else 75)
        finally:
            process.kill()
    deadline = time.monotonic() + 30
    while any(map(is_running, workers)):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    assert frames_of(tmp_path, "state")[-1] >= 100


@pytest.mark.full
def test_a_script_with_no_main_guard_runs_once_beside_a_folder_named_like_ours(tmp_path):
    (tmp_path / "numpy.py").write_text("raise SystemExit('The working folder was imported.')")
    script = tmp_path / "mine/train.py"
    script.parent.mkdir()
    settings = TINY | {"num_envs": 2, "frames": 40}
    script.write_text(f"import drqv2\nprint('once')\ndrqv2.train(drqv2.make_config({settings}))")
    assert subprocess.check_output([sys.executable, script], cwd=tmp_path) == b"once\n"


@pytest.mark.slow
def test_workers_share_observations_on_a_python_without_memfd(four, tmp_path, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    runs.assert_same_run(train(tmp_path, FOUR), four)
