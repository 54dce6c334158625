"""What the agents' presets have in common, as dotted settings that differ from the defaults."""

import re
from typing import Any

from drqv2.config.task_tables import DRQV2_TASKS

_QUICK = {
    "updates_per_step": 1.0,
    "eval_every": 50_000,
    "checkpoint_every": 10_000,
    "agent.n_step": 3,
    "agent.hidden_size": 128,
    "agent.reward_per_frame": True,
    "agent.head_layer_norm": True,
    # At these learning rates a policy soon goes stale, and actors that hold one cost returns.
    "distributed.send_every": 4,
    "distributed.publish_every": 4,
}
QUICK_PIXELS = _QUICK | {
    "frames": 190_000,
    "video_size": 128,
    "env.action_repeat": 8,
    "env.image_size": 32,
    "re3.channels": 16,
    "agent.batch_size": 64,
    "agent.discount": 0.97,
    "agent.learning_rate": 1.5e-3,
    "agent.target_rate": 0.03,
    "agent.channels": 16,
    "agent.motion_gain": 6.0,
}
QUICK_STATES = _QUICK | {
    "frames": 150_000,
    "env.action_repeat": 4,
    "agent.batch_size": 128,
    "agent.discount": 0.98,
    "agent.learning_rate": 1e-3,
    "agent.target_rate": 0.02,
}
QUICK_SAC = {"agent.temperature_learning_rate": 1e-3, "agent.target_every": 1}
QUICK_SOFT_PIXELS = {
    **QUICK_PIXELS,
    **QUICK_SAC,
    "agent.batch_size": 32,
    "agent.hidden_size": 256,
    "agent.target_rate": 0.05,
    "agent.temperature": 0.03,
}
QUICK_DETERMINISTIC = {"agent.saturation_penalty": 0.01}
PAPER_STATES = {"frames": 1_000_000, "updates_per_step": 1.0}

_QUICK_MODELS = {
    "updates_per_step": 1.0,
    "eval_every": 50_000,
    "checkpoint_every": 10_000,
    "env.action_repeat": 4,
    "agent.batch_size": 64,
    "agent.hidden_size": 128,
    "agent.discount": 0.98,
    "agent.learning_rate": 1e-3,
    "distributed.send_every": 4,
    "distributed.publish_every": 4,
}
QUICK_MRQ = _QUICK_MODELS | {
    "frames": 210_000,
    "seed_frames": 10_000,
    "updates_per_step": 0.75,
    "replay.lag": 4,
    "agent.batch_size": 40,
    "agent.latent_size": 128,
    "agent.horizon": 3,
    "agent.model_learning_rate": 1e-3,
    "agent.reward_weight": 0.5,
    "agent.refresh_every": 25,
    "agent.priority_exponent": 0.9,  # Or so few updates would make little of a rare reward.
    "agent.noise_scale": 0.3,
    "agent.saturation_penalty": 0.005,
}
QUICK_TDMPC2 = _QUICK_MODELS | {
    "frames": 50_000,
    "first_updates": 500,
    "agent.latent_size": 64,
    "agent.critics": 2,
    "agent.dropout": 0.0,
    "agent.target_rate": 0.03,
    "agent.plan_iterations": 2,
    "agent.candidates": 64,
    "agent.actor_candidates": 16,
    "agent.elites": 8,
}
QUICK_TDMPC2_PIXELS = {
    "frames": 190_000,
    "env.action_repeat": 8,
    "agent.batch_size": 40,
    "agent.discount": 0.97,
    "agent.dynamics_weight": 5.0,
    "agent.min_std": 0.2,
}


def less(settings: dict[str, Any], *names: str) -> dict[str, Any]:
    """For an agent that does not have the settings `agent.NAME`."""
    return {key: x for key, x in settings.items() if key not in [f"agent.{n}" for n in names]}


def is_suites(task: str) -> bool:
    """Only dm_control's names are like this."""
    return re.fullmatch(r"[a-z0-9_]+", task) is not None


def quick_model_pixels(task: str) -> dict[str, Any]:
    """What the costlier agents add to `quick`. Warp is much faster than OpenGL on a CPU."""
    return ({"renderer": "warp"} if task in DRQV2_TASKS else {}) | {
        "video_size": 128,
        "env.image_size": 32,
        "replay.location": "device",  # 3 KB a step. Decoding them would slow the run.
        "re3.channels": 16,
        "agent.encoder": "small",
        "agent.channels": 16,
        "agent.motion_gain": 6.0,
        "agent.shift": 1,
    }
