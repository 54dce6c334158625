"""The learned reward, from sorted episodes to a run."""

import json

import jax.numpy as jnp
import numpy as np
import pytest

import drqv2 as package
from drqv2.envs import success
from drqv2.errors import UserError
from drqv2.launch import classifier as training
from tests.support.robots import ROBOT
from tests.support.runs import flags, table

CAMERA = {"front": (16, 16, 3)}


def by_brightness(path, cameras=CAMERA):
    """Its logit is 100 times the red of pixel (4, 4), where black is -0.5, less 5."""
    shapes = success.weight_shapes(cameras)
    weights = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    for layer, place in enumerate((0, 0, 4 * 16)):  # The last takes the middle of its patch.
        weights[f"front/conv{layer}"][place, 0] = 1
    weights["hidden"][0, 0], weights["logit"][[0, -1], 0] = 1, (100, -5)
    success.Classifier(cameras, weights).write(path)
    return path


def test_numpy_and_jax_give_the_same_logits():
    random, cameras = np.random.default_rng(0), {"a": (17, 20, 3), "b": (15, 15, 1)}
    shapes = success.weight_shapes(cameras).items()
    weights = {name: np.float32(random.normal(0, 0.2, shape)) for name, shape in shapes}
    images = {
        name: random.integers(256, size=(4, *x), dtype="uint8") for name, x in cameras.items()
    }
    logits = success.logits_of(weights, images)
    assert logits.shape == (4,) and logits.std() > 0.01
    np.testing.assert_allclose(success.logits_of(weights, images, jnp), logits, atol=1e-4)


@pytest.mark.parametrize(("shines", "rewards"), [(3, [0, 0, 0, 1]), (8, [0] * 8)])
def test_two_steps_of_success_give_1_and_end_the_episode(shines, rewards, tmp_path):
    settings = {"task": ROBOT, "env.arguments.shines": shines}
    settings["env.success_classifier"] = by_brightness(tmp_path / "c.npz")
    env = package.environment_of(package.make_config(settings))
    for _ in range(2):
        steps = [env.step([2, 0])]
        while not steps[-1].last():
            steps.append(env.step([2, 0]))
        assert [step.reward for step in steps[1:]] == rewards
        assert steps[-1].discount == 1 - rewards[-1]


@pytest.mark.parametrize(("shines", "reward"), [(8, 1), (99, 0)])
def test_one_step_is_enough_if_the_task_terminates_there(shines, reward, tmp_path):
    settings = {"task": ROBOT, "env.arguments": {"shines": shines, "terminates": True}}
    settings["env.success_classifier"] = by_brightness(tmp_path / "c.npz")
    env = package.environment_of(package.make_config(settings))
    assert [env.step([2, 0]).reward for _ in range(9)][1:] == [0] * 7 + [reward]


def test_a_classifier_that_does_not_fit_is_refused(tmp_path):
    (tmp_path / "text").write_text("no")
    for file, said in {
        by_brightness(tmp_path / "large", {"front": (20, 20, 3)}): "reads the images",
        tmp_path / "text": "is damaged",
        tmp_path / "absent": "There is no classifier",
    }.items():
        with pytest.raises(UserError, match=said):
            settings = {"task": ROBOT, "env.success_classifier": file}
            package.environment_of(package.make_config(settings))


def sorted_episodes(drqv2, folder, shines, episodes=10, seed=1):
    arguments = {"env.arguments.person": "hil_serl", "env.arguments.shines": shines, "seed": seed}
    own = {"task": ROBOT, "output": folder, "episodes": episodes}
    assert drqv2("record", *flags(own | arguments))[0] == 0
    return folder


@pytest.mark.slow
def test_it_learns_from_sorted_episodes_and_rewards_a_run(drqv2, refused, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "_UPDATES", 150)
    good = f"--successes={sorted_episodes(drqv2, tmp_path / 'good', 5)}"
    bad = f"--failures={sorted_episodes(drqv2, tmp_path / 'bad', 99, seed=2)}"
    file, run = tmp_path / "success.npz", tmp_path / "run"
    report = json.loads(drqv2("reward", good, bad, f"--output={file}", "--last=4", "--json")[1])
    assert list(report.values()) == [18, 0, 2, 0, 2, 0]
    assert "exists" in refused("reward", good, bad, f"--output={file}")

    settings = {"task": ROBOT, "preset": "quick", "frames": 30, "seed_frames": 30}
    settings |= {"env.arguments.shines": 4, "env.success_classifier": file, "eval_episodes": 0}
    assert drqv2("train", *flags(settings), "--agent.batch_size=2", f"--run_dir={run}")[0] == 0
    rows = [(row["episode_reward"], row["episode_length"]) for row in table(run, "train")]
    assert rows == [("1.0", "5")] * 6
    by_brightness(file)
    assert "not the classifier" in refused("train", f"--run_dir={run}", "--frames=40")
    assert "is a classifier's" in refused("train", f"--run_dir={run}", "--env.success_classifier=")


def test_the_report_is_of_the_episodes_that_it_did_not_learn_from(drqv2, tmp_path, monkeypatch):
    seen = []

    def fitted(cameras, good, bad, seed):
        seen.extend(len(images["front"]) for images in (good, bad))
        return success.Classifier.read(by_brightness(tmp_path / "c.npz")).weights

    monkeypatch.setattr(training, "_fitted", fitted)
    good, bad = (sorted_episodes(drqv2, tmp_path / str(at), at) for at in (8, 6))
    _, report = training.train_classifier(str(good), str(bad), 3, 0)
    assert seen == [8 * 3, 8 * 9]
    assert report == (18, 6, 2, 2, 2, 2)


def test_too_few_episodes_are_refused(drqv2, refused, tmp_path):
    good, bad = (sorted_episodes(drqv2, tmp_path / str(at), at, 4) for at in (5, 99))
    given = f"--successes={good}", f"--output={tmp_path}/c.npz"
    assert "Record at least 5" in refused("reward", *given, f"--failures={bad}")
    assert "the same episodes" in refused("reward", *given, f"--failures={good}")
