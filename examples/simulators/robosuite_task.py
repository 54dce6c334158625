"""robosuite's tasks as Gymnasium environments. docs/guides/simulators.md has the commands."""

import importlib
import os
from unittest import mock

import gymnasium
import numpy as np

# On import, robosuite mistakes EGL's number for a card for CUDA's, and refuses one that differs.
with mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES=""):
    robosuite = importlib.import_module("robosuite")


class Robosuite(gymnasium.Env):
    """The agent gets the robot's state, and the image of `camera` or else the objects' states."""

    def __init__(self, name="Lift", robot="Panda", camera="", size=84, horizon=500):
        self.env = robosuite.make(
            name,
            robots=robot,
            reward_shaping=True,
            horizon=horizon,
            has_offscreen_renderer=bool(camera),
            use_camera_obs=bool(camera),
            use_object_obs=not camera,
            camera_names=camera or "agentview",
            camera_heights=size,
            camera_widths=size,
        )
        self.keys = {"robot": "robot0_proprio-state"}
        self.keys |= {"image": f"{camera}_image"} if camera else {"objects": "object-state"}
        self.action_space = gymnasium.spaces.Box(*np.float32(self.env.action_spec))
        spaces = {}
        for key, array in self.observe(self.env.reset()).items():
            low, high = (0, 255) if key == "image" else (-np.inf, np.inf)
            spaces[key] = gymnasium.spaces.Box(low, high, array.shape, array.dtype)
        self.observation_space = gymnasium.spaces.Dict(spaces)

    def observe(self, everything):
        seen = {ours: everything[theirs] for ours, theirs in self.keys.items()}
        if "image" in seen:
            seen["image"] = seen["image"][::-1]  # GL's rows run from the bottom up.
        return seen

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:  # In place, since the objects' samplers hold the same generator.
            self.env.rng.bit_generator.state = np.random.default_rng(seed).bit_generator.state
        return self.observe(self.env.reset()), {}

    def step(self, action):
        everything, reward, out_of_time, _ = self.env.step(action)
        info = {"success": bool(self.env._check_success())}
        return self.observe(everything), reward, False, out_of_time, info

    def close(self):
        self.env.close()
