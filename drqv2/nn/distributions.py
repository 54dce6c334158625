"""Noise on actions."""

import jax
import jax.numpy as jnp

_LARGEST_ACTION = 1 - 1e-6


def noisy_action(
    key: jax.Array, mean: jax.Array, scale: jax.Array | float, clip: float = jnp.inf
) -> jax.Array:
    """Adds Gaussian noise, clipped after scaling, and clamps the sum inside (-1, 1).

    The gradient passes through the clamp, so an action at a bound can still be pulled back.
    """
    action = mean + jnp.clip(scale * jax.random.normal(key, mean.shape), -clip, clip)
    clamped = jnp.clip(action, -_LARGEST_ACTION, _LARGEST_ACTION)
    return jax.lax.stop_gradient(clamped) + (action - jax.lax.stop_gradient(action))
