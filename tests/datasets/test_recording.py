import json
import os
import shutil

import numpy as np
import pytest

from drqv2.envs.counting import Counting
from drqv2.errors import PhysicsError
from drqv2.replay.store.manifest import Manifest
from tests.support.episodes import stored
from tests.support.runs import contents, train


def record(drqv2, run, folder, *flags):
    status, out, err = drqv2("evaluate", "--json", f"--run_dir={run}", f"--record={folder}", *flags)
    assert status == 0, err
    return json.loads(out)["returns"], stored(folder)


@pytest.mark.slow
def test_evaluate_records_what_it_scores_in_any_number_of_environments(drqv2, tiny_run, tmp_path):
    before = contents(tiny_run)
    returns, episodes = record(drqv2, tiny_run, tmp_path / "one", "--episodes=5")
    assert [episode["reward"].sum() for episode in episodes] == returns and len(returns) == 5
    for episode in episodes:  # Red counts the frames, and an odd blue terminates.
        red, _, blue = episode["observation"][:, 0, 0].T
        assert red[:-1].tolist() == list(range(0, red[-1], 2))
        assert episode["discount"].tolist() == [1] * (len(red) - 1) + [blue[0] % 2 == 0]
    assert Manifest.read(tmp_path / "one").source == Manifest.read(tiny_run / "replay").source | {
        "scaled_actions": True
    }
    assert contents(tiny_run) == before
    assert record(drqv2, tiny_run, tmp_path / "other", "--episodes=5", "--seed=7")[0] != returns

    config = shutil.copytree(tiny_run, tmp_path / "run") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"num_envs": 2}))
    _, together = record(drqv2, tmp_path / "run", tmp_path / "two", "--episodes=5")
    for one, other in zip(episodes, together, strict=True):
        for key in one:
            np.testing.assert_allclose(one[key], other[key], atol=1e-5)


@pytest.mark.slow
def test_exploring_adds_the_noise_of_the_checkpoints_step_and_never_the_same(drqv2, tmp_path):
    noise = {"agent.noise_end": 0.01, "agent.noise_steps": 20, "frames": 40, "eval_episodes": 0}
    run = train(tmp_path / "run", noise)
    means, noisy = (
        record(drqv2, run, tmp_path / name, "--episodes=20", flag)[1]
        for name, flag in (("mean", "--noexplore"), ("noisy", "--explore"))
    )
    added = [(b["action"] - a["action"])[1:] for a, b in zip(means, noisy, strict=True)]
    assert 0.008 < np.concatenate(added).std() < 0.012
    assert np.std([each[0, 0] for each in added]) > 0.004


def test_a_physics_error_truncates_and_the_actions_are_those_taken(
    drqv2, tiny_run, tmp_path, monkeypatch
):
    step, taken = Counting.step, []

    def fail_at_the_fifth(self, action):
        taken.append(action)
        if len(taken) == 5:
            raise PhysicsError
        return step(self, action)

    monkeypatch.setattr(Counting, "step", fail_at_the_fifth)
    _, (episode,) = record(drqv2, tiny_run, tmp_path / "data", "--episodes=1")
    assert episode["reward"].tolist() == [0, 3, 7] and episode["discount"].all()
    np.testing.assert_allclose(episode["action"][1:], taken[:4:2], atol=1e-7)


def test_a_folder_in_use_is_refused(refused, tiny_run, tmp_path):
    (tmp_path / "mine").touch()
    assert "not an empty" in refused("evaluate", f"--run_dir={tiny_run}", f"--record={tmp_path}")
    assert os.listdir(tmp_path) == ["mine"]
