"""A return's distribution over fixed atoms: Bellemare et al., 2017 (arXiv 1707.06887)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from drqv2.agents.parts import presets
from drqv2.agents.parts.base import Metrics, Preset
from drqv2.agents.parts.steps import critic_metrics, rlax
from drqv2.batch import Transition
from drqv2.config.schema import Config
from drqv2.errors import UserError

_FARTHEST = 1e5
# For a task whose returns are unknown, atoms lie further apart the larger they are.
OPEN_ATOMS: Preset = {
    "agent.min_return": -_FARTHEST,
    "agent.max_return": _FARTHEST,
    "agent.atoms": 101,
}
_RARITY = 2.0  # At first, an atom that is ten times as large is a hundredth as likely.


def _is_open(agent: Any) -> bool:
    return bool(-agent.min_return == agent.max_return == _FARTHEST)


def check_atoms(agent: Any) -> None:
    if (agent.min_return == -_FARTHEST) != (agent.max_return == _FARTHEST):
        raise UserError("Give both agent.min_return and agent.max_return, or neither.")
    if agent.min_return >= agent.max_return:
        raise UserError(
            f"agent.min_return ({agent.min_return}) must be below agent.max_return "
            f"({agent.max_return}). Set them around the task's discounted returns."
        )


def doubt_about_atoms(agent: Any, config: Config) -> str:
    most = 1 if agent.reward_per_frame else config.env.action_repeat
    best = most / max(1 - agent.discount, 1e-3)
    if not presets.is_suites(config.task) or best <= 1.01 * agent.max_return:
        return ""
    return f"A discounted return can reach {best:.0f}. Raise agent.max_return to that."


def atoms_for(preset: str, task: str) -> Preset:
    """dm_control pays from 0 to 1 a frame, which `quick` discounts to at most 50."""
    if not presets.is_suites(task):
        return dict(OPEN_ATOMS)
    return {"agent.min_return": 0.0, "agent.max_return": 50.0} if preset == "quick" else {}


class Atoms:
    def __init__(self, config: Any) -> None:
        self._range = config.min_return, config.max_return, config.atoms
        widest = np.log1p(_FARTHEST)
        self._logs = np.linspace(-widest, widest, config.atoms) if _is_open(config) else None

    @property
    def values(self) -> jax.Array:
        if self._logs is not None:
            return jnp.asarray(np.sign(self._logs) * np.expm1(np.abs(self._logs)), jnp.float32)
        values: jax.Array = jnp.linspace(*self._range)
        return values

    def logits(self, output: jax.Array) -> jax.Array:
        """Of a critic's last layer. The far atoms would otherwise drown the mean."""
        return output if self._logs is None else output - _RARITY * np.abs(np.float32(self._logs))

    def mean(self, logits: jax.Array) -> jax.Array:
        return (jax.nn.softmax(logits) * self.values).sum(axis=-1)

    def target(self, transition: Transition, next_probabilities: jax.Array) -> jax.Array:
        """Each atom moves to `r + discount * atom`, and its mass goes to the two beside that."""
        moved = transition.reward[:, None] + transition.discount[:, None] * self.values
        project = jax.vmap(rlax().categorical_l2_project, (0, 0, None))
        probabilities: jax.Array = project(moved, next_probabilities, self.values)
        return probabilities

    def metrics(
        self, loss: jax.Array, logits: jax.Array, target: jax.Array, reward: jax.Array
    ) -> Metrics:
        metrics = critic_metrics(loss, self.mean(logits)[None], target @ self.values, reward)
        # Near 1, it shows that the atoms do not span the task's returns.
        return metrics | {"end_atoms_mass": (target[:, 0] + target[:, -1]).mean()}
