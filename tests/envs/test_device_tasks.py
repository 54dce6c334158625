"""The device's worlds beside real dm_control."""

import contextlib
import functools

import jax
import numpy as np
import pytest
from scipy import stats

import drqv2
from drqv2.envs.control import DmControl
from drqv2.envs.device import worlds
from drqv2.envs.device.tasks import TASKS, View

pytestmark = pytest.mark.full
COUNT = 8


def spec_of(task, observation="state", repeat=1):
    settings = {"task": task, "observation": observation, "renderer": "warp"}
    config = drqv2.make_config(settings | {"env.action_repeat": repeat, "env.image_size": 64})
    with contextlib.closing(drqv2.environment_of(config)) as env:
        return env.spec


def stacked(trees):
    return jax.tree.map(lambda *arrays: np.stack(arrays), *trees)


def joined(observation):
    return np.concatenate(list(observation.values()), axis=None)


@pytest.mark.parametrize("task", TASKS)
def test_rewards_and_states_are_dm_controls_wherever_the_body_is(task):
    """With no Warp: the formulas alone, on so many poses that every sparse reward is met."""
    from drqv2.envs.device.suite import state_of

    random, states, rewards, seen = np.random.default_rng(0), [], [], []
    with contextlib.closing(DmControl(task, "warp")) as env:
        env.seed(0)
        env.reset()
        physics, real = env.physics, env._env.task
        for index in range(3000):
            scale = (0.03, 0.3, 2.0)[index % 3]
            with physics.reset_context():
                physics.data.qpos[:] = scale * random.normal(size=physics.model.nq)
                physics.data.qvel[:] = 5 * scale * random.normal(size=physics.model.nv)
                if task == "cup_catch" and index % 2:  # Near the cup's mouth.
                    physics.data.qpos[2:] += np.add(physics.data.qpos[:2], (0, 0.35))
                physics.data.ctrl[:] = random.uniform(-1, 1, physics.model.nu)
            states.append(state_of(physics))
            rewards.append(real.get_reward(physics))
            seen.append(joined(real.get_observation(physics)))
        reward, parts = jax.jit(jax.vmap(lambda x: TASKS[task](View(physics.model.ptr, x))))(
            stacked(states)
        )
    assert np.ptp(rewards) > 0.5
    np.testing.assert_allclose(reward, rewards, atol=1e-5)
    ours = np.concatenate([np.reshape(part, (len(seen), -1)) for part in parts], axis=1)
    np.testing.assert_allclose(ours, seen, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("task", TASKS)
def test_from_the_same_states_and_actions_the_worlds_follow_dm_control(task):
    from drqv2.envs.device.suite import Suite, state_of

    suite, random = Suite(task, spec_of(task, repeat=2), starts=1), np.random.default_rng(0)
    actions = random.uniform(-1, 1, (COUNT, 3, suite.spec.action_size)).astype(np.float32)
    starts, rewards, seen = [], np.zeros((COUNT, 3)), []
    with contextlib.closing(DmControl(task, "warp")) as env:
        for world in range(COUNT):
            env.seed(world)
            env.reset()
            for _ in range(20 * world):  # Time to fall, and touch things.
                env.step(random.uniform(-1, 1, suite.spec.action_size))
            starts.append(state_of(env.physics))
            for frame, action in enumerate(actions[world].repeat(2, axis=0)):
                timestep = env.step(action)
                rewards[world, frame // 2] += timestep.reward
            seen.append(joined(timestep.observation))
    step, state = jax.jit(functools.partial(worlds.step, suite)), stacked(starts)
    for index in range(3):
        state, result = step(state, actions[:, index])
        np.testing.assert_allclose(result.reward, rewards[:, index], atol=1e-3)
        assert not (result.broken | result.last).any() and (result.discount == 1).all()
    np.testing.assert_allclose(suite.observe(state)["state"], seen, atol=5e-3, rtol=1e-3)


@pytest.mark.parametrize("task", ["cup_catch", "finger_turn_easy", "reacher_hard", "walker_walk"])
def test_the_pictures_are_those_of_the_warp_renderer(task):
    from drqv2.envs.device.suite import Suite, state_of

    suite, random = Suite(task, spec_of(task, "pixels"), starts=1), np.random.default_rng(0)
    states, pictures = [], []
    with contextlib.closing(DmControl(task, "warp")) as env:
        for world in range(COUNT):
            env.seed(world)
            env.reset()
            for _ in range(5 * world):
                env.step(random.uniform(-1, 1, suite.spec.action_size))
            states.append(state_of(env.physics))
            pictures.append(env.render(64))
    errors = np.abs(suite.observe(stacked(states))["pixels"] - np.array(pictures, int))
    assert (errors > 8).any(axis=-1).sum(axis=(1, 2)).max() <= (6 if task == "cup_catch" else 0)


@pytest.mark.parametrize("task", TASKS)
def test_starts_are_distributed_as_dm_controls(task):
    from drqv2.envs.device.suite import Suite

    suite, theirs = Suite(task, spec_of(task)), []
    ours = suite.observe(suite.reset(jax.random.split(jax.random.PRNGKey(0), 300)))["state"]
    with contextlib.closing(DmControl(task, "warp")) as env:
        env.seed(10**6)
        theirs = np.array([joined(env.reset().observation) for _ in range(300)])
    assert len(np.unique(ours, axis=0)) > 260
    columns = zip(np.asarray(ours).T.round(5), theirs.astype("f").T.round(5), strict=True)
    assert min(stats.ks_2samp(*pair).pvalue for pair in columns) > 1e-4


def test_a_world_that_diverges_or_overflows_says_so_and_harms_no_other(monkeypatch):
    from drqv2.envs.device import suite as module

    spec = spec_of("cheetah_run")
    suite, actions = module.Suite("cheetah_run", spec, starts=1), np.zeros((3, 6), np.float32)
    state = suite.reset(jax.random.split(jax.random.PRNGKey(0), 3))
    state["qpos"] = state["qpos"].at[1:, 1].add(5)  # These two are in the air.
    sound, _ = suite.advance(state, actions)
    after, result = suite.advance(state | {"qvel": state["qvel"].at[1, 0].set(np.inf)}, actions)
    assert result.broken.tolist() == [False, True, False]
    np.testing.assert_array_equal(after["qpos"][::2], sound["qpos"][::2])
    np.testing.assert_array_equal(suite.advance(state, actions)[0]["qpos"], sound["qpos"])

    monkeypatch.setattr(module, "_MOST_CONSTRAINTS", 4)
    _, result = module.Suite("cheetah_run", spec, starts=1).advance(state, actions)
    assert result.broken.tolist() == [True, False, False]


@pytest.mark.slow
def test_an_evaluation_starts_where_dm_control_does_and_in_any_order():
    from drqv2.envs.device.suite import Suite

    config = drqv2.make_config(
        {"agent": "sac", "task": "reacher_easy", "env.state_order": "velocity,position,to_target"}
    )
    with contextlib.closing(drqv2.environment_of(config)) as env:
        suite, seeds = Suite(config.task, env.spec, starts=1), [3_000_000_007, 5]
        theirs = [env.reset_with_seed(seed).observation["state"] for seed in seeds]
    np.testing.assert_allclose(suite.observe(suite.starts(seeds))["state"], theirs, atol=1e-6)
    assert not np.any(theirs[0][:2]) and np.all(theirs[0][2:])
