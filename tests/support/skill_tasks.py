"""Small tasks with goals, and with keys that only a critic may see."""

from typing import NamedTuple

import gymnasium
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

GOALS, SECRET, JAX_SECRET = (f"{__name__}:{name}" for name in ("Goals", "Secret", "JaxSecret"))
PLANE = spaces.Box(-1, 1, (2,))
NEAR = 0.15


class Goals(gymnasium.Env):
    """A point must come near a goal. With `ends`, that ends the episode."""

    action_space = PLANE
    observation_space = spaces.Dict(achieved_goal=PLANE, desired_goal=PLANE, observation=PLANE)

    def __init__(self, ends=False, scale=1, batched=True, reads_info=False, judges=True):
        self.ends, self.scale, self.batched, self.reads_info = ends, scale, batched, reads_info
        if not judges:
            self.compute_reward = None

    def compute_reward(self, achieved, desired, info):
        penalty = (
            info["effort"] if self.reads_info else 0 if self.batched else info.get("effort", 0)
        )
        distance = np.linalg.norm(achieved - desired, axis=-1 if self.batched else None)
        return (distance < NEAR) - 1.0 - penalty

    def compute_terminated(self, achieved, desired, info):
        return bool(self.ends and np.linalg.norm(achieved - desired) < NEAR)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = np.float32(self.np_random.uniform(-1, 1, (2, 2)))
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.place, self.steps = np.clip(self.place + 0.2 * action, -1, 1), self.steps + 1
        reward = (np.linalg.norm(self.place - self.goal) < NEAR) - 1.0
        ended, info = bool(self.ends and not reward), {"success": not reward}
        return self.observe(), self.scale * reward, ended, self.steps == 20, info

    def observe(self):
        return {"achieved_goal": self.place, "desired_goal": self.goal, "observation": self.place}


class Secret(gymnasium.Env):
    """Each step's reward is its secret, which only `key` tells."""

    action_space, render_mode = spaces.Box(-1, 1, (1,)), "rgb_array"

    def __init__(self, key="privileged_secret", camera=False, alone=False):
        self.key, self.others = key, {} if alone else {"arm": PLANE, "hand": PLANE}
        if camera:
            self.others["front"] = spaces.Box(0, 255, (16, 16, 3), np.uint8)
        self.observation_space = spaces.Dict(self.others | {key: self.action_space})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        reward, self.steps = float(self.secret[0]), self.steps + 1
        return self.observe(), reward, False, self.steps == 10, {}

    def observe(self):
        self.secret = np.float32(self.np_random.uniform(-1, 1, 1))
        blank = {name: np.zeros(space.shape, space.dtype) for name, space in self.others.items()}
        return blank | {self.key: self.secret}

    def render(self):
        return np.zeros((16, 16, 3), np.uint8)


class State(NamedTuple):
    obs: dict
    reward: float
    done: bool


class JaxSecret:
    action_size, episode_length = 1, 10

    def reset(self, key):
        seen = {"state": jnp.zeros(2), "privileged_state": jnp.ones(3)}
        return State(seen, jnp.zeros(()), jnp.array(False))

    def step(self, state, action):
        return state._replace(reward=action[0])
