"""Runs at a control rate: real processes, on the real clock, with no test of their speed."""

import json
import os
import signal
import subprocess
import time

import numpy as np
import pytest

import drqv2 as package
from drqv2.config.files import write_config
from drqv2.errors import PREEMPTED
from drqv2.runs.folder import RunFolder
from tests.support.paths import ROOT
from tests.support.processes import children_of, wait_until_gone
from tests.support.robots import ROBOT, TAKEN_OVER, calls_in, stored_steps
from tests.support.runs import DRQV2, assert_same_weights, final_state, flags, frames_of, table
from tests.support.tiers import with_a_few

SMALL = {"task": ROBOT, "agent": "rlpd", "preset": "quick", "control_rate": 40, "frames": 160}
SMALL |= {"seed_frames": 10, "log_every": 40, "checkpoint_every": 50, "updates_per_step": 1.5}
SMALL |= {"agent.batch_size": 4, "agent.hidden_size": 8, "agent.channels": 4, "agent.trunk_size": 4}
SMALL |= {"env.arguments.person": "hil_serl"}


def training(tmp_path, **changes):
    own = {"run_dir": tmp_path / "run", "env.arguments.log": tmp_path / "log"}
    return ["train", *flags(SMALL | own | changes)]


def failing(tmp_path, fault, at, **changes):
    arguments = {"env.arguments.fault": fault, "env.arguments.at": at}
    command = [*DRQV2, *training(tmp_path, **arguments | changes)]
    return subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True)


def assert_all_steps_stored(tmp_path):
    executed = [call["action"] for call in calls_in(tmp_path / "log", "step")]
    actions, joints, _ = stored_steps(tmp_path / "run/replay")
    assert joints.tolist() == executed
    np.testing.assert_allclose(actions, executed, atol=1e-6)


def assert_replays(drqv2, tmp_path):
    before, again = calls_in(tmp_path / "log"), tmp_path / "again"
    status, out, err = drqv2("replay", f"--run_dir={tmp_path}/run", f"--output={again}")
    assert status == 0 and "bit for bit" in out, err
    assert_same_weights(tmp_path / "run", again)
    assert final_state(again)["agent/updates"] > 0 and calls_in(tmp_path / "log") == before


@pytest.mark.slow
def test_it_keeps_its_rate_stores_every_step_and_replays_exactly(drqv2, refused, tmp_path):
    demos, run = tmp_path / "demos", tmp_path / "run"
    recording = f"--task={ROBOT}", "--env.arguments.person=hil_serl", f"--output={demos}"
    assert drqv2("record", *recording, "--episodes=2")[0] == 0
    slow_step = {"env.arguments.fault": "dawdle", "env.arguments.at": 85}
    assert drqv2(*training(tmp_path, demos=demos, **slow_step))[0] == 0
    assert_all_steps_stored(tmp_path)
    assert stored_steps(run / "replay")[2].tolist() == [t in TAKEN_OVER for t in range(1, 9)] * 20

    calls = [call for call in calls_in(tmp_path / "log") if call["call"] != "fault"]
    assert [call["call"] for call in calls] == ["open", *["reset", *["step"] * 8] * 20, "close"]
    assert calls[1]["saved"]
    times = np.reshape([call["time"] for call in calls if call["call"] == "step"], (20, 8))
    assert np.median(np.diff(times)) > 0.02
    rows = [row for row in table(run, "metrics") if row["late_steps"]]
    assert sum(int(row["late_steps"]) for row in rows) >= 1
    for column in ("act_seconds_p99", "policy_age", "updates_per_step"):
        assert max(float(row[column]) for row in rows) > 0
    assert int(rows[-1]["updates"]) <= 1.5 * 150 + 1
    assert [int(row["frame"]) for row in table(run, "train")] == list(range(8, 161, 8))
    assert [row["takeovers"] for row in table(run, "train")] == ["2.0"] * 20
    assert not json.loads((run / "config.json").read_text())["random_start"]
    assert_replays(drqv2, tmp_path)
    assert "is not a run that has taken steps" in refused(
        "replay", f"--run_dir={demos}", f"--output={tmp_path}/no"
    )

    assert drqv2("evaluate", f"--run_dir={run}", "--episodes=1")[0] == 0
    times = [call["time"] for call in calls_in(tmp_path / "log", "step")[-8:]]
    assert times[-1] - times[0] > 0.15


FAULTS = {  # The step in which it strikes, the exit status, and what is said.
    "kill_learner": (123, -signal.SIGKILL, ""),
    "kill_learner_in_reset": (104, -signal.SIGKILL, ""),
    "kill_controller": (123, 1, "The controller died of signal 9"),
    "interrupt": (11, PREEMPTED, "SIGINT stopped the run"),
    "stall": (77, 1, "has not returned in 1 s, as when a camera stalls"),
    "raise": (77, 1, "ZeroDivisionError"),
    "raise_and_close_slowly": (77, 1, "ZeroDivisionError"),
    "fill_disk": (77, 1, "journal: File too large. Free space"),
}
CLOSED_BEFORE_SAVING = ("interrupt", "stall", "raise_and_close_slowly")


