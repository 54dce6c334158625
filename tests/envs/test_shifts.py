"""Changes of colour, camera and background, and the evaluations that use them."""

import contextlib
import json

import imageio.v3 as imageio
import numpy as np
import pytest

import drqv2 as package
from drqv2.config.eval_tasks import changes_by_test
from drqv2.reporting.video import video_writer
from tests.support.runs import assert_same_weights, flags, table

RENDERERS = [pytest.param("gl", marks=pytest.mark.gl), pytest.param("warp", marks=pytest.mark.full)]
GREEN = np.uint8([0, 255, 0])


def episode(settings, seed=0, steps=3):
    config = package.make_config({"env.image_size": 48, "env.action_repeat": 4} | settings)
    with contextlib.closing(package.environment_of(config)) as env:
        action = np.ones(env.spec.action_size)
        timesteps = [env.reset_with_seed(seed), *(env.step(action) for _ in range(steps))]
    return np.array([t.observation["pixels"] for t in timesteps]), [t.reward for t in timesteps]


@pytest.mark.slow
@pytest.mark.parametrize("shift", ["env.color_shift", "env.camera_shift"])
def test_a_shift_follows_the_seed_and_changes_only_the_picture(shift):
    plain = {"task": "walker_walk", "renderer": "warp"}
    clean, rewards = episode(plain)
    slight, strong, again = (episode(plain | {shift: size}) for size in (1e-6, 0.5, 0.5))
    assert strong[1] == rewards and (strong[0] == again[0]).all()
    assert np.abs(slight[0] - 1.0 * clean).mean() < 0.1 < 3 < np.abs(strong[0] - 1.0 * clean).mean()


@pytest.mark.parametrize("renderer", RENDERERS)
def test_a_background_replaces_the_sky_and_the_floor_alone(renderer, tmp_path):
    imageio.imwrite(tmp_path / "Lawn.PNG", np.broadcast_to(GREEN, (30, 50, 3)), extension=".png")
    (tmp_path / "notes.txt").touch()
    plain = {"task": "finger_turn_easy", "renderer": renderer}
    clean, changed = episode(plain)[0], episode(plain | {"env.backgrounds": tmp_path})[0]
    is_lawn, is_kept = (changed == GREEN).all(-1), (changed == clean).all(-1)
    assert is_lawn.mean() > 0.7 and (is_lawn | is_kept).mean() > 0.9
    target = clean[..., 0] > 1.5 * clean[..., 1:].max(-1) + 20  # A site, and not a geom.
    assert target.sum() > 20 and not is_lawn[target].any()


@pytest.mark.gl
@pytest.mark.slow
def test_a_video_plays_behind_the_scene_and_a_bad_file_is_named(tmp_path):
    with video_writer(tmp_path / "fade.mp4", 30) as add:
        for shade in range(0, 250, 50):
            add(np.full((32, 32, 3), shade, np.uint8))
    settings = {"renderer": "gl", "env.backgrounds": tmp_path}
    corners = episode(settings, steps=6)[0][:, 0, 0, 0]
    np.testing.assert_allclose(corners, [0, 50, 100, 150, 200, 100, 50], atol=5)
    (tmp_path / "fade.mp4").write_bytes(b"cut short")
    with pytest.raises(package.UserError, match=r"fade\.mp4 cannot be read"):
        episode(settings)


def test_a_tests_folder_is_recorded_whole(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.png").touch()
    config = package.make_config({"eval_tasks": "env.backgrounds=.+name=a"})
    assert config.eval_tasks == f"env.backgrounds={tmp_path}+name=a"


def test_each_test_has_a_name_and_its_changes():
    text = "walker_run, env.camera=1+env.color_shift=.3,name=Far Away+env.arguments.x=2,"
    text += "env.arguments.x=-2,env.backgrounds=/my/photos"
    assert changes_by_test(text) == {
        "walker_run": {"task": "walker_run"},
        "camera_1_color_shift_.3": {"env.camera": "1", "env.color_shift": 0.3},
        "far_away": {"env.arguments.x": 2},
        "x_minus_2": {"env.arguments.x": -2},
        "backgrounds_photos": {"env.backgrounds": "/my/photos"},
    }


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--eval_tasks=cartpole_swing", "Did you mean cartpole_swingup"),
        ("--eval_tasks=color_shift=0.3", "Did you mean env.color_shift"),
        ("--eval_tasks=env.color_shift=3", "at most 1"),
        ("--eval_tasks=env.camera=1,env.camera=1", "a name of its own"),
        ("--eval_tasks=env.backgrounds=nowhere", "no folder of images"),
        ("--eval_tasks=env.camera=1 --eval_episodes=0", "makes no evaluations"),
        ("--eval_tasks=walker_walk --agent=sac", "does not fit walker_walk"),
        ("--eval_tasks=env.camera=1 --eval_in_training_env", "leaves no environment"),
        ("--env.color_shift=0.1 --agent=sac", "sees pixels"),
        ("--env.camera_shift=0.1 --simulator=device", "does not go with"),
    ],
)
def test_mistakes_are_refused_before_a_folder_is_made(words, said, refused, tmp_path):
    assert said in refused("train", *words.split(), f"--run_dir={tmp_path / 'run'}")
    assert not list(tmp_path.iterdir())


SMALL = {"preset": "quick", "frames": 240, "seed_frames": 160, "eval_episodes": 2}
SMALL |= {"eval_max_frames": 40, "video_size": 0, "agent.batch_size": 4, "agent.hidden_size": 8}


@pytest.mark.parametrize(
    "where",
    [
        pytest.param("--eval_mode=inline", marks=pytest.mark.slow),
        pytest.param("--eval_mode=background", marks=pytest.mark.full),
        pytest.param("--simulator=device", marks=pytest.mark.full),
    ],
)
def test_each_test_scores_as_evaluate_does_and_leaves_training_alone(where, drqv2, tmp_path):
    words = "train", *flags(SMALL), where
    tests = "--eval_tasks=cartpole_balance,name=colors+env.color_shift=1"
    assert drqv2(*words, tests, f"--run_dir={tmp_path / 'a'}")[0] == 0
    row = table(tmp_path / "a", "eval")[-1]
    for name, flag in (
        ("cartpole_balance", "--task=cartpole_balance"),
        ("colors", "--env.color_shift=1"),
    ):
        report = drqv2("evaluate", f"--run_dir={tmp_path / 'a'}", "--episodes=2", "--json", flag)[1]
        assert float(row[f"episode_reward/{name}"]) == json.loads(report)["mean_return"]
        assert row[f"episode_reward/{name}"] != row["episode_reward"]
    assert "drqv2 on colors" in drqv2("plot", tmp_path / "a")[1]
    assert drqv2(*words, f"--run_dir={tmp_path / 'b'}")[0] == 0
    assert_same_weights(tmp_path / "a", tmp_path / "b")
