"""Any LeRobot arm whose motors take positions, as a Gymnasium environment with no reward.

It has never moved a real arm. Copy it, and change `make` to suit yours.
"""

import time

import gymnasium
import numpy as np
from gymnasium import spaces

from examples.robot.operators import Keyboard

SIDE = 32


def make(port, name, cameras, home, rate=10):
    """`name` is the id under which the arm was calibrated, and `cameras` are OpenCV's numbers.

    `home` has each motor's position at the start of an episode.
    """
    from lerobot.cameras.opencv import OpenCVCameraConfig
    from lerobot.robots.so_follower import SO101Follower, SO101FollowerConfig

    cameras = {
        f"camera{number}": OpenCVCameraConfig(number, fps=30, width=640, height=480)
        for number in cameras
    }
    config = SO101FollowerConfig(port=port, id=name, cameras=cameras, max_relative_target=5.0)
    env = Keyboard(LeRobotArm(SO101Follower(config), home, rate))
    env.unwrapped.robot.connect(calibrate=False)  # Last, so that no failure leaves it connected.
    return env


class LeRobotArm(gymnasium.Env):
    """An action moves each motor by up to `stride`, within `reach` of its `home`."""

    render_mode = "rgb_array"

    def __init__(self, robot, home, rate, stride=2.0, reach=30.0, steps=100):
        self.robot, self.motors = robot, list(robot.action_features)
        self.period, self.stride, self.reach, self.steps = 1 / rate, stride, reach, steps
        features = robot.observation_features.items()
        self.cameras = [name for name, x in features if isinstance(x, tuple) and x[2] == 3]
        images = dict.fromkeys(self.cameras, spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8))
        self.action_space = spaces.Box(-1, 1, (len(self.motors),))
        self.observation_space = spaces.Dict(images | {"joints": self.action_space})
        self.home = np.array(home, float).reshape(len(self.motors))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if np.abs(self.read() - self.home).max() > self.reach + self.stride:
            raise ValueError(f"The arm is at {self.positions}. Bring it within reach of its home.")
        for _ in range(int(self.reach / self.stride) + 5):
            self.move(np.clip(self.home - self.read(), -self.stride, self.stride))
        input("Set up the scene, and press Enter.")
        self.steps_left = self.steps
        return self.observe(), {}

    def step(self, action):
        self.move(self.stride * action)
        self.steps_left -= 1
        return self.observe(), 0.0, False, not self.steps_left, {}

    def move(self, change):
        goal = np.clip(self.positions + change, self.home - self.reach, self.home + self.reach)
        self.robot.send_action(dict(zip(self.motors, goal.tolist(), strict=True)))
        time.sleep(0.8 * self.period)  # So that the next observation shows what the action did.

    def read(self):
        self.newest = self.robot.get_observation()
        self.positions = np.array([self.newest[name] for name in self.motors])
        return self.positions

    def observe(self):
        joints = np.float32((self.read() - self.home) / self.reach)
        return {name: shrunk(self.newest[name]) for name in self.cameras} | {"joints": joints}

    def render(self):
        return self.newest[self.cameras[0]]

    def close(self):
        if self.robot.is_connected:
            self.robot.disconnect()


def shrunk(image):
    """The middle square, with each block of pixels averaged. Crop to your task here."""
    block = min(image.shape[:2]) // SIDE
    top, left = ((length - block * SIDE) // 2 for length in image.shape[:2])
    square = image[top : top + block * SIDE, left : left + block * SIDE]
    return np.uint8(square.reshape(SIDE, block, SIDE, block, 3).mean(axis=(1, 3)).round())
