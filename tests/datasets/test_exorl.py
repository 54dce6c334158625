"""ExORL's files, made by playing dm_control as its loader's source does."""

import contextlib
import importlib

import numpy as np
import pytest

from drqv2.config.schema import EnvConfig
from drqv2.envs import tasks
from drqv2.envs.control import DmControl
from drqv2.envs.factory import make_environment
from drqv2.envs.rendering import gl
from drqv2.replay.store.manifest import Manifest
from tests.support.episodes import stored

STEPS = 4


def actions(size):
    return np.float32([np.zeros(size), *np.random.default_rng(0).uniform(-1, 1, (STEPS, size))])


def write_exorl(folder, task, **changes):
    """Its rewards are all 7, as those of another task might be."""
    gl.load_backend()
    suite = importlib.import_module("dm_control.suite")
    scaling = importlib.import_module("dm_control.suite.wrappers.action_scale")
    env = suite.load(*tasks.suite_tasks()[task], {"random": 3}, {"flat_observation": True})
    env = scaling.Wrapper(env, minimum=-1.0, maximum=1.0)
    taken, states, physics = actions(*env.action_spec().shape), [], []
    for row, action in enumerate(taken):
        states.append((env.step(action) if row else env.reset()).observation["observations"])
        physics.append(env.physics.state())
    ones = np.ones((STEPS + 1, 1), np.float32)
    arrays = {"observation": np.float32(states), "action": taken, "reward": 7 * ones}
    folder.mkdir()
    arrays |= {"discount": ones, "physics": physics} | changes
    np.savez_compressed(folder / f"episode_000000_{STEPS}.npz", **arrays)
    return folder


def played(task, observation, renderer="gl"):
    """The same episode's observations and rewards in our own environment."""
    config = EnvConfig(image_size=24)
    with contextlib.closing(make_environment(task, config, renderer, observation)) as env:
        steps = [env.reset_with_seed(3), *map(env.step, actions(env.spec.action_size)[1:])]
    return [step.observation[observation] for step in steps], [step.reward or 0 for step in steps]


@pytest.mark.parametrize(
    ("saved", "task"),
    [
        ("walker_stand", "walker_run"),
        ("cartpole_swingup", "cartpole_swingup"),  # Its reward depends on the action.
        ("quadruped_walk", "quadruped_run"),  # Its actions are scaled.
    ],
)
def test_states_are_in_our_order_with_the_tasks_own_rewards(saved, task, drqv2, tmp_path):
    source = write_exorl(tmp_path / "in", saved)
    assert drqv2("dataset", "import", source, tmp_path / "out", f"--task={task}")[0] == 0
    (episode,), (states, rewards) = stored(tmp_path / "out", "state"), played(task, "state")
    np.testing.assert_allclose(episode["observation"], states, rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose(episode["reward"], rewards, rtol=1e-4)
    assert Manifest.read(tmp_path / "out").source == {"task": task, "action_repeat": 1}


@pytest.mark.parametrize("renderer", [pytest.param("gl", marks=pytest.mark.gl), "warp"])
def test_rendered_states_are_the_pictures_of_our_environment(renderer, drqv2, tmp_path):
    source = write_exorl(tmp_path / "in", "walker_stand")
    flags = "--task=walker_walk", "--observation=pixels", "--image_size=24"
    assert not drqv2("dataset", "import", source, tmp_path / "out", *flags, "--renderer", renderer)[
        0
    ]
    (episode,), (frames, rewards) = (
        stored(tmp_path / "out"),
        played("walker_walk", "pixels", renderer),
    )
    np.testing.assert_array_equal(episode["observation"], frames)
    assert not np.array_equal(frames[0], frames[-1])
    np.testing.assert_allclose(episode["reward"], rewards, rtol=1e-5)
    drawn = {"camera": "0", "renderer": renderer}
    assert (
        Manifest.read(tmp_path / "out").source
        == {"task": "walker_walk", "action_repeat": 1} | drawn
    )


@pytest.mark.parametrize(
    ("task", "flags", "cause"),
    [
        ("cartpole_swingup", [], "Rendering needs the task"),
        ("reacher_easy", ["--task=reacher_easy"], "draws a goal"),
        ("cartpole_swingup", ["--task=cartpole_swingup", "--action_repeat=2"], "omits the frames"),
        ("cartpole_swingup", ["--task=mine:make"], "not in dm_control's suite"),
    ],
)
def test_what_physics_cannot_tell_is_not_made_up(task, flags, cause, drqv2, refused, tmp_path):
    command = ["dataset", "import", write_exorl(tmp_path / "in", task), tmp_path / "out", *flags]
    assert cause in refused(*command, "--observation=pixels", "--skip_bad")
    status, _, err = drqv2(*command)
    assert status == 0 and (cause if flags else "own rewards are kept") in err
    assert stored(tmp_path / "out", "state")[0]["reward"].tolist() == [0] + [7] * STEPS


def test_states_that_do_not_fit_the_task_are_refused(refused, tmp_path):
    def message(name, task, **changes):
        source = write_exorl(tmp_path / name, "walker_stand", **changes)
        return refused("dataset", "import", source, tmp_path / "out", f"--task={task}")

    assert "state 24, action 6, but cheetah_run has physics 18, state 17" in message(
        "a", "cheetah_run"
    )
    nan = np.full((STEPS + 1, 18), np.nan)
    assert ".npz: physics is NaN" in message("b", "walker_run", physics=nan)


@pytest.mark.parametrize(
    "task", ["cheetah_run", "cup_catch", "point_mass_easy", "finger_turn_easy"]
)
def test_only_tasks_that_move_their_goal_count_as_changing_their_model(task):
    with contextlib.closing(DmControl(task, "gl")) as env:
        assert env.resets_change_model() == (task == "finger_turn_easy")
