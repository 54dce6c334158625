"""The rewards stay dm_control's own, to the last bit."""

import contextlib
import importlib
import types

import numpy as np
import pytest

from drqv2.envs import tasks
from drqv2.envs.control import DmControl
from drqv2.envs.tolerance import speed_up
from tests.support.tiers import with_a_few


@pytest.fixture
def rewards():
    tasks.suite_tasks()
    return importlib.import_module("dm_control.utils.rewards")


@pytest.mark.parametrize("sigmoid", ["gaussian", "linear", "quadratic", "long_tail"])
def test_it_gives_the_same_value_of_the_same_type(sigmoid, rewards):
    speed_up(domain := types.SimpleNamespace(rewards=rewards))
    assert domain.rewards.tolerance is not rewards.tolerance
    random = np.random.default_rng(0)
    for number in [*random.normal(0, 2, 1500), 0.0, -1.0, np.inf, np.nan]:
        bounds = [(0, 0), (-1, 0.5), (1.2, np.inf)][random.integers(3)]
        rest = bounds, [0, 2, 0.7][random.integers(3)], sigmoid, [0.1, 0.5][random.integers(2)]
        for x in (np.float64(number), float(number), np.array([number]), np.full(2, number)):
            with np.errstate(invalid="ignore"):
                ours, theirs = domain.rewards.tolerance(x, *rest), rewards.tolerance(x, *rest)
            assert type(ours) is type(theirs) and np.array_equal(ours, theirs, equal_nan=True)


@pytest.mark.parametrize(
    "task",
    with_a_few([x for x in tasks.WARP_TASKS if x != "reach_duplo"], slow=["cartpole_swingup"]),
)
def test_an_episodes_rewards_are_those_of_the_suite(task, rewards, monkeypatch):
    def play(env):
        env.seed(0)
        env.reset()
        actions = np.random.default_rng(0).uniform(-1, 1, (125, *env.action_spec().shape))
        return [env.step(action).reward for action in np.repeat(actions, 8, axis=0)]

    with contextlib.closing(DmControl(task, "warp")) as env:
        ours = play(env)
        domain = importlib.import_module(f"dm_control.suite.{tasks.suite_tasks()[task][0]}")
        monkeypatch.setattr(domain, "rewards", rewards, raising=False)
        assert ours == play(env)
