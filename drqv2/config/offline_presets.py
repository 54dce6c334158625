"""Each offline agent's presets from states, and what goes on top of them from pixels.

Frames and action repeats are for fine-tuning online: a dataset brings its own repeat.
"""

from typing import Any

from drqv2.config.presets import PAPER_STATES, QUICK_PIXELS, QUICK_STATES

_PAPER = PAPER_STATES | {"updates": 1_000_000}
_PAPER_PIXELS = {"updates": 550_000, "updates_per_step": 0.5, "env.action_repeat": 2}
_VD4RL = _PAPER_PIXELS | {
    "agent.learning_rate": 3e-4,
    "agent.hidden_size": 1024,
    "agent.noise_steps": 125_000,  # Its 250,000 iterations, of which every second is an update.
    "agent.noise_clip": 0.3,
}

_QUICK = QUICK_STATES | {"updates": 10_000}
_QUICK_PIXELS = QUICK_PIXELS | {"updates": 6000, "agent.shift": 1}
_QUICK_NOISE = {"agent.noise_start": 0.3, "agent.noise_end": 0.1, "agent.noise_steps": 5000}
_QUICK_DRQV2 = _QUICK_NOISE | {"agent.noise_clip": 0.3, "agent.saturation_penalty": 0.01}
_CRITICS = {"agent.n_step", "agent.discount", "agent.target_rate", "agent.reward_per_frame"}


def bc(preset: str, task: str) -> dict[str, Any]:
    return _without_critic(_QUICK) | _QUICK_NOISE if preset == "quick" else dict(_PAPER)


def bc_from_pixels(preset: str, task: str) -> dict[str, Any]:
    return _without_critic(_QUICK_PIXELS) if preset == "quick" else dict(_VD4RL)


def td3_bc(preset: str, task: str) -> dict[str, Any]:
    if preset == "quick":
        own = {"agent.q_weight": 20.0, "agent.saturation_penalty": 0.01, "agent.noise_scale": 0.3}
        return _QUICK | own
    return dict(_PAPER)


def td3_bc_from_pixels(preset: str, task: str) -> dict[str, Any]:
    if preset == "quick":
        return _QUICK_PIXELS | _QUICK_DRQV2 | {"agent.q_weight": 0.25}
    return _VD4RL | {"agent.target_rate": 0.01, "agent.n_step": 3}


def cql(preset: str, task: str) -> dict[str, Any]:
    if preset == "quick":
        return _QUICK | {
            "agent.penalty_weight": 0.5,
            "agent.sampled_actions": 2,
            "agent.hidden_layers": 2,
            "agent.actor_learning_rate": 1e-3,
            "agent.temperature": 0.1,
            "agent.cloning_updates": 500,
        }
    return dict(_PAPER)


def cql_from_pixels(preset: str, task: str) -> dict[str, Any]:
    if preset == "quick":
        return _QUICK_PIXELS | _QUICK_DRQV2
    return _VD4RL | {"agent.target_rate": 0.01, "agent.penalty_weight": 10.0}


def iql(preset: str, task: str) -> dict[str, Any]:
    if preset == "quick":
        own = {"agent.inverse_temperature": 10.0, "agent.expectile": 0.9}
        return _QUICK | own | {"agent.decay_updates": _QUICK["updates"]}
    return dict(_PAPER)


def iql_from_pixels(preset: str, task: str) -> dict[str, Any]:
    if preset == "quick":
        return dict(_QUICK_PIXELS)
    return _PAPER_PIXELS | {"agent.decay_updates": 550_000}


def awac(preset: str, task: str) -> dict[str, Any]:
    if preset == "quick":
        return _QUICK | {
            "agent.advantage_temperature": 0.1,
            "agent.actor_layers": 2,
            "agent.batch_size": 256,
            "agent.n_step": 1,
            "agent.learning_rate": 5e-4,
        }
    return _PAPER | {"updates": 50_000}


def awac_from_pixels(preset: str, task: str) -> dict[str, Any]:
    return dict(_QUICK_PIXELS) if preset == "quick" else _PAPER_PIXELS | {"agent.batch_size": 256}


def crr(preset: str, task: str) -> dict[str, Any]:
    if preset == "quick":
        return _QUICK | {"agent.advantage_temperature": 0.1, "agent.target_every": 1}
    return dict(_PAPER)


def crr_from_pixels(preset: str, task: str) -> dict[str, Any]:
    return dict(_QUICK_PIXELS if preset == "quick" else _PAPER_PIXELS)


def _without_critic(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name not in _CRITICS}
