"""When a person takes over, the action that was carried out is the one that is kept."""

import contextlib
import json
import pickle
import signal
import sys
import time

import numpy as np
import pytest

import drqv2 as package
from drqv2.envs import metronome
from drqv2.envs.corrections import executed_in
from drqv2.envs.pool import EnvironmentPool
from drqv2.errors import TaskError
from tests.support.paths import ROOT
from tests.support.robots import (
    PERSONS,
    PERSONS_SCALED,
    ROBOT,
    TAKEN_OVER,
    calls_in,
    stored_steps,
)
from tests.support.runs import flags, table

OWN = np.float32([-1, 0.25])
SMALL = {"task": ROBOT, "preset": "quick", "frames": 48, "seed_frames": 32, "video_size": 0}
SMALL |= {"eval_episodes": 1, "agent.batch_size": 4, "agent.hidden_size": 8}


def episode(person, count=1, **settings):
    """Each step's executed action, or None, and then the episode's values."""
    config = package.make_config({"task": ROBOT, "env.arguments.person": person} | settings)
    with contextlib.closing(EnvironmentPool(config, count)) as envs:
        timestep, executed = envs.reset({0: 1})[0], []
        while not timestep.last():
            envs.begin_step({0: OWN})
            ((_, timestep),) = envs.end_step()
            timestep = pickle.loads(pickle.dumps(timestep))  # As from an actor.
            executed.append(None if (x := executed_in(timestep)) is None else x.tolist())
        return executed, envs.episode_values(0)


@pytest.mark.parametrize(
    ("person", "options"),
    [
        ("hil_serl", {}),
        ("gym_hil", {}),
        ("lerobot", {}),
        pytest.param("hil_serl", {"count": 2}, marks=pytest.mark.slow),
        pytest.param("gym_hil", {"env.python": sys.executable}, marks=pytest.mark.slow),
    ],
)
def test_each_way_of_reporting_gives_the_persons_action(person, options, monkeypatch):
    monkeypatch.chdir(ROOT)
    executed, values = episode(person, **options)
    assert executed == [PERSONS_SCALED if t in TAKEN_OVER else None for t in range(1, 9)]
    assert (values["corrected_share"], values["takeovers"]) == (3 / 8, 2)


def test_with_nobody_there_is_no_correction_and_no_column():
    assert episode("") == ([None] * 8, {})


def test_a_repeated_action_is_the_mean_of_what_its_frames_did():
    half = ((OWN + PERSONS_SCALED) / 2).tolist()
    assert episode("hil_serl", **{"env.action_repeat": 2})[0] == [half, half, half, None]


@pytest.mark.parametrize(
    ("person", "said"),
    [
        ("short", r"intervene_action'\] is of shape \(1,\), not the 2 numbers"),
        ("nan", r"is \[nan nan\]"),
        ("wild", r"is \[10 11\], and should be clipped"),
        ("unflagged", "no is_intervention"),
        ("silent", r"teleop_action'\] is a NoneType"),
    ],
)
def test_an_action_that_cannot_be_stored_is_refused(person, said):
    with pytest.raises(TaskError, match=said):
        episode(person)


@pytest.mark.slow
def test_a_run_stores_marks_and_logs_the_corrections_and_a_score_owns_up(drqv2, tmp_path):
    run, person = tmp_path / "run", "--env.arguments.person=hil_serl"
    status, _, err = drqv2("train", *flags(SMALL), person, f"--run_dir={run}")
    assert status == 0 and "an operator helped in 1, of 1 episodes" in err
    actions, joints, marks = stored_steps(run / "replay")
    np.testing.assert_allclose(actions, joints, atol=1e-6)
    assert marks.tolist() == [t in TAKEN_OVER for t in range(1, 9)] * 6
    assert {row["corrected_share"] for row in table(run, "train")} == {"0.375"}

    command = "evaluate", f"--run_dir={run}", "--episodes=2"
    assert "an operator helped in 2" in drqv2(*command, f"--record={tmp_path}/played")[1]
    np.testing.assert_allclose(*stored_steps(tmp_path / "played")[:2], atol=1e-6)
    assert json.loads(drqv2(*command, "--env.arguments.person=", "--json")[1])["values"] == {}


