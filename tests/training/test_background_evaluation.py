"""Evaluation in a process of its own, against evaluation inline."""

import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import drqv2 as package
from drqv2.evaluation import background
from drqv2.runs.checkpoints import Checkpoints
from drqv2.runs.schedule import Schedule
from drqv2.system import processes
from drqv2.training.loop import Loop
from drqv2.training.scorekeeper import MOST_PENDING
from tests.support import runs
from tests.support.processes import children_of, descendants_of, wait_until_gone
from tests.support.runs import DRQV2, TINY, flags, frames_of, table, train, wait_for_checkpoint

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="left out: it reads /proc")

# Its reward follows the action, so every policy has a score of its own.
AIM = {
    "task": "tests.support.custom_tasks:Aim",
    "env.action_repeat": 1,
    "frames": 240,
    "eval_every": 40,
}
AIM |= {"agent.n_step": 1, "agent.learning_rate": 0.01, "checkpoint_every": 50, "eval_episodes": 3}
AIM |= {"seed_frames": 20}
BACKGROUND = AIM | {"eval_mode": "background"}


def evaluator_of(pid):
    [evaluator] = children_of(pid, background.__name__)
    return evaluator


def best_of(folder):
    saved = Checkpoints(folder / "checkpoints").load_policy("best")
    return saved.frame, saved.header["score"], saved.arrays


def assert_same_evaluations(folder, inline):
    runs.assert_same_run(folder, inline)
    np.testing.assert_equal(best_of(folder), best_of(inline))


def pending_in(folder):
    states = Checkpoints(folder / "checkpoints").headers("state")
    return Schedule.of(states[max(states)]).pending_frames


@pytest.fixture(scope="module")
def inline(tmp_path_factory):
    folder = train(tmp_path_factory.mktemp("inline"), AIM | {"eval_mode": "inline"})
    scores = {int(row["frame"]): float(row["episode_reward"]) for row in table(folder, "eval")}
    assert list(scores) == list(range(0, 241, 40)) and len(set(scores.values())) == 7
    assert best_of(folder)[0] == max(scores, key=scores.get)
    return folder


@pytest.mark.slow
def test_the_scores_the_best_and_the_weights_are_those_of_inline(inline, tmp_path):
    assert_same_evaluations(train(tmp_path, BACKGROUND), inline)
    assert set(frames_of(tmp_path, "policy")) >= set(frames_of(inline, "policy"))
    assert children_of(os.getpid(), background.__name__) == []


@pytest.mark.full
@pytest.mark.parametrize(
    ("number", "resumed_as"),
    [(signal.SIGKILL, "background"), (signal.SIGKILL, "inline"), (signal.SIGTERM, "background")],
)
def test_pending_evaluations_are_few_and_survive_a_kill(number, resumed_as, inline, tmp_path):
    settings = TINY | BACKGROUND | {"env.arguments.gate": tmp_path / "gate"}
    settings |= {
        "task": "tests.support.custom_tasks:GatedAim",
        "run_dir": (folder := tmp_path / "run"),
    }
    with subprocess.Popen([*DRQV2, "train", *flags(settings)]) as run:
        try:
            wait_for_checkpoint(run, folder, 100)  # Training went on, though no result has come.
            deadline = time.monotonic() + 120
            while not (tmp_path / "gate.reached").exists():
                assert time.monotonic() < deadline
                time.sleep(0.05)
            family = descendants_of(run.pid)
            with pytest.raises(subprocess.TimeoutExpired):
                run.wait(1)
            run.send_signal(number)
            assert run.wait(60) == (-number if number == signal.SIGKILL else 75)
        finally:
            run.kill()
    wait_until_gone(family)
    assert pending_in(folder) == [0, 40, 80] and MOST_PENDING == 3
    assert frames_of(folder, "state")[-1] <= 120  # There it had to wait.

    (tmp_path / "gate").touch()
    assert_same_evaluations(train(folder, settings | {"eval_mode": resumed_as}), inline)
    assert pending_in(folder) == []


@pytest.mark.full
def test_a_run_whose_last_evaluation_is_pending_is_not_finished(inline, tmp_path, monkeypatch):
    finish = Loop.finish

    def signalling(self):
        ended = finish(self)
        if self.frame == 240:
            os.kill(evaluator_of(os.getpid()), signal.SIGSTOP)  # Or it might answer in time.
            signal.raise_signal(signal.SIGTERM)
        return ended

    with monkeypatch.context() as patch, pytest.raises(package.Preempted):
        patch.setattr(Loop, "finish", signalling)
        train(tmp_path, BACKGROUND)
    assert frames_of(tmp_path, "state")[-1] == 240 and len(table(tmp_path, "eval")) < 7
    assert_same_evaluations(train(tmp_path, BACKGROUND), inline)


