import contextlib
import importlib

import numpy as np
import pytest

import drqv2
from drqv2 import UserError
from drqv2.config.schema import EnvConfig
from drqv2.envs import tasks
from drqv2.envs.control import DmControl
from drqv2.envs.counting import Counting
from drqv2.envs.factory import make_environment
from drqv2.envs.wrappers import ScaledActions
from drqv2.errors import PhysicsError
from drqv2.specs import Spec


def opened(task, renderer, **settings):
    return contextlib.closing(make_environment(task, EnvConfig(**settings), renderer))


@pytest.mark.parametrize("seed", range(12))
def test_repeat_sums_rewards_and_stops_at_the_episodes_end(seed):
    plain = Counting()
    plain.seed(seed)
    frames = [plain.reset()]
    while not frames[-1].last():
        frames.append(plain.step(None))
    length = len(frames) - 1

    with opened("counting", "gl", action_repeat=3, image_size=8) as env:
        env.seed(seed)
        timestep, counts = env.reset(), [0]
        while True:
            env.observation_spec()["pixels"].validate(timestep.observation["pixels"])
            assert timestep.observation["pixels"][0, 0, 0] == counts[-1]
            if timestep.last():
                break
            timestep = env.step(np.zeros(2))
            counts.append(min(counts[-1] + 3, length))
            assert timestep.reward == sum(range(counts[-2] + 1, counts[-1] + 1))
        assert (counts[-1], timestep.discount) == (length, frames[-1].discount)
        assert not env.step(np.zeros(2)).observation["pixels"][..., 0].any()


def test_actions_are_scaled_to_uneven_bounds():
    class Uneven(Counting):
        def step(self, action):
            return action

    env = ScaledActions(Uneven(), Spec({}, 2, action_bounds=((0, 10), (-3, -1))))
    assert env.action_spec().dtype == np.float32
    np.testing.assert_array_equal(env.step([-1, 1]), [0, -1])
    np.testing.assert_array_equal(env.step([0.5, 0]), [7.5, -2])


def check_resets_steps_and_renders(task):
    with opened(task, "gl", action_repeat=2) as env:

        def play(seed):
            env.seed(seed)
            first = env.reset().observation["pixels"]
            timestep = env.step(np.full(env.spec.action_size, 0.5, np.float32))
            return first, timestep.observation["pixels"], timestep.reward

        first, second, reward = play(1)
        assert first.shape == second.shape == (84, 84, 3) and np.isfinite(reward)
        assert second.std() > 5
        play(2)
        np.testing.assert_equal(play(1), (first, second, reward))  # What resuming relies on.


@pytest.mark.full
@pytest.mark.gl
@pytest.mark.parametrize("task", ["cup_catch", "quadruped_walk", "lqr_lqr_2_1", "reach_duplo"])
def test_unusual_tasks_reset_step_and_render(task):
    check_resets_steps_and_renders(task)


@pytest.mark.gl
@pytest.mark.full
@pytest.mark.parametrize("task", [*tasks.suite_tasks(), *tasks.manipulation_tasks()])
def test_every_task_resets_steps_and_renders(task):
    check_resets_steps_and_renders(task)


@pytest.mark.slow
@pytest.mark.gl
@pytest.mark.parametrize(("task", "camera"), [("cheetah_run", 0), ("quadruped_walk", 2)])
def test_gl_gives_dm_controls_own_pixels(task, camera):
    with opened(task, "gl") as env:
        env.seed(3)
        ours = env.reset().observation["pixels"]
    theirs = importlib.import_module("dm_control.suite").load(*task.split("_"), {"random": 3})
    theirs.reset()
    np.testing.assert_array_equal(ours, theirs.physics.render(84, 84, camera))


@pytest.mark.slow
@pytest.mark.gl
def test_manipulation_pixels_are_those_of_the_vision_task():
    with opened("reach_duplo", "gl") as env:
        env.seed(3)
        ours = env.reset().observation["pixels"]
    theirs = importlib.import_module("dm_control.manipulation").load("reach_duplo_vision")
    theirs.random_state.seed(3)
    np.testing.assert_array_equal(ours, theirs.reset().observation["front_close"][0])


@pytest.mark.full
@pytest.mark.gl
@pytest.mark.parametrize(
    "task", ["reacher_easy", "quadruped_escape", "reassemble_3_bricks_fixed_order"]
)
def test_a_kept_camera_draws_what_a_new_one_does_though_resets_change_the_model(task):
    with contextlib.closing(DmControl(task, "gl")) as env:
        ours, theirs = [], []
        for _ in range(2):
            env.reset()
            for size in (32, 48, 32):
                env.step(np.ones(env.action_spec().shape) * env.action_spec().maximum)
                ours.append(env.render(size))
                theirs.append(env.physics.render(size, size, env.camera))
    np.testing.assert_equal(ours, theirs)  # Only now, so that no later frame may overwrite one.


@pytest.mark.full
@pytest.mark.parametrize("task", ["cartpole_swingup", "walker_walk"])
def test_pixels_and_states_get_the_same_rewards(task):
    def rewards(observation):
        env = make_environment(task, EnvConfig(4, image_size=16), "warp", observation)
        with contextlib.closing(env):
            env.reset_with_seed(1)
            return [env.step(np.ones(env.spec.action_size)).reward for _ in range(20)]

    assert rewards("pixels") == rewards("state") and any(rewards("state"))


@pytest.mark.gl
def test_gl_renders_beyond_the_models_buffer_without_changing_small_frames():
    with opened("cartpole_swingup", "gl") as env:
        small = env.reset().observation["pixels"]
        large = env.render(84 * 9).reshape(84, 9, 84, 9, 3).mean(axis=(1, 3))
        assert np.abs(large - small).mean() < 4
        np.testing.assert_array_equal(env.render(84), small)


def test_a_diverged_simulation_raises_and_then_resets():
    with contextlib.closing(DmControl("cartpole_swingup", "warp")) as env:
        env.reset()
        env.physics.data.qvel[:] = 1e30
        with pytest.raises(PhysicsError):
            env.step(np.zeros(1))
        env.reset()
        assert env.step(np.zeros(1)).mid()


def test_a_failed_start_is_tried_again(monkeypatch):
    with contextlib.closing(DmControl("cartpole_swingup", "warp")) as env:
        failure = importlib.import_module("dm_control.rl.control").PhysicsError
        task, failures = env._env.task, [failure("no room")] * 13
        initialize = task.initialize_episode

        def flaky(physics):
            if failures:
                raise failures.pop()
            initialize(physics)

        monkeypatch.setattr(task, "initialize_episode", flaky)
        with pytest.raises(UserError, match="10 times in a row: no room"):
            env.reset()
        assert env.reset().first()


def test_auto_takes_warp_only_for_quick_on_its_list():
    assert tasks.choose_renderer("auto", "cartpole_swingup", prefer_warp=True) == "warp"
    assert tasks.choose_renderer("auto", "cartpole_swingup", prefer_warp=False) == "gl"
    assert tasks.choose_renderer("auto", "cup_catch", prefer_warp=True) == "warp"
    assert tasks.choose_renderer("auto", "fish_swim", prefer_warp=True) == "gl"
    renderers = {
        drqv2.make_config({"agent": agent, "preset": "quick", "task": "cup_catch"}).renderer
        for agent in ("drqv2", "mrq", "d4pg")
    }
    assert renderers == {"warp"}
