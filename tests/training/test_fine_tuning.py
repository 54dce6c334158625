"""A new run starts from the policy that was scored, with the settings that were given."""

import math
from pathlib import Path

import numpy as np
import pytest

import drqv2
from drqv2.pretrained import folder_of
from drqv2.runs.checkpoints import Checkpoints
from tests.support.runs import TINY, TINY_STATES, flags, scores, table, train, train_on_states

POINT = "tests.support.small_tasks:Point"
WRAPPERS = {"policy_average": 30, "exploration": "re3", "env.normalize": "running"}


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    changes = WRAPPERS | {"agent.learning_rate": 0.01, "agent.temperature": 0.5}
    return train_on_states(tmp_path_factory.mktemp("old"), POINT, changes)


def first_state(run):
    with np.load(run / "checkpoints/state-0000000000.npz") as saved:
        return {name.rpartition("/")[2]: saved[name] for name in saved if name.startswith("agent/")}


@pytest.mark.parametrize("kept", [[], ["policy_average", "exploration"]])
def test_the_first_score_is_the_old_runs_last_whatever_wraps_either(kept, old, tmp_path):
    changes = {name: WRAPPERS[name] for name in (*kept, "env.normalize")}
    new = train_on_states(tmp_path, POINT, changes | {"init_from": old, "frames": 40})
    assert scores(new)[0] == scores(old)[-1] != scores(old)[0]


def test_a_temperature_goes_on_unless_the_new_run_sets_another(old, tmp_path):
    learned, found = float(table(old, "metrics")[-1]["temperature"]), {}
    for given in (0.5, 0.01):
        changes = {"init_from": old, "frames": 40, "env.normalize": "running"}
        run = train_on_states(tmp_path / str(given), POINT, changes | {"agent.temperature": given})
        found[given] = math.exp(first_state(run)["log_temperature"])
    assert found[0.01] == pytest.approx(0.01)
    assert found[0.5] == pytest.approx(learned, rel=0.2) and found[0.5] != pytest.approx(0.5)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"agent.head_layer_norm": False}, "mlp0_norm/offset, for which this run has no place"),
        ({"env.normalize": "none"}, "learned with --env.normalize=running"),
        ({"env.action_repeat": 2}, "learned with --env.action_repeat=1"),
        ({"agent.hidden_size": 16}, "and this run needs"),
        ({"env.arguments.goal": "aim"}, "(hand 2, aim 1)"),
    ],
)
def test_what_would_act_otherwise_is_refused(change, said, old, refused, tmp_path):
    settings = TINY_STATES | {"task": POINT, "init_from": old, "env.normalize": "running"}
    assert said in refused("train", *flags(settings | change), f"--run_dir={tmp_path}/a")
    assert not (tmp_path / "a").exists()


def test_a_setting_that_changes_the_policy_but_no_shape_is_named(tiny_run, refused, tmp_path):
    settings = TINY | {"init_from": tiny_run, "agent.motion_gain": 4, "run_dir": tmp_path / "a"}
    said = refused("train", *flags(settings))
    assert "would act otherwise" in said and "--agent.motion_gain=0.0" in said


def test_another_kind_of_encoder_is_named_with_its_gain(tiny_run, refused, tmp_path):
    other = {"agent.encoder": "small", "agent.motion_gain": 4}
    said = refused("train", *flags(TINY | other | {"init_from": tiny_run, "run_dir": tmp_path}))
    assert "learned with --agent.encoder=drq --agent.motion_gain=0.0" in said
    assert "--init_weights" not in said


def test_standardised_states_stay_so(old, refused, tmp_path):
    offline = {"agent": "td3_bc", "dataset": old, "updates": 10}
    source = train_on_states(tmp_path / "a", POINT, offline)
    settings = TINY_STATES | {"task": POINT, "init_from": source, "run_dir": tmp_path / "b"}
    assert "--agent.standardize=True" in refused(
        "train", *flags(settings | {"agent": "td3_bc", "agent.standardize": False})
    )
    new = train_on_states(tmp_path / "b", POINT, {"agent": "td3_bc", "init_from": source})
    assert scores(new)[0] == scores(source)[-1]


@pytest.mark.slow
def test_an_offline_average_from_pixels_becomes_another_agents_policy(tiny_run, tmp_path):
    shared = {k: x for k, x in TINY.items() if k.startswith(("agent.", "env.", "eval_ep", "video"))}
    offline = {"agent": "td3_bc", "dataset": tiny_run, "updates": 30, "policy_average": 20}
    source = drqv2.train(drqv2.make_config(shared | offline | {"run_dir": tmp_path / "a"}))
    new = train(tmp_path / "b", {"init_from": source, "frames": 40})
    seen = np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8)
    np.testing.assert_array_equal(drqv2.load_policy(new, 0)(seen), drqv2.load_policy(source)(seen))


@pytest.mark.slow
def test_a_shipped_policy_gives_its_encoder_and_says_that_it_has_no_critic(tmp_path, refused):
    given = {"agent": "mrq", "preset": "quick", "task": "cheetah_run", "frames": 20}
    given |= {"seed_frames": 20, "eval_episodes": 0, "video_size": 0, "replay.capacity": 1000}
    given |= {"init_from": "pretrained:walker_walk", "run_dir": str(tmp_path / "new")}
    said = refused("train", *flags(given))
    assert "without its critic" in said and "--init_weights=encoder" in said
    drqv2.train(drqv2.make_config(given | {"init_weights": "encoder"}))
    theirs, ours = (
        Checkpoints(Path(folder, "checkpoints")).load_policy("latest").arrays
        for folder in (folder_of(given["init_from"]), given["run_dir"])
    )
    same = {name for name in theirs if np.allclose(theirs[name], ours[name], atol=1e-6)}
    encoder = {name for name in theirs if "encoder" in name.split("/")}
    assert encoder and same == encoder
