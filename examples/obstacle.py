"""A point that must get past a wall. A script turns left or right, after 0 to 3 steps.

drqv2 record --task=examples.obstacle:Obstacle --observation=state --env.arguments.teacher=true \\
    --episodes=200 --output=both_ways
"""

import gymnasium
import numpy as np
from gymnasium import spaces

STRIDE, HALF_WIDTH, GOAL = np.array([0.1, 0.05]), 0.38, np.array([0, 0.5])


class Obstacle(gymnasium.Env):
    """The wall lies along y = 0. Touching it ends the episode, and so does reaching the goal."""

    action_space, observation_space = spaces.Box(-1, 1, (2,)), spaces.Box(-2, 2, (2,))

    def __init__(self, teacher=False):
        self.teacher = teacher

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = np.array([self.np_random.uniform(-0.02, 0.02), -0.38])
        self.side, self.turns_at = self.np_random.choice([-1, 1]), self.np_random.integers(4)
        self.steps = 0
        return np.float32(self.place), {}

    def step(self, action):
        info = {}
        if self.teacher:
            is_going_round = self.steps >= self.turns_at and self.place[1] < 0.05
            aim = np.array([0.6 * self.side, 0.5]) if is_going_round else GOAL
            action = np.clip((aim - self.place) / STRIDE, -1, 1)
            action = info["intervene_action"] = np.clip(self.np_random.normal(action, 0.1), -1, 1)
        self.place = np.clip(self.place + STRIDE * action, -2, 2)
        self.steps += 1
        crashed = bool((np.abs(self.place) < [HALF_WIDTH, 0.03]).all())
        success = bool(np.linalg.norm(self.place - GOAL) < 0.1)
        info |= {"success": success, "crashed": crashed}
        return np.float32(self.place), float(success), success or crashed, self.steps == 50, info
