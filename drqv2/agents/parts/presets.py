"""What several agents' presets have in common, as dotted settings."""

import math
import re
from typing import Any

PAPER_STATES = {"frames": 1_000_000, "updates_per_step": 1.0}
QUICK_RUN = {
    "updates_per_step": 1.0,
    "eval_every": 50_000,
    "checkpoint_every": 10_000,
    # At quick's learning rates a policy soon goes stale, and actors that hold one cost returns.
    "distributed.send_every": 4,
    "distributed.publish_every": 4,
}
# For any agent with networks.
QUICK_STATES = QUICK_RUN | {
    "frames": 150_000,
    "env.action_repeat": 4,
    "agent.batch_size": 128,
    "agent.learning_rate": 1e-3,
    "agent.hidden_size": 128,
}
QUICK_PIXELS = QUICK_RUN | {
    "frames": 190_000,
    "video_size": 128,
    "env.action_repeat": 8,
    "env.image_size": 32,
    "re3.channels": 16,
    "agent.batch_size": 64,
    "agent.learning_rate": 1.5e-3,
    "agent.hidden_size": 128,
    "agent.channels": 16,
    "agent.motion_gain": 6.0,
}
# For those that also have the usual critic.
_STEADY = {"agent.n_step": 3, "agent.reward_per_frame": True, "agent.head_layer_norm": True}
QUICK_CRITIC_STATES = QUICK_STATES | _STEADY | {"agent.discount": 0.98, "agent.target_rate": 0.02}
QUICK_CRITIC_PIXELS = QUICK_PIXELS | _STEADY | {"agent.discount": 0.97, "agent.target_rate": 0.03}


def is_suites(task: str) -> bool:
    """Only dm_control's names are like this."""
    return re.fullmatch(r"([a-z0-9_]|_CMU)+", task) is not None


def domain_of(task: str) -> str:
    """The first word of a name such as walker_run. Empty for any other, such as `counting`."""
    return task.partition("_")[0] if "_" in task and is_suites(task) else ""


_DOMAINS_BY_MILLISECONDS = {  # Of a frame. All other tasks of dm_control have 40.
    10: ("acrobot", "cartpole", "cheetah", "manipulator", "stacker"),
    15: ("dog",),
    20: ("cup", "finger", "hopper", "humanoid_CMU", "pendulum", "point", "quadruped", "reacher"),
    25: ("humanoid", "walker"),
    30: ("lqr", "swimmer"),
}


def frames_lasting(milliseconds: int, task: str) -> int:
    """The fewest that last so long. For a task that is not dm_control's, 1."""
    if not is_suites(task):
        return 1
    for each, domains in _DOMAINS_BY_MILLISECONDS.items():
        if task.startswith(tuple(f"{domain}_" for domain in domains)):
            return math.ceil(milliseconds / each)
    return math.ceil(milliseconds / 40)


QUICK_MODEL_PIXELS: dict[str, Any] = {  # What the costlier agents add to `quick`.
    "video_size": 128,
    "env.image_size": 32,
    "replay.location": "device",  # 3 KB a step. Decoding them would slow the run.
    "re3.channels": 16,
    "agent.encoder": "small",
    "agent.channels": 16,
    "agent.motion_gain": 6.0,
    "agent.shift": 1,
}
