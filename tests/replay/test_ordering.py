"""From the counting environment, through the store and the prefetcher, to an agent's transition."""

import contextlib

import jax
import numpy as np
import pytest

from drqv2.config.schema import EnvConfig, ReplayConfig
from drqv2.envs.factory import make_environment
from drqv2.replay.local import LocalReplay
from drqv2.replay.online import empty_position
from drqv2.sampling.draws import Draws
from drqv2.specs import BatchSpec


@pytest.mark.parametrize("n_step", [1, 3, 5])
def test_transitions_stay_inside_their_episode_and_only_time_limits_bootstrap(n_step, tmp_path):
    env = make_environment("counting", EnvConfig(image_size=8), "gl")
    position, draws = empty_position(env.spec, {}), Draws.of_one(BatchSpec(3000, n_step))
    replay = LocalReplay(tmp_path, position, env.spec, draws, ReplayConfig(lag=1), seed=0)
    lengths = {}
    with contextlib.closing(replay):
        for seed in range(60):
            env.seed(seed)
            replay.add(0, None, timestep := env.reset())
            while not timestep.last():
                action = timestep.observation["pixels"][0, 0, :2].astype(np.float32)
                replay.add(0, action, timestep := env.step(action))
            count, *tag = timestep.observation["pixels"][0, 0].tolist()
            lengths[tuple(tag)] = count
        batches = replay.take(1)["batch"].batch
        transition = jax.tree.map(lambda array: array[0], batches).n_step_transition(0.5)

    now, later = (
        np.asarray(observation["pixels"][:, 0, 0]).reshape(-1, 3, 3).astype(int)
        for observation in (transition.observation, transition.next_observation)
    )
    tags, start = now[:, 2, 1:], now[:, 2, 0]
    length = np.array([lengths[tuple(tag)] for tag in tags.tolist()])
    end = np.minimum(start + n_step, length)
    for stack, newest in ((now, start), (later, end)):
        assert (stack[:, :, 1:] == tags[:, None]).all()
        np.testing.assert_array_equal(stack[:, :, 0], np.maximum(newest[:, None] - [2, 1, 0], 0))
    np.testing.assert_array_equal(transition.action, now[:, 2, :2])
    rewards = sum(0.5**i * (start + i + 1) * (start + i < end) for i in range(n_step))
    np.testing.assert_allclose(transition.reward, rewards)
    terminated = (end == length) & (tags[:, 1] % 2 == 1)
    np.testing.assert_allclose(transition.discount, np.where(terminated, 0, 0.5 ** (end - start)))
    assert terminated.any() and np.any((end == length) & ~terminated)
    assert np.any(start == length - 1) and np.any(length < 3)
