"""Whole runs of agents that tell their replay what to draw."""

import numpy as np
import pytest

import drqv2 as package
from drqv2.replay.store.reading import Store
from tests.support.agents import own
from tests.support.runs import (
    TINY,
    assert_same_run,
    contents,
    final_state,
    flags,
    frames_of,
    signal_at,
    table,
)

pytestmark = pytest.mark.slow
MODULE = "tests.support.listeners"
SHARED = {k: v for k, v in TINY.items() if not k.startswith("agent.") and k != "env.image_size"}
LISTENER = SHARED | {"agent": f"{MODULE}:Listener"}
OFFLINE = {"agent": LISTENER["agent"], "task": "counting", "eval_episodes": 0, "updates": 90}


def train(folder, settings):
    return package.train(package.make_config(settings | {"run_dir": folder}))


def assert_resumes(drqv2, monkeypatch, folder, settings, stop_at):
    whole = train(folder / "whole", settings | {"replay.location": "disk"})
    with monkeypatch.context() as patch, pytest.raises(package.Preempted):
        signal_at(patch, stop_at)
        train(folder / "broken", settings | {"replay.location": "device"})
    assert drqv2("train", f"--run_dir={folder / 'broken'}")[0] == 0
    assert_same_run(whole, folder / "broken")
    return whole


def assert_heard(run, name, directory):
    """Each priority in the checkpoint is its own step's, or else one that a new step gets."""
    saved, store = final_state(run), Store(directory)
    masses, first = (saved[f"{name}/selectors/short/{key}"] for key in ("_masses", "_first"))
    rows = store.steps.get("row", first + np.arange(len(masses)))
    theirs = 1 + np.abs(store.rows.get("action", rows)[:, 0])
    store.close()
    heard = masses == theirs
    assert heard.mean() > 0.7 and (name != "replay" or (masses[~heard] > 1.9).all())
    assert name == "replay" or (masses[~heard] == 1).all()


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    return train(tmp_path_factory.mktemp("played"), LISTENER | {"frames": 160, "seed": 5})


@pytest.mark.parametrize("stop_at", [24, 148])
def test_extras_and_priorities_reach_their_steps_and_resume_exactly(
    stop_at, drqv2, monkeypatch, tmp_path
):
    pace = {"num_envs": 2, "updates_per_step": 3, "updates_per_dispatch": 6}  # Above the lag.
    run = assert_resumes(drqv2, monkeypatch, tmp_path, LISTENER | pace, stop_at)
    rows = [row for row in table(run, "metrics") if row["wrong"]]
    assert {row["wrong"] for row in rows} == {"0.0"} and float(rows[-1]["weight"]) < 0.9
    assert float(rows[0]["chosen"]) < 0.5 and float(rows[-1]["chosen"]) == 1
    assert_heard(run, "replay", run / "replay")
    assert drqv2("dataset", "verify", str(run))[0] == 0


def test_demonstrations_keep_priorities_of_their_own(played, drqv2, monkeypatch, tmp_path):
    settings = LISTENER | {"demos": played, "demo_share": 0.3, "updates_per_step": 2}
    run = assert_resumes(drqv2, monkeypatch, tmp_path, settings, 148)
    assert_heard(run, "replay", run / "replay")
    assert_heard(run, "demos", played / "replay")


def test_a_dataset_is_drawn_by_priority(played, drqv2, monkeypatch, tmp_path):
    settings = OFFLINE | {"dataset": played, "log_every": 30}
    run = assert_resumes(drqv2, monkeypatch, tmp_path, settings, 50)
    assert_heard(run, "dataset", played / "replay")


def test_a_run_goes_on_without_a_dropped_chunk_that_it_had_chosen_from(drqv2, tmp_path):
    run = train(tmp_path / "run", LISTENER | {"frames": 250})
    sorted(run.glob("replay/chunk-*"))[-1].write_bytes(b"lost")
    drqv2("dataset", "verify", str(run), "--drop_damaged")
    assert drqv2("train", f"--run_dir={run}", "--frames=400")[0] == 0
    assert {row["wrong"] for row in table(run, "metrics")} <= {"", "0.0"}
    assert table(run, "metrics")[-1]["frame"] == "400"


