"""Exploration noise that stays the same for some steps, and so pushes in one direction."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


class HeldNoise(NamedTuple):
    """An agent's carry. Each environment counts for itself."""

    noise: jax.Array  # [N, A], of deviation 1.
    steps_left: jax.Array  # [N], after the present one.

    @classmethod
    def none(cls, count: int, action_size: int) -> "HeldNoise":
        return cls(jnp.zeros((count, action_size)), jnp.zeros(count, jnp.int32))

    def advanced(self, key: jax.Array, longest: int) -> "HeldNoise":
        """New noise lasts k steps with a chance in proportion to 1 / k², as in FlashSAC."""
        noise_key, steps_key = jax.random.split(key)
        up_to = np.cumsum(np.arange(1.0, longest + 1) ** -2)
        points = jax.random.uniform(steps_key, self.steps_left.shape, maxval=up_to[-1])
        further, over = (points[:, None] >= up_to[:-1]).sum(axis=1), self.steps_left == 0
        return HeldNoise(
            jnp.where(over[:, None], jax.random.normal(noise_key, self.noise.shape), self.noise),
            jnp.where(over, further, self.steps_left - 1),
        )