@pytest.mark.full
def test_an_agent_that_needs_its_own_actions_refuses_a_persons(drqv2, tmp_path):
    choices = f"--task={ROBOT}", "--agent=impala", "--preset=quick", "--eval_episodes=0"
    status, _, err = drqv2(
        "train", *choices, "--env.arguments.person=hil_serl", f"--run_dir={tmp_path}"
    )
    assert status == 1 and "can learn only from its own" in err


def recording(tmp_path, **arguments):
    arguments = {f"env.arguments.{k}": x for k, x in arguments.items()}
    own = {"task": ROBOT, "output": tmp_path / "demos", "env.arguments.log": tmp_path / "log"}
    return "record", "--episodes=3", *flags(own | arguments)


def test_record_keeps_what_was_done_at_the_control_rate(drqv2, tmp_path):
    assert drqv2(*recording(tmp_path, person="gym_hil"), "--control_rate=100")[0] == 0
    actions = stored_steps(tmp_path / "demos")[0].tolist()
    assert actions == [PERSONS.tolist() if t in TAKEN_OVER else [1, 0] for t in range(1, 9)] * 3
    times = [call["time"] for call in calls_in(tmp_path / "log", "step")]
    assert times[7] - times[0] > 0.06


@pytest.fixture
def without_nohup():
    before = signal.signal(signal.SIGHUP, lambda *_: None)
    yield
    signal.signal(signal.SIGHUP, before)


@pytest.mark.slow
@pytest.mark.usefixtures("without_nohup")
def test_a_policy_keeps_to_its_bounds_and_a_hang_up_closes_its_robot(drqv2, refused, tmp_path):
    run, log = f"--run_dir={tmp_path}/run", tmp_path / "log"
    assert drqv2("train", *flags(SMALL), "--env.arguments.person=hil_serl", run)[0] == 0
    assert "had a person's help in" in drqv2("plot", tmp_path / "run")[1]
    fault = flags(
        {"env.arguments.fault": "hang_up", "env.arguments.at": 3, "env.arguments.log": log}
    )
    assert drqv2("evaluate", run, *fault)[0] == 130
    assert [call["call"] for call in calls_in(log)][-3:] == ["step", "fault", "close"]
    wider, said = "--env.arguments.reach=3", "[0, 2], [-4, 4], and tests.support.robots:Robot has"
    assert said in refused("evaluate", run, wider)
    assert said in refused("train", *flags(SMALL), wider, f"--init_from={tmp_path}/run")


@pytest.mark.usefixtures("without_nohup")
@pytest.mark.parametrize("fault", ["interrupt_self", "hang_up", "raise"])
def test_a_recording_that_is_stopped_keeps_its_finished_episodes(fault, drqv2, tmp_path):
    with contextlib.suppress(ZeroDivisionError):
        drqv2(*recording(tmp_path, person="gym_hil", fault=fault, at=19))
    assert len(stored_steps(tmp_path / "demos")[0]) == 16
    assert calls_in(tmp_path / "log")[-1]["call"] == "close"


def test_a_recording_with_nobody_acting_is_refused(refused, tmp_path):
    assert "Nobody acted in episode 1" in refused(*recording(tmp_path))
    assert not (tmp_path / "demos").exists()


def test_after_a_late_step_the_schedule_moves_on(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(time, "sleep", lambda seconds: clock.__setitem__(0, clock[0] + seconds))
    beat, begun = metronome.Metronome(1), []
    for work in (0.5, 0.25, 1.0625, 3.5, 0.5, None, 0.5):
        if work is None:
            beat.restart()
        clock[0] += work or 9
        beat.wait()
        begun.append((clock[0], beat.was_late))
    times = [0.5, 1.5, 2.5625, 6.0625, 7.0625, 16.0625, 17.0625]
    assert begun == [(at, at == 6.0625) for at in times]