@pytest.mark.parametrize("fault", ["nan", "inf", "-1"])
@pytest.mark.parametrize("after", [60, 79])  # The second is the last before a checkpoint.
def test_a_bad_priority_stops_the_run_before_a_checkpoint(fault, after, drqv2, tmp_path):
    settings = {"agent.fault": fault, "agent.fault_after": after, "updates_per_step": 1}
    status, _, err = drqv2("train", *flags(LISTENER | settings), f"--run_dir={tmp_path}")
    assert status == 1 and "Traceback" not in err and frames_of(tmp_path, "state")[-1] == 100
    assert (
        f"{MODULE}:Listener gave the draw 'short' a priority of {fault} in update {after + 1}"
        in err
    )


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"agent.fault": "column"}, "Listener gives the draw 'short' priorities of shape (8, 1)"),
        ({"agent.fault": "mean"}, "Listener gives the draw 'short' priorities of shape ()"),
        ({"agent.fault": "name"}, "Listener: 'shrot'. Did you mean short?"),
        ({"agent.fault": "none"}, "Listener draws 'long' by priority, and gives it none"),
        ({"agent.fault": "bare"}, "Listener should return (state, metrics, priorities)"),
        ({"agent": f"{MODULE}:Careless", "agent.prioritized_replay": True}, "take `weight`"),
    ],
)
def test_priorities_that_cannot_be_heard_stop_it_at_once(settings, words, drqv2, tmp_path):
    status, _, err = drqv2("train", *flags(LISTENER | settings), f"--run_dir={tmp_path}")
    assert status == 1 and words in err and not frames_of(tmp_path, "state")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"replay.backend": "reverb"}, "Reverb samples only uniformly"),
        ({"agent": "mrq", "replay.backend": "reverb"}, "mrq makes draws of its own"),
        ({"agent": "td3", "agent.prioritized_replay": True, "replay.backend": "reverb"}, "Reverb"),
        ({"agent": "drq", "agent.prioritized_replay": True}, "and not of drq"),
        ({"agent": f"{MODULE}:Forgetful"}, "Forgetful.recorded gives 'action'"),
        ({"agent": f"{MODULE}:Bypassed"}, "Bypassed overrides update"),
        ({"agent": f"{MODULE}:Unsaved"}, "Give it an instance"),
        ({"agent.batch_size": 0}, "The size of the draw 'short' must be at least 1"),
        ({"agent": f"{MODULE}:Mute"}, "Mute has draws, but no method `learn`"),
        ({"agent": f"{MODULE}:Composed", "agent.prioritized_replay": True}, "never uses agent.pri"),
        ({"agent": f"{MODULE}:Composed", "agent.reset_every": 5}, "never uses agent.reset_every=5"),
        ({"agent": f"{MODULE}:Composed", "agent.critics": 5}, "never uses agent.critics=5"),
        ({"seed_frames": 4}, "windows of 3 steps"),
        (
            {"agent": "examples.auxiliary_loss:InverseDrQV2", "agent.prioritized_replay": True},
            "InverseDrQV2 overrides update",
        ),
    ],
)
def test_what_cannot_be_served_is_refused_before_a_folder_is_made(settings, words, drqv2, tmp_path):
    status, _, err = drqv2("train", *flags(LISTENER | settings), f"--run_dir={tmp_path}/run")
    assert status == 1 and words in err and not (tmp_path / "run").exists()


def test_steps_without_the_agents_extras_are_refused(drqv2, tmp_path):
    plain = train(tmp_path / "plain", own("td3", TINY) | {"agent": "td3", "frames": 60})
    status, _, err = drqv2("train", *flags(LISTENER), f"--demos={plain}", f"--run_dir={tmp_path}/a")
    assert status == 1 and "records action as float32[2]" in err and not (tmp_path / "a").exists()


def test_a_run_whose_draws_have_changed_is_left_as_it_was(drqv2, monkeypatch, tmp_path):
    run = train(tmp_path / "run", LISTENER | {"frames": 100})
    before = contents(run / "checkpoints")
    monkeypatch.setattr(
        package, "Draw", lambda size, steps, rule, kind=package.Draw: kind(size, 2, rule)
    )
    status, _, err = drqv2("train", f"--run_dir={run}", "--frames=200")
    assert status == 1 and "draws have changed" in err and contents(run / "checkpoints") == before


def test_the_examples_agent_trains(tmp_path):
    settings = own("sac", TINY) | {"agent": "examples.recent_replay:RecentSAC", "frames": 100}
    run = train(tmp_path, settings | {"agent.half_life": 1})
    saved = final_state(run)
    assert (saved["replay/measured_as_of"] - saved["replay/chosen/steps/recent"][-1]).mean() < 4
