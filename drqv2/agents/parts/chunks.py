"""For a policy that draws several actions at once, from noise, and plays them one by one."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from drqv2.errors import UserError


class Chunk(NamedTuple):
    """The carry of an agent that acts in chunks.

    Training drops the unplayed actions when a person takes over, and an exported policy returns
    all of them. For either, `initial_carry` must return this class itself.

    Attributes:
        actions: [N, steps, A], for N environments.
        played: int32 [N], how many of them have been.
    """

    actions: jax.Array
    played: jax.Array

    @classmethod
    def none(cls, count: int, steps: int, action_size: int) -> "Chunk":
        """Returns the carry for an episode's start."""
        return cls(jnp.zeros((count, steps, action_size)), jnp.full(count, steps, jnp.int32))

    def noise(self, key: "jax.Array | GivenNoise") -> jax.Array:
        """Returns standard normal [N, steps * A], from the key that `act` got.

        An exported policy takes it as an input, since a file cannot repeat JAX's random numbers.
        """
        if isinstance(key, GivenNoise):
            return key.values[None]
        return jax.random.normal(key, (len(self.actions), self.actions[0].size))

    def next_action(self, fresh: jax.Array) -> tuple[jax.Array, "Chunk"]:
        """Returns what `act` does. A chunk that has been played gives way to `fresh`."""
        steps = self.actions.shape[1]
        is_over = self.played == steps
        actions = jnp.where(is_over[:, None, None], fresh.reshape(self.actions.shape), self.actions)
        place = jnp.where(is_over, 0, self.played)
        is_next = jnp.arange(steps) == place[:, None]
        return jnp.where(is_next[..., None], actions, 0).sum(axis=1), Chunk(actions, place + 1)


class GivenNoise(NamedTuple):
    """Stands in for the key, in a policy that is being exported."""

    values: jax.Array  # [steps * A]


def chunk_length(agent: Any) -> int:
    """0 if it does not act in chunks."""
    carry = jax.eval_shape(lambda: agent.initial_carry(1))
    return carry.actions.shape[1] if isinstance(carry, Chunk) else 0


def check_chunk_fits(chunk: int, name: str, steps: float) -> None:
    if chunk > steps:
        raise UserError(
            f"A chunk of {chunk} actions is longer than the episodes of {name}, which have "
            f"{steps:.4g} steps. Lower --agent.chunk."
        )
