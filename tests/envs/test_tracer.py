"""Our tracer against mujoco-warp, whose pictures it must give bit for bit."""

import contextlib

import numpy as np
import pytest

from drqv2.envs.control import DmControl, warp_renderer
from drqv2.envs.rendering import tracer
from drqv2.envs.rendering.shifts import Shifts
from drqv2.envs.rendering.tracer import Tracer, can_trace
from drqv2.envs.tasks import WARP_TASKS
from tests.support.tiers import with_a_few

TRACED = [task for task in WARP_TASKS if task != "reach_duplo"]


def moments(env, count):
    random, actions = np.random.default_rng(0), env.action_spec()
    for moment in range(count):
        if moment % 25 == 0:
            env.seed(moment)
            env.reset()
        yield
        action = random.uniform(actions.minimum, actions.maximum, actions.shape)
        for _ in range(8):
            env.step(action)


@pytest.mark.parametrize("task", with_a_few(TRACED, slow=["quadruped_walk"]))
def test_its_pictures_and_its_geoms_are_mujoco_warps(task):
    with contextlib.closing(DmControl(task, "warp")) as env:
        library = warp_renderer().WarpRenderer(env.stage, env.camera)
        assert isinstance(env._renderer, Tracer) and env.describe_renderer() == library.description
        for size, count in ((32, 200), (84, 10), (21, 5)):
            for _ in moments(env, count):
                np.testing.assert_array_equal(env.render(size), library.render(env.physics, size))
        ours, theirs = (each.geoms(env.physics, 30) for each in (env._renderer, library))
        assert len(np.unique(ours)) > 1 and np.array_equal(ours, theirs)


@pytest.mark.full
@pytest.mark.parametrize(("task", "camera"), [("walker_walk", "1"), ("quadruped_walk", "3")])
def test_so_they_are_from_other_places_and_in_other_colours(task, camera):
    with contextlib.closing(DmControl(task, "warp", camera, shifts=Shifts(1, 1, ""))) as env:
        library = warp_renderer().WarpRenderer(env.stage, env.camera)
        for _ in moments(env, 200):
            with env._shifted():
                theirs = library.render(env.physics, 32)
            np.testing.assert_array_equal(env.render(32), theirs)


def test_a_scene_of_nans_is_drawn_without_a_crash():
    with contextlib.closing(DmControl("cartpole_swingup", "warp")) as env:
        env.reset()
        sound, data = env.render(16), env.physics.data
        for array in (data.geom_xpos, data.cam_xmat):
            array[...] = np.nan
            assert not np.array_equal(env.render(16), sound)


@pytest.mark.parametrize("task", ["reach_duplo", "quadruped_escape"])
def test_meshes_and_hills_are_left_to_mujoco_warp(task):
    with contextlib.closing(DmControl(task, "warp")) as env:
        assert not can_trace(env.physics.model.ptr, env.camera)


@pytest.mark.full
def test_if_it_cannot_be_built_mujoco_warp_draws_the_same(monkeypatch):
    def picture():
        with contextlib.closing(DmControl("cartpole_swingup", "warp")) as env:
            env.reset()
            return env.render(32), isinstance(env._renderer, Tracer)

    ours, traced = picture()
    monkeypatch.setattr(tracer, "_functions", tracer._functions.__wrapped__)
    monkeypatch.setattr(tracer, "build", lambda *_: 1 / 0)
    theirs, still_traced = picture()
    assert traced and not still_traced and np.array_equal(ours, theirs)
