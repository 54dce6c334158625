"""Each agent's presets, as dotted settings that differ from the dataclasses' defaults."""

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

DRQV2_TASKS: dict[str, dict[str, Any]] = {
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

# DrQ and SAC-AE take these from PlaNet's benchmark. Other tasks get 2.
_REPEATS = {"cartpole_swingup": 8, "cheetah_run": 4, "cup_catch": 4, "reacher_easy": 4}
_RANDOM_STEPS = 1000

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
_QUICK_SAC = {"agent.temperature_learning_rate": 1e-3, "agent.target_every": 1}
_QUICK_SOFT_PIXELS = {
    **QUICK_PIXELS,
    **_QUICK_SAC,
    "agent.batch_size": 32,
    "agent.hidden_size": 256,
    "agent.target_rate": 0.05,
    "agent.temperature": 0.03,
}
_QUICK_DETERMINISTIC = {"agent.saturation_penalty": 0.01}
PAPER_STATES = {"frames": 1_000_000, "updates_per_step": 1.0}


# `fast` is an agent's `paper` with these. The published curves have a point every 20,000 frames.
FAST = {
    "num_envs": 16,
    "stagger_frames": 1000,  # An episode of the suite. Or a start is seen once in 16,000 frames.
    "eval_mode": "background",
    "eval_every": 20_000,
    "checkpoint_every": 100_000,
}
FAST_PIXELS = {"agent.precision": "bfloat16", "env.shadow_size": 512, "video_every": 100_000}


def drqv2(preset: str, task: str) -> dict[str, Any]:
    if preset == "quick":
        noise = {"agent.noise_start": 0.8, "agent.noise_end": 0.15, "agent.noise_steps": 5000}
        return QUICK_PIXELS | _QUICK_DETERMINISTIC | noise | {"agent.shift": 1}
    # Tasks that the paper did not run get its medium schedule.
    return {"env.action_repeat": 2} | DRQV2_TASKS.get(task, _MEDIUM)


def drq(preset: str, task: str) -> dict[str, Any]:
    if preset == "quick":
        return _QUICK_SOFT_PIXELS | {"frames": 220_000, "agent.motion_gain": 12.0, "agent.shift": 1}
    return _soft_from_pixels(task) | {"frames": 500_000, "replay.capacity": 100_000}


def sac_ae(preset: str, task: str) -> dict[str, Any]:
    if preset == "quick":
        own = {"frames": 180_000, "agent.motion_gain": 15.0, "agent.actor_every": 1}
        return _QUICK_SOFT_PIXELS | own
    return _soft_from_pixels(task) | {"frames": 1_000_000, "first_updates": _RANDOM_STEPS}


def sac(preset: str, task: str) -> dict[str, Any]:
    if preset == "quick":
        return QUICK_STATES | _QUICK_SAC
    return PAPER_STATES | {"seed_frames": 5000}


def td3(preset: str, task: str) -> dict[str, Any]:
    if preset == "quick":
        return QUICK_STATES | _QUICK_DETERMINISTIC | {"agent.noise_scale": 0.3}
    return PAPER_STATES | {"seed_frames": 25_000}


def ddpg(preset: str, task: str) -> dict[str, Any]:
    if preset == "quick":
        own = {
            "agent.second_hidden_size": 128,
            "agent.actor_learning_rate": 1e-3,
            "agent.critic_weight_decay": 0.0,
        }
        return QUICK_STATES | _QUICK_DETERMINISTIC | own
    return PAPER_STATES | {"seed_frames": _RANDOM_STEPS}


def _soft_from_pixels(task: str) -> dict[str, Any]:
    repeat = _REPEATS.get(task, 2)
    seed_frames = _RANDOM_STEPS * repeat
    return {"env.action_repeat": repeat, "seed_frames": seed_frames, "updates_per_step": 1.0}
