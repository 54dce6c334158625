"""A Gymnasium environment with a camera and proprioception: push a dot onto a goal.

drqv2 train --task=own_environment:Reach --preset=quick --env.arguments.radius=0.2
python own_environment.py [FRAMES]
"""

import sys

import gymnasium
import numpy as np
from gymnasium import spaces

import drqv2


class Reach(gymnasium.Env):
    """The agent gets the dot's position as numbers, but must find the goal in the image."""

    observation_space = spaces.Dict(
        camera=spaces.Box(0, 255, (24, 32, 3), np.uint8), position=spaces.Box(-1, 1, (2,))
    )
    action_space = spaces.Box(-0.2, 0.2, (2,))

    def __init__(self, radius=0.15, steps=20):
        self.radius, self.steps = radius, steps

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.uniform(-0.8, 0.8, (2, 2))
        self.steps_left = self.steps
        return self.observe(), {}

    def step(self, action):
        self.position = np.clip(self.position + action, -1, 1)
        self.steps_left -= 1
        distance = np.linalg.norm(self.position - self.goal)
        info = {"success": distance < self.radius}  # Logged, and never shown to the agent.
        return self.observe(), 1 - min(distance, 1), False, self.steps_left == 0, info

    def observe(self):
        x, y = np.meshgrid(np.linspace(-1, 1, 32), np.linspace(-1, 1, 24))
        camera = np.zeros((24, 32, 3), np.uint8)
        for colour, place in enumerate((self.goal, self.position)):
            camera[..., colour] = 255 * np.exp(-20 * ((x - place[0]) ** 2 + (y - place[1]) ** 2))
        return {"camera": camera, "position": self.position.astype(np.float32)}


if __name__ == "__main__":
    frames = int(sys.argv[1]) if sys.argv[1:] else 10_000
    settings = {"task": "own_environment:Reach", "preset": "quick", "frames": frames}
    policy = drqv2.load_policy(drqv2.train(drqv2.make_config(settings)))

    env, truncated = Reach(), False
    observation, _ = env.reset(seed=0)
    while not truncated:
        observation, _, _, truncated, info = env.step(policy(observation))
    print("The policy", "reached" if info["success"] else "missed", "the goal.")
