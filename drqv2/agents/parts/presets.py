"""What several agents' presets have in common, as dotted settings."""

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
    return re.fullmatch(r"[a-z0-9_]+", task) is not None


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
