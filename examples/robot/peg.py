"""A simulated arm that must put a peg into a socket, whose place shows only in two cameras.

drqv2 record --task=examples.robot.peg:make --env.arguments.operator=teacher --output=demos
"""

from pathlib import Path

import gymnasium
import mujoco
import numpy as np
from gymnasium import spaces

from examples.robot.operators import with_operator

SIDE = 32  # Of each image, in pixels.
STRIDE = 0.01  # The most that one action moves the peg along each axis, in metres.
LOW, HIGH = np.array([-0.1, -0.1, 0.0]), np.array([0.1, 0.1, 0.1])  # Where the peg's tip may go.
_LINK, _BASE, _SOCKET_HEIGHT = 0.25, -0.35, 0.03


def make(operator="none", **options):
    """`operator` is one of those in operators.py, and the `options` are `Peg`'s."""
    return with_operator(Peg(**options), operator)


class Peg(gymnasium.Env):
    """An action moves the peg along x, y and z, and takes 0.1 s. It fits with 6 mm to spare."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    render_mode = "rgb_array"
    action_space = spaces.Box(-1, 1, (3,))
    observation_space = spaces.Dict(
        front=spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8),
        wrist=spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8),
        tip=spaces.Box(-2, 2, (3,)),
    )

    def __init__(self, steps=100, rewarded=True, blank=False):
        """Unless it is `rewarded`, it has no sensor of success, like most real tasks."""
        self.steps, self.rewarded, self.blank = steps, rewarded, blank
        self.model = mujoco.MjModel.from_xml_path(str(Path(__file__).with_suffix(".xml")))
        self.data = mujoco.MjData(self.model)
        self.renderers = {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        mujoco.mj_resetData(self.model, self.data)
        self.data.mocap_pos[0, :2] = self.np_random.uniform(-0.06, 0.06, 2)
        start = self.np_random.uniform([-0.08, -0.08, 0.07], [0.08, 0.08, 0.1])
        self.data.qpos[:] = self.data.ctrl[:] = joints_at(start)
        mujoco.mj_forward(self.model, self.data)
        self.steps_left = self.steps
        return self.observe(), {}

    def step(self, action):
        self.data.ctrl[:] = joints_at(np.clip(self.tip + STRIDE * action, LOW, HIGH))
        mujoco.mj_step(self.model, self.data, nstep=25)
        mujoco.mj_forward(self.model, self.data)
        self.steps_left -= 1
        gap = self.tip - self.data.mocap_pos[0]
        success = bool(np.abs(gap[:2]).max() < 0.016 and gap[2] < 0.01)
        done = success and self.rewarded
        return self.observe(), float(done), done, not self.steps_left, {"success": success}

    @property
    def tip(self):
        return self.data.site("tip").xpos.copy()

    def observe(self):
        images = {name: self.picture(name, SIDE) * (not self.blank) for name in ("front", "wrist")}
        return images | {"tip": np.float32(2 * (self.tip - LOW) / (HIGH - LOW) - 1)}

    def render(self):
        return self.picture("front", 256)

    def picture(self, camera, side):
        if side not in self.renderers:
            self.renderers[side] = mujoco.Renderer(self.model, side, side)
        self.renderers[side].update_scene(self.data, camera)
        return self.renderers[side].render()

    def close(self):
        while self.renderers:
            self.renderers.popitem()[1].close()

    def advice(self, miss=(0, 0)):
        """For a scripted operator: the best action, and how far there is still to go."""
        gap = self.data.mocap_pos[0] + [*miss, 0] - self.tip
        aside, height = np.linalg.norm(gap[:2]), -gap[2]
        is_inside = height < _SOCKET_HEIGHT - 0.003 and aside < 0.02
        way = np.linalg.norm([aside, _SOCKET_HEIGHT - height]) + _SOCKET_HEIGHT
        if aside > 0.004 and not is_inside:  # First to just above the hole.
            gap[2] += _SOCKET_HEIGHT + 0.01
            gap[:2] *= height > _SOCKET_HEIGHT - 0.003
        return np.clip(gap / STRIDE, -1, 1), height if is_inside else way


def joints_at(tip):
    x, y, z = tip - [_BASE, 0, 0]
    bend = np.arccos(np.hypot(x, y) / (2 * _LINK))
    shoulder = np.arctan2(y, x) - bend
    return [shoulder, 2 * bend, -shoulder - 2 * bend, z]
