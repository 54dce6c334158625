"""Gymnasium environments of a few numbers, whose right scores are known."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict


class Point(gymnasium.Env):
    """Its parts come in the `order` that is given. The best action is the goal's first number."""

    action_space = Box(-1, 1, (1,))

    def __init__(self, order="hand,goal", steps=5, goal="goal", api_token=""):
        self.sizes = {
            goal if key == "goal" else key: 1 + (key == "hand") for key in order.split(",")
        }
        self.observation_space = Dict([(key, Box(-1, 1, (n,))) for key, n in self.sizes.items()])
        self.steps, self.goal = steps, goal

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        place, self.count = self.np_random.uniform(-0.8, 0.8), 0
        self.seen = {
            key: np.full(n, place if n == 1 else 0.3, "f") for key, n in self.sizes.items()
        }
        return self.seen, {}

    def step(self, action):
        self.count += 1
        reward = -abs(float(action[0] - self.seen[self.goal][0]))
        return self.seen, reward, False, self.count == self.steps, {}


class TwoTasks(Point):
    """Each episode is of one of two tasks, and always solves it."""

    def step(self, action):
        task = "push" if self.seen["goal"][0] > 0 else "pull"
        return self.seen, 1.0, True, False, {f"{task}_solved": True}


class Paying(Point):
    """1 for each step. With 0 `steps`, it never ends."""

    def step(self, action):
        seen, _, *rest = super().step(action)
        return seen, 1.0, *rest


def limited(steps):
    return gymnasium.wrappers.TimeLimit(Paying(steps=0), steps)


class Noting(Point):
    """As a robot, which must not be moved unasked."""

    calls = []  # noqa: RUF012

    def reset(self, **options):
        self.calls.append("reset")
        return super().reset(**options)

    def step(self, action):
        self.calls.append("step")
        return super().step(action)


class Guarded(Point):
    def __init__(self, api_token):
        if api_token not in ("FIRST-SECRET", "SECOND-SECRET"):
            raise ValueError(f"{api_token} is not valid")
        super().__init__()
