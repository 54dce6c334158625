"""Environments with the habits of real simulators. Each has episodes of five steps."""

import multiprocessing
import os
import random
import subprocess
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Walk(gymnasium.Env):
    """It shows the step and a number that the seed draws, which is also the reward."""

    observation_space, action_space = spaces.Box(-9, 9, (2,)), spaces.Box(-1, 1, (1,))
    x_at_most = 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.x = 0, self.draw()
        return self.seen(), {}

    def draw(self):
        return self.np_random.uniform(0, self.x_at_most)

    def seen(self):
        return np.float32([self.t, self.x])

    def step(self, action):
        self.t += 1
        return self.seen(), float(self.x), False, self.t == 5, {}


class SharesItsProcess(Walk):
    """Like a GL context, the count of steps is the process's, and not the instance's."""

    t = property(lambda _: SHARED["t"], lambda _, t: SHARED.update(t=t))


SHARED = {}


class SeededByMethod(Walk):
    def seed(self, seed):
        self.random = np.random.default_rng(seed)

    def draw(self):
        return self.random.uniform()


class Unseeded(Walk):
    def __init__(self, source="own"):
        draws = {"own": np.random.default_rng().uniform, "random": random.random}
        self.draw = draws.get(source, np.random.uniform)


class SeedsTheGlobalGenerator(Walk):
    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)  # noqa: NPY002
        return super().reset(seed=seed)

    def draw(self):
        return np.random.uniform()  # noqa: NPY002


def with_statistics(wrapper):
    return getattr(gymnasium.wrappers, wrapper)(Walk())


class Restarting(Walk):
    metadata, render_mode = {"render_modes": ["rgb_array"]}, "rgb_array"

    def __init__(self, key=""):
        self.key = key

    def step(self, action):
        seen, reward, terminated, truncated, info = super().step(action)
        if truncated:
            info = {self.key: seen, "final_info": {"goal": 1}} if self.key else {}
            seen = self.reset()[0]
        return seen, reward, terminated, truncated, info

    def render(self):
        return np.full((16, 16, 3), self.t, np.uint8)


class Far(Walk):
    """Its number lies from 400 to 420, and the best action tells where."""

    observation_space = spaces.Box(np.float32([-np.inf, 400]), np.float32([np.inf, 420]))

    def draw(self):
        return self.np_random.uniform(400, 420)

    def step(self, action):
        seen, _, *rest = super().step(action)
        return seen, -abs(float(action[0]) - (self.x - 410) / 12), *rest


class Depth(Walk):
    observation_space = spaces.Dict(
        depth=spaces.Box(0, np.inf, (16, 16)), rgb=spaces.Box(0, 1, (3, 16, 16))
    )

    def seen(self):
        depth = np.full((16, 16), 1.0 + self.t, np.float32)
        depth[0, 0] = np.inf
        return {"rgb": np.full((3, 16, 16), 0.2, np.float32), "depth": depth}


class Chatty(Walk):
    def step(self, action):
        info = {"cost": 1.0, "cost_sum": float(self.t + 1), "Cost": 2, "a b": 3, "a": {"b": 4}}
        return *super().step(action)[:4], info | {"Frame": 5, "env_Frame": 6}


class WithChildren(Walk):
    """Writes how its two children ended."""

    def __init__(self, diary):
        self.diary, self.program = diary, subprocess.Popen(["sleep", "100"])
        self.fork = multiprocessing.get_context("fork").Process(target=time.sleep, args=[100])
        self.fork.start()
        time.sleep(0.2)  # Python drops a signal that comes while a fork is starting.

    def close(self):
        self.program.terminate()
        self.fork.terminate()
        self.fork.join(3)
        with open(self.diary, "a") as file:
            print(self.program.wait(3), self.fork.exitcode, file=file)


class Quitting(Walk):
    """At its 50th step it does `what`."""

    def __init__(self, what, sign=""):
        self.what, self.sign, self.steps = what, sign, 0

    def step(self, action):
        self.steps += 1
        print("A step.", flush=True)
        if self.steps == 50 and self.what == "exit":
            raise SystemExit(0)
        if self.steps == 50 and self.what == "vanish":
            os._exit(0)
        if self.steps == 50 and self.what == "hang":
            Path(self.sign).touch()
            os.system("sleep 60")  # C's own wait, which no signal cuts short.
        return super().step(action)


class Throttle(Walk):
    def __init__(self, high=1):
        self.action_space = spaces.Box(0, high, (1,))


def diverging():
    from dm_control import suite

    env, steps = suite.load("cartpole", "swingup", {"time_limit": 0.2}), iter(range(1, 10**6))
    before_step = env.task.before_step

    def blowing_up(action, physics):
        before_step(action, physics)
        if next(steps) == 30:
            physics.data.qvel[:] = 1e30

    env.task.before_step = blowing_up
    return env


class Wrapped(gymnasium.Wrapper):
    def __init__(self, render_mode=None):
        super().__init__(Restarting())


gymnasium.register("Wrapped-v3", Wrapped, disable_env_checker=True)
gymnasium.register("Suite/Walk", lambda: Walk(), disable_env_checker=True)
gymnasium.register("Bare", Walk, disable_env_checker=True)
