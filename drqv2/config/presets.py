"""DrQ-v2's presets, as dotted settings that differ from the dataclasses' defaults."""

from typing import Any

_EASY = {"frames": 1_100_000, "agent.noise_steps": 100_000}
_MEDIUM = {"frames": 3_100_000, "agent.noise_steps": 500_000}
_HARD = {
    "frames": 30_100_000,
    "agent.noise_steps": 2_000_000,
    "agent.learning_rate": 8e-5,
    "agent.trunk_size": 100,
}
_WALKER = {"agent.n_step": 1, "agent.batch_size": 512}

PAPER_TASKS: dict[str, dict[str, Any]] = {
    "cartpole_balance": _EASY,
    "cartpole_balance_sparse": _EASY,
    "cartpole_swingup": _EASY,
    "cup_catch": _EASY,
    "finger_spin": _EASY,
    "hopper_stand": _EASY,
    "pendulum_swingup": _EASY,
    "walker_stand": _EASY | _WALKER,
    "walker_walk": _EASY | _WALKER,
    "acrobot_swingup": _MEDIUM,
    "cartpole_swingup_sparse": _MEDIUM,
    "cheetah_run": _MEDIUM,
    "finger_turn_easy": _MEDIUM,
    "finger_turn_hard": _MEDIUM,
    "hopper_hop": _MEDIUM,
    "quadruped_run": _MEDIUM | {"replay.capacity": 100_000},
    "quadruped_walk": _MEDIUM,
    "reach_duplo": _MEDIUM,
    "reacher_easy": _MEDIUM,
    "reacher_hard": _MEDIUM,
    "walker_run": _MEDIUM | _WALKER,
    "humanoid_stand": _HARD,
    "humanoid_walk": _HARD,
    "humanoid_run": _HARD,
}

_QUICK = {
    "frames": 190_000,
    "updates_per_step": 1.0,
    "eval_every": 50_000,
    "checkpoint_every": 10_000,
    "video_size": 128,
    "env.action_repeat": 8,
    "env.image_size": 32,
    "agent.batch_size": 64,
    "agent.discount": 0.97,
    "agent.reward_per_frame": True,
    "agent.learning_rate": 1.5e-3,
    "agent.target_rate": 0.03,
    "agent.shift": 1,
    "agent.channels": 16,
    "agent.hidden_size": 128,
    "agent.motion_gain": 6.0,
    "agent.noise_start": 0.8,
    "agent.noise_end": 0.15,
    "agent.noise_steps": 5000,
    "agent.head_layer_norm": True,
    "agent.saturation_penalty": 0.01,
}


def drqv2_preset(preset: str, task: str) -> dict[str, Any]:
    if preset == "quick":
        return dict(_QUICK)
    # Tasks that the paper did not run get its medium schedule.
    return {"env.action_repeat": 2} | PAPER_TASKS.get(task, _MEDIUM)
