"""Environments as users write them, sound and otherwise."""

import sys
import time
from pathlib import Path

import dm_env
import gymnasium
import numpy as np
from dm_env import specs
from gymnasium import spaces


class Robot(gymnasium.Env):
    """Two cameras and proprioception, in buffers that it reuses. Everything shows the count.

    It appends each call to the file `diary`. `fault` names what goes wrong at step 7.
    """

    observation_space = spaces.Dict(
        {
            "cameras": spaces.Dict(
                {
                    "front view": spaces.Box(0, 255, (3, 16, 20), np.uint8),
                    "wrist": spaces.Box(0, 255, (18, 16), np.uint8),
                }
            ),
            "joints": spaces.Box(-np.inf, np.inf, (2, 2), np.float64),
        }
    )
    action_space = spaces.Box(np.float32([[0, -3]]), np.float32([[0.1, 5]]))

    def __init__(self, length=10, terminates=False, fault="", diary=""):
        self.length, self.terminates, self.fault, self.diary = length, terminates, fault, diary
        cameras = {"front view": np.zeros((3, 16, 20), "B"), "wrist": np.zeros((18, 16), "B")}
        self.buffers = {"cameras": cameras, "joints": np.zeros((2, 2))}
        self.note("make")

    def note(self, call):
        if self.diary:
            with open(self.diary, "a") as file:
                print(call, file=file)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.note("reset")
        self.count, self.goal = 0, self.np_random.uniform(-3, 5)
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.note(f"step {action.ravel().tolist()}")
        self.count += 1
        seen, reward, last = (
            self.observe(),
            -abs(action[0, 1] - self.goal),
            self.count == self.length,
        )
        if self.count == 7 and self.fault:
            seen = dict(seen)
            match self.fault:
                case "reward":
                    reward = np.nan
                case "nan":
                    seen["joints"] = np.full((2, 2), np.inf)
                case "shape":
                    seen["joints"] = np.zeros(3)
                case "type":
                    seen["cameras"] = {k: v / 255 for k, v in seen["cameras"].items()}
                case "key":
                    del seen["joints"]
                case "old":
                    return seen, reward, last, {}
                case "file":
                    Path("/no/such/calibration").read_text()
        info = {"success": self.count == 3, "count": np.int64(self.count), "note": "text"}
        info["parts"] = {"reach": 0.5}
        return seen, reward, last and self.terminates, last and not self.terminates, info

    def observe(self):
        for image in self.buffers["cameras"].values():
            image[...] = self.count % 256
        self.buffers["cameras"]["front view"][1, 2, 3] = 255
        self.buffers["joints"][...] = [[self.count % 256, self.goal], [0, 1]]
        return self.buffers

    def close(self):
        self.note("close")


class Aim(dm_env.Environment):
    """Episodes of one step: the reward is 1 less the action's distance from the bar's place."""

    def __init__(self):
        self.seed(0)

    def seed(self, seed):
        self.random = np.random.default_rng(seed)

    def reset(self):
        self.column = self.random.integers(2, 30)
        return dm_env.restart(self.observe(False))

    def step(self, action):
        miss = abs(action[0] - self.column) / 10
        return dm_env.termination(1 - miss, self.observe(miss < 0.2))

    def observe(self, hit):
        image = np.zeros((20, 32), np.uint8)
        image[:, self.column - 1 : self.column + 2] = 255
        return {"image": image, "log_hit": np.float32(hit)}

    def observation_spec(self):
        return {"image": specs.Array((20, 32), np.uint8), "log_hit": specs.Array((), np.float32)}

    def action_spec(self):
        return specs.BoundedArray((1,), np.float64, 0, 31)


class GatedAim(Aim):
    """In a background evaluator, it does not start until the file `gate` exists."""

    def __init__(self, gate):
        while Path(sys.argv[0]).stem == "background" and not Path(gate).exists():
            Path(f"{gate}.reached").touch()
            time.sleep(0.05)
        super().__init__()


def with_spaces(actions="box", observation="vector"):
    env = Robot()
    env.action_space = {
        "box": env.action_space,
        "discrete": spaces.Discrete(3),
        "integers": spaces.Box(0, 5, (2,), np.int64),
        "dict": spaces.Dict(arm=env.action_space),
        "unbounded": spaces.Box(-np.inf, np.inf, (2,)),
        "huge": spaces.Box(0, np.finfo("f").max, (2,)),
    }[actions]
    env.observation_space = {
        "vector": spaces.Box(0, 1, (3,)),
        "image": spaces.Box(0, 255, (16, 16, 3), np.uint8),
        "floats": spaces.Box(0, 1, (16, 16, 3)),
        "large": spaces.Box(0, 255, (720, 1280, 3), np.uint8),
        "text": spaces.Dict(goal=spaces.Text(5)),
    }[observation]
    return env


def cartpole():
    from dm_control import suite

    return suite.load("cartpole", "swingup", {"time_limit": 0.1})


def nothing():
    return 3
