"""Drawing every environment in one call, and GL's first frames."""

import contextlib

import numpy as np
import pytest

from drqv2.config.schema import Config, EnvConfig
from drqv2.envs import pool
from drqv2.envs.batch_pool import make_pool
from drqv2.envs.control import DmControl
from drqv2.envs.factory import make_environment
from drqv2.envs.worker import Worker
from drqv2.errors import PhysicsError, WorkerError

SMALL = EnvConfig(image_size=24, action_repeat=5)


# A reset moves and sizes the finger's target, which is a site. The cup has a tendon.
@pytest.mark.full
@pytest.mark.parametrize("task", ["finger_turn_easy", "cup_catch"])
def test_a_batch_shows_each_environment_as_it_would_be_drawn_alone(task):
    actions = np.random.default_rng(0).uniform(-1, 1, (3, 2)).astype(np.float32)
    config = Config(task=task, renderer="warp_batch", env=SMALL)
    with contextlib.closing(make_pool(config, 3)) as envs:
        firsts = envs.reset({0: 10, 1: 11, 2: 12})
        envs.begin_step({0: actions[0], 1: actions[1] * np.nan, 2: actions[2]})
        results = dict(envs.end_step())
        assert list(results) == [0, 1, 2] and isinstance(results[1], PhysicsError)
        seen = [firsts[0], results[0], firsts[2], results[2], envs.reset({1: 13})[1]]
        video, spec = envs.render(32), envs.spec
    with contextlib.closing(make_environment(task, SMALL, "warp")) as env:
        alone = [env.reset_with_seed(10), env.step(actions[0])]
        np.testing.assert_array_equal(video, env.render(32))
        alone += [env.reset_with_seed(12), env.step(actions[2]), env.reset_with_seed(13)]
        assert spec == env.spec
    np.testing.assert_equal(seen, alone)
    assert len({step.observation["pixels"].tobytes() for step in seen}) == 5


@pytest.mark.slow
@pytest.mark.gl
def test_a_worker_that_hangs_in_its_first_render_names_the_other_renderer(monkeypatch):
    send = Worker.send

    def hanging(self, *message):
        if message[0] != "render" or self._number == 0:
            send(self, *message)

    monkeypatch.setattr(Worker, "send", hanging)
    monkeypatch.setattr(Worker, "answers_within", _patient_but_for_the_lost_render)
    with pytest.raises(WorkerError, match=r"environment 1 hangs in its first render.*warp_batch"):
        make_pool(Config(task="cartpole_swingup", renderer="gl", env=SMALL), 2)


def _patient_but_for_the_lost_render(self, seconds, answers_within=Worker.answers_within):
    lost = self._number == 1 and seconds == pool._FIRST_FRAME_SECONDS
    return answers_within(self, 1 if lost else seconds)


@pytest.mark.slow
@pytest.mark.gl
@pytest.mark.parametrize("task", ["walker_walk", "reach_duplo"])  # The second rebuilds its model.
def test_a_smaller_shadow_map_reaches_gl_and_hardly_changes_the_picture(task):
    pictures = []
    for size in (0, 512):
        with contextlib.closing(DmControl(task, "gl", shadow_size=size)) as env:
            for seed in range(2):
                env.seed(seed)
                env.reset()
                picture = env.render(84)
            assert (env.physics.contexts.mujoco.ptr.shadowSize == 512) == bool(size)
            pictures.append(picture.astype(int))
    assert 0 < np.abs(pictures[0] - pictures[1]).mean() < 1
