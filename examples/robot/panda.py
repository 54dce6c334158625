"""gym-hil's Panda, which must lift a cube from a random place. It runs under --env.python."""

import gymnasium
import mujoco
import numpy as np
from gym_hil.mujoco_gym_env import GymRenderingSpec
from gym_hil.wrappers.factory import make_env
from gymnasium import spaces

from examples.robot.operators import with_operator

SIDE, STRIDE = 32, 0.025


def make(operator="none"):
    env = make_env(
        "gym_hil/PandaPickCubeBase-v0",
        reset_delay_seconds=0,
        image_obs=True,
        random_block_position=True,
        render_spec=GymRenderingSpec(height=SIDE, width=SIDE),
    )
    simplify_looks(env.unwrapped.model)
    return with_operator(gymnasium.wrappers.TimeLimit(Panda(env), 100), operator)


def simplify_looks(model):
    """Without a GPU, shadows and fine meshes would take half a second in each step."""
    model.light_castshadow[:] = 0
    for geom in np.flatnonzero(model.geom_type == mujoco.mjtGeom.mjGEOM_MESH):
        if model.body(model.geom_bodyid[geom]).name.startswith(("link", "base")):
            is_hull = (
                model.geom_group[geom] == 3 and model.mesh_facenum[model.geom_dataid[geom]] < 999
            )
            model.geom_group[geom] = 2 if is_hull else 3  # The cameras show group 2.


class Panda(gymnasium.Wrapper):
    """An action moves the hand along x, y and z. Its last number, from 0 to 2, shuts the hand."""

    def __init__(self, env):
        super().__init__(env)
        cameras = env.observation_space["pixels"].spaces
        self.observation_space = spaces.Dict({**cameras, "hand": spaces.Box(-9, 9, (4,))})

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            np.random.seed(seed)  # noqa: NPY002 - gym-hil places the cube with this generator.
        observation, info = self.env.reset(seed=seed)
        return self.seen(observation), info

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self.seen(observation), reward, terminated, truncated, {"success": info["succeed"]}

    def seen(self, observation):
        grip, *place = observation["agent_pos"][-4:]
        hand = [*(place - np.array([0.4, 0, 0.1])) / 0.15, grip / 127.5 - 1]
        return observation["pixels"] | {"hand": np.float32(hand)}

    def render(self):
        return self.env.render()[0]

    def advice(self, miss=(0, 0)):
        """For a scripted operator: the best action, and how far there is still to go."""
        data, is_shut = self.unwrapped.data, self.unwrapped.get_gripper_pose()[0] > 127
        cube = np.add(data.sensor("block_pos").data, [*miss, 0])
        hand = data.sensor("2f85/pinch_pos").data
        aside, above = np.linalg.norm((cube - hand)[:2]), (hand - cube)[2]
        is_near = aside < 0.02 and above < 0.02
        if is_near and is_shut:
            goal, grip, way = np.add(cube, [0, 0, 0.1]), 2, 0.15 - cube[2]
        else:
            goal = np.add(cube, [0, 0, 0.06 * (aside > 0.015)])
            grip, way = 2 * (is_near and above < 0.01), 0.15 + np.hypot(aside, above)
        move = np.clip((goal - data.mocap_pos[0]) / STRIDE, -1, 1)
        return np.array([*move, grip]), way
