"""For each task that `auto` gives to Warp."""

import contextlib

import numpy as np
import pytest

from drqv2.envs.control import DmControl
from drqv2.envs.gl import GLRenderer
from drqv2.envs.tasks import WARP_TASKS

pytestmark = pytest.mark.gl


def psnr(one, other):
    return 10 * np.log10(255**2 / np.mean(np.square(one.astype(float) - other)))


def warm(image):
    """Bodies and targets are orange or red, and the rest of every scene is blue."""
    return image[..., 0].astype(int) > image[..., 2].astype(int) + 15


@pytest.mark.parametrize("task", WARP_TASKS)
def test_warp_shows_what_gl_shows(task):
    with contextlib.closing(DmControl(task, "warp")) as env:
        gl, random = GLRenderer(env.physics, camera=0), np.random.default_rng(0)
        for seed in range(4):
            env.seed(seed)
            env.reset()
            for _ in range(10 * seed):
                env.step(random.uniform(-1, 1, env.action_spec().shape))
            ours, theirs = env.render(84), gl.render(env.physics, 84)
            # Warp draws no reflections, and lights the reacher's floor more brightly.
            assert psnr(ours, theirs) > (19 if task.startswith("reacher") else 27)
            overlap = np.sum(warm(ours) & warm(theirs)) / np.sum(warm(ours) | warm(theirs))
            assert overlap > 0.7


@pytest.mark.parametrize("task", WARP_TASKS)
def test_no_goal_is_a_site_or_tendon_and_each_target_shows_where_gl_has_it(task):
    with contextlib.closing(DmControl(task, "warp")) as env:
        physics, gl = env.physics, GLRenderer(env.physics, camera=0)
        model = physics.model
        shown_sites = (model.site_group <= 2) & (model.site_rgba[:, 3] > 0)
        assert model.ntendon == 0 and not shown_sites.any()

        targets = [i for i in range(model.ngeom) if "target" in model.id2name(i, "geom")]
        assert bool(targets) == task.startswith("reacher")
        for seed in range(4):
            for target in targets:
                env.seed(seed)
                env.reset()
                drawn = env.render(84), gl.render(physics, 84)
                physics.data.geom_xpos[target, 2] = -10  # Under the floor.
                hidden = env.render(84), gl.render(physics, 84)
                ours, theirs = (warm(a) & ~warm(b) for a, b in zip(drawn, hidden, strict=True))
                assert theirs.sum() >= 4
                assert np.sum(ours & theirs) / np.sum(ours | theirs) > 0.6
