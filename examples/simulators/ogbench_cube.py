"""OGBench's arm, which must put one cube on a goal. The reward is -1 until then.

With `teacher`, OGBench's script acts, noisily. It aims at the goal in a `goal_share` of episodes.
"""

import gymnasium
import numpy as np
import ogbench.manipspace  # noqa: F401 - it registers the environments.
from ogbench.manipspace.oracles.markov.cube_markov import CubeMarkovOracle


def make(teacher=False, goal_share=0.2, noise=0.3):
    env = gymnasium.make("cube-single-singletask-task2-v0", visualize_info=False)
    return Teacher(env, goal_share, noise) if teacher else env


class Teacher(gymnasium.Wrapper):
    def __init__(self, env, goal_share, noise):
        super().__init__(env)
        self.goal_share, self.noise = goal_share, noise
        self.oracle = CubeMarkovOracle(env=env, min_norm=0.4)

    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)  # noqa: NPY002 - the script draws with this generator.
        observation, info = self.env.reset(seed=seed, options=options)
        self.seen = observation, info
        self.aim(self.np_random.random() < self.goal_share)
        return observation, {}

    def aim(self, at_goal):
        task = self.unwrapped.cur_task_info
        elsewhere = [*self.np_random.uniform([0.3, -0.3], [0.55, 0.3]), 0.02]
        self.target = {
            "privileged/target_block": 0,
            "privileged/target_block_pos": np.array(task["goal_xyzs"][0] if at_goal else elsewhere),
            "privileged/target_block_yaw": np.zeros(1),
        }
        self.oracle.reset(self.seen[0], self.seen[1] | self.target)

    def step(self, action):
        if self.oracle.done:
            self.aim(False)
        action = self.oracle.select_action(self.seen[0], self.seen[1] | self.target)
        action = np.clip(self.np_random.normal(action, self.noise), -1, 1)
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.seen = observation, info
        said = {"intervene_action": action, "success": info["success"]}
        return observation, reward, terminated, truncated, said
