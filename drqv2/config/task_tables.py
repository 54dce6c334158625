"""The papers' settings that differ by task. `plot` reads them too, without importing an agent."""

from collections.abc import Callable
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
RANDOM_STEPS = 1000


def drqv2_on(task: str) -> dict[str, Any]:
    """Tasks that the paper did not run get its medium schedule."""
    return DRQV2_TASKS.get(task, _MEDIUM)


def drq_on(task: str) -> dict[str, Any]:
    repeat = _REPEATS.get(task, 2)
    return {"env.action_repeat": repeat, "seed_frames": RANDOM_STEPS * repeat}


BY_AGENT: dict[str, Callable[[str], dict[str, Any]]] = {
    "drqv2": drqv2_on,
    "drq": drq_on,
    "sac_ae": drq_on,
}
