"""What the adversaries of GAIL and ValueDice have in common."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp

from drqv2.batch import Batch
from drqv2.nn.encoder import joined_states


def pairs_of(batch: Batch) -> jax.Array:
    """Each step's state and action, side by side: [B, T, N + A]."""
    return jnp.concatenate([joined_states(batch.frames, "float32")[:, :-1], batch.action], -1)


def gradient_penalty(
    function: Callable[[jax.Array], jax.Array], sides: Sequence[jax.Array], key: jax.Array
) -> jax.Array:
    """How far the slope of `function` is from 1, at random mixtures of two [B, N].

    From Gulrajani et al., 2017 (arXiv 1704.00028).
    """
    first, second = sides
    share = jax.random.uniform(key, (len(first), 1))
    gradients = jax.grad(lambda x: function(x).sum())(share * first + (1 - share) * second)
    slopes = jnp.sqrt(jnp.square(gradients).sum(axis=-1) + 1e-12)  # Differentiable at 0.
    return jnp.square(slopes - 1).mean()