@pytest.mark.parametrize("fault", with_a_few([*FAULTS], slow=["kill_learner"]))
def test_a_fault_closes_the_robot_first_and_drops_no_step(fault, drqv2, tmp_path):
    (at, status, said), log, run = FAULTS[fault], tmp_path / "log", tmp_path / "run"
    changes = {"checkpoint_every": 10_000} if fault in CLOSED_BEFORE_SAVING else {}
    with failing(tmp_path, fault, at, frames=10_000, stall_seconds=1, **changes) as process:
        err = process.communicate(timeout=600)[1]  # It ends with the controller.
    assert process.returncode == status and said in err, err
    taken, last = len(calls_in(log, "step")), calls_in(log)[-1]
    assert at - 1 <= taken < 300
    assert last["call"] == ("fault" if fault == "kill_controller" else "close")
    if status != -signal.SIGKILL:
        assert_all_steps_stored(tmp_path)
        assert frames_of(run, "state")[-1] == taken
    if fault in CLOSED_BEFORE_SAVING:
        assert len(last["saved"]) == 1

    before = len(calls_in(log))
    assert drqv2("train", f"--run_dir={run}", f"--frames={taken + 20}")[0] == 0
    assert [call["call"] for call in calls_in(log)[before : before + 2]] == ["open", "reset"]
    assert len(calls_in(log, "step")) == taken + 20
    assert_all_steps_stored(tmp_path)
    assert_replays(drqv2, tmp_path)


@pytest.mark.full
def test_the_robot_goes_on_while_the_learner_is_frozen_and_then_stops(tmp_path):
    log = tmp_path / "log"
    with failing(tmp_path, "freeze_learner", 20, control_rate=5, frames=10_000) as process:
        try:
            deadline = time.monotonic() + 600
            while not calls_in(log, "close"):
                assert time.monotonic() < deadline
                time.sleep(0.2)
            controllers = children_of(process.pid, "")
        finally:
            os.kill(process.pid, signal.SIGCONT)
        assert "The learner fell 60 s behind" in process.communicate(timeout=600)[1]
    wait_until_gone(controllers)
    assert 300 < len(calls_in(log, "step")) <= 320
    assert_all_steps_stored(tmp_path)


@pytest.mark.full
def test_a_run_that_was_stopped_replays_with_its_last_updates(drqv2, tmp_path):
    with failing(tmp_path, "stall", 77, updates_per_step=50) as process:
        process.communicate(timeout=600)
    assert_replays(drqv2, tmp_path)


@pytest.mark.full
def test_a_rate_that_acting_cannot_keep_is_refused_before_the_robot_moves(refused, tmp_path):
    large = {"agent.hidden_size": 4096, "control_rate": 1000}
    assert "The robot has not moved" in refused(*training(tmp_path, **large))
    assert [call["call"] for call in calls_in(tmp_path / "log")] == ["open", "close"]
    assert not (tmp_path / "run").exists()


@pytest.mark.full
def test_a_simulator_can_be_evaluated_beside_it(drqv2, tmp_path):
    changes = {"eval_episodes": 1, "eval_every": 80, "env.arguments.log": ""}
    assert drqv2(*training(tmp_path, video_size=0, **changes))[0] == 0
    assert len(table(tmp_path / "run", "eval")) == 3


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"num_envs": 2}, "there is one robot"),
        ({"env.replay_on_resume": True}, "must not repeat old actions"),
        ({"env.action_repeat": 2}, "several times at once"),
        ({"distributed.actors": 1}, "actors wait"),
        ({"eval_in_training_env": True}, "drqv2 evaluate"),
        ({"eval_episodes": 1, "eval_mode": "inline"}, "in the background"),
        ({"control_rate": 0, "stall_seconds": 9}, "Add --control_rate"),
    ],
)
def test_settings_that_cannot_keep_time_are_refused(changes, said, refused, tmp_path):
    assert said in refused(*training(tmp_path, **changes))
    assert not calls_in(tmp_path / "log")


def test_a_second_command_never_opens_the_robot_of_a_run_that_is_going(refused, tmp_path):
    config = package.make_config(SMALL | {"env.arguments.log": str(tmp_path / "log")})
    with RunFolder(tmp_path / "run").locked():
        write_config(tmp_path / "run/config.json", config, {"versions": {}})
        assert "Another process is training" in refused(*training(tmp_path))
    assert not calls_in(tmp_path / "log")
