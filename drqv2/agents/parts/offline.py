"""The presets and the small steps that the offline agents have in common."""

from typing import Any

import jax
import optax

from drqv2.agents.parts import presets
from drqv2.agents.parts.base import Algorithm, Params, Preset
from drqv2.agents.parts.steps import copied
from drqv2.config.schema import Config
from drqv2.nn.transform import Network

# Frames and action repeats are for fine-tuning online: a dataset brings its own repeat.
PAPER: Preset = presets.PAPER_STATES | {"updates": 1_000_000}
PAPER_PIXELS: Preset = {"updates": 550_000, "updates_per_step": 0.5, "env.action_repeat": 2}
VD4RL = PAPER_PIXELS | {
    "agent.learning_rate": 3e-4,
    "agent.hidden_size": 1024,
    "agent.noise_steps": 125_000,  # Its 250,000 iterations, of which every second is an update.
    "agent.noise_clip": 0.3,
}
QUICK: Preset = presets.QUICK_CRITIC_STATES | {"updates": 10_000}
QUICK_PIXELS: Preset = presets.QUICK_CRITIC_PIXELS | {"updates": 6000, "agent.shift": 1}
QUICK_NOISE = {"agent.noise_start": 0.3, "agent.noise_end": 0.1, "agent.noise_steps": 5000}
QUICK_DRQV2 = QUICK_PIXELS | QUICK_NOISE
QUICK_DRQV2 |= {"agent.saturation_penalty": 0.01, "agent.noise_clip": 0.3}


def too_short(config: Config, updates: float, warm_up: int, settings: str) -> str:
    if updates > warm_up or config.init_from:
        return ""
    return (
        f"{config.agent.name} only clones the data in its first {warm_up:,} updates, and the run "
        f"ends before that. Make it longer, or lower {settings}."
    )


class WeightedCloning(Algorithm):
    """An actor that clones the stored actions, each with a weight that comes from a critic."""

    observes, offline = ("state", "pixels"), True
    optimizer: optax.GradientTransformation
    actor_optimizer: optax.GradientTransformation

    def _initial_fields(self, key: jax.Array, *more_networks: str) -> dict[str, Any]:
        names = "encoder", "actor", "critic", *more_networks
        weights = dict(zip(names, self._initial_weights(key, *names), strict=True))
        return weights | {
            "target_critic": copied(weights["critic"]),
            "critic_optimizer": self.optimizer.init((weights["encoder"], weights["critic"])),
            "actor_optimizer": self.actor_optimizer.init(weights["actor"]),
        }


def q_of_each(critic: Network, params: Params, seen: Any, actions: jax.Array) -> jax.Array:
    """Scores [N, B, A] actions at the same B observations: [N, heads, B]. A trunk runs once."""
    q: jax.Array = jax.vmap(lambda action: critic.apply(params, seen, action))(actions)
    return q
