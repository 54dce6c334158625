"""For each task that Warp may draw."""

import contextlib

import numpy as np
import pytest

from drqv2.config.paper_tasks import PAPER_TASKS
from drqv2.envs.control import DmControl
from drqv2.envs.rendering.gl import GLRenderer
from drqv2.envs.tasks import WARP_TASKS

pytestmark = pytest.mark.gl

# Warp draws no reflections, lights the reacher's floor more brightly, and shades meshes otherwise.
LEAST_PSNR = {"reacher": 19, "reach": 23}


def psnr(one, other):
    return 10 * np.log10(255**2 / np.mean(np.square(one.astype(float) - other)))


def warm(image):
    """Bodies and targets are orange or red, and the rest of every scene is blue."""
    return image[..., 0].astype(int) > image[..., 2].astype(int) + 15


def overlap(one, other):
    return np.sum(one & other) / np.sum(one | other)


def test_the_papers_tasks_are_all_among_them():
    assert len(PAPER_TASKS) == 24 and set(PAPER_TASKS) <= set(WARP_TASKS)


@pytest.mark.full
@pytest.mark.parametrize("task", WARP_TASKS)
def test_warp_shows_what_gl_shows(task):
    with contextlib.closing(DmControl(task, "warp")) as env:
        gl, random = GLRenderer(env.physics, env.camera), np.random.default_rng(0)
        actions = env.action_spec()
        for seed in range(4):
            env.seed(seed)
            env.reset()
            for _ in range(10 * seed):
                env.step(random.uniform(actions.minimum, actions.maximum, actions.shape))
            ours, theirs = env.render(84), gl.render(env.physics, 84)
            assert psnr(ours, theirs) > LEAST_PSNR.get(task.split("_")[0], 27)
            assert overlap(warm(ours), warm(theirs)) > 0.7


@pytest.mark.full
@pytest.mark.parametrize(
    ("task", "kind", "name"),
    [
        ("reacher_easy", "geom", "target"),
        ("reacher_hard", "geom", "target"),
        ("finger_turn_easy", "site", "target"),
        ("finger_turn_hard", "site", "target"),
        ("finger_turn_hard", "site", "tip"),
        ("cup_catch", "tendon", "string"),
    ],
)
def test_each_goal_and_string_shows_where_gl_has_it(task, kind, name):
    with contextlib.closing(DmControl(task, "warp")) as env:
        physics, gl = env.physics, GLRenderer(env.physics, env.camera)
        size = 336 if kind == "tendon" else 168  # A string is thinner than a pixel at 84.
        for seed in range(3):
            env.seed(seed)
            env.reset()
            drawn = env.render(size), gl.render(physics, size)
            if kind == "tendon":
                physics.data.wrap_xpos[:, 2::3] -= 10  # Under the floor.
            else:
                getattr(physics.named.data, f"{kind}_xpos")[name][2] = -10
            hidden = env.render(size), gl.render(physics, size)
            changes = (
                np.abs(a.astype(int) - b).max(-1) for a, b in zip(drawn, hidden, strict=True)
            )
            ours, theirs = (change > change.max() / 3 for change in changes)
            assert theirs.sum() >= 4 and overlap(ours, theirs) > 0.6