@pytest.mark.full
@pytest.mark.parametrize(
    ("number", "message"),
    [(signal.SIGKILL, "died of signal 9"), (signal.SIGSTOP, "gave no sign of life in 2 s")],
)
def test_an_evaluator_that_dies_or_hangs_stops_a_run_that_then_resumes(
    number, message, drqv2, inline, tmp_path, monkeypatch
):
    finish = Loop.finish

    def harming(self):
        if self.frame == 150:  # By now it has had to answer once.
            os.kill(evaluator_of(os.getpid()), number)
        return finish(self)

    command = ["train", *flags(TINY | BACKGROUND), f"--run_dir={tmp_path}"]
    with monkeypatch.context() as patch:
        patch.setattr(Loop, "finish", harming)
        patch.setattr(background, "_GRACE_SECONDS", 0)
        status, _, err = drqv2(*command, "--env.timeout=2")
    assert status == 1 and "The background evaluator of frame" in err and message in err
    assert f"with --run_dir={tmp_path}" in err and "Traceback" not in err
    assert children_of(os.getpid(), background.__name__) == []
    assert frames_of(tmp_path, "state")[-1] >= 150  # No training is lost.
    assert drqv2(*command, "--eval_mode=inline")[0] == 0
    assert_same_evaluations(tmp_path, inline)


@pytest.mark.full
def test_a_real_task_with_workers_is_scored_and_filmed_alike(drqv2, tmp_path):
    real = {"task": "cartpole_swingup", "renderer": "warp_batch", "num_envs": 2}
    real |= {"frames": 800, "seed_frames": 400, "eval_every": 200, "env.action_repeat": 50}
    real |= {"video_size": 16, "video_every": 600, "eval_mode": "background"}
    folder = train(tmp_path, real)
    assert [int(path.stem) for path in sorted(folder.glob("videos/*.mp4"))] == [0, 600, 800]
    report = json.loads(drqv2("evaluate", f"--run_dir={folder}", "--episodes=2", "--json")[1])
    assert report["mean_return"] == float(table(folder, "eval")[-1]["episode_reward"])
    assert json.loads((folder / "config.json").read_text())["renderer"] == "warp_batch"


def test_what_cannot_be_in_the_background_is_refused(refused, tmp_path):
    command = ["train", *flags(TINY | BACKGROUND), f"--run_dir={tmp_path}"]
    assert "Use --eval_mode=inline" in refused(*command, "--eval_in_training_env")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("changes", "backend", "shared", "expected"),
    [
        ({}, "gpu", True, True),
        ({}, "cpu", True, False),
        ({}, "gpu", False, False),
        ({"task": AIM["task"]}, "gpu", True, False),
        ({"eval_in_training_env": True}, "gpu", True, False),
        ({"eval_episodes": 0}, "gpu", True, False),
    ],
)
def test_auto_takes_the_background_only_where_it_is_safe_and_gains(
    changes, backend, shared, expected, monkeypatch
):
    config = package.make_config(TINY | changes)
    monkeypatch.setattr(background.jax, "default_backend", lambda: backend)
    monkeypatch.setattr(background, "takes_several_processes", lambda: shared)
    assert background.evaluates_in_background(config) == expected
    if not shared:
        with pytest.raises(package.UserError, match=r"one process alone\. Use --eval_mode=inline"):
            background.evaluates_in_background(config.updated({"eval_mode": "background"}))


@pytest.mark.full
def test_a_signal_to_the_whole_job_spares_an_evaluator_that_is_starting(tmp_path, monkeypatch):
    start = processes.start_child

    def signalled(*arguments, **options):
        (child := start(*arguments, **options)).terminate()
        return child

    monkeypatch.setattr("drqv2.system.child.start_child", signalled)
    assert len(table(train(tmp_path, BACKGROUND | {"frames": 40}), "eval")) == 2


@pytest.mark.full
def test_with_cores_to_spare_its_episodes_play_side_by_side_to_the_same_scores(
    tmp_path, monkeypatch
):
    settings = {"task": "cartpole_swingup", "renderer": "warp", "frames": 100, "eval_every": 50}
    settings |= {"eval_episodes": 3, "eval_max_frames": 40, "agent.discount": 0.5}
    inline = train(tmp_path / "inline", settings | {"eval_mode": "inline"})
    monkeypatch.setattr(background, "usable_cores", lambda: 16)
    workers, close = [], background.BackgroundEvaluator.close

    def counting(self):
        workers.extend(children_of(self._child.process.pid, "envs.worker"))
        close(self)

    monkeypatch.setattr(background.BackgroundEvaluator, "close", counting)
    assert_same_evaluations(
        train(tmp_path / "wide", settings | {"eval_mode": "background"}), inline
    )
    assert len(workers) == 2
