"""Image augmentation."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp

from drqv2.batch import Transition
from drqv2.kernels import pixels


def shift(images: jax.Array, offsets: jax.Array, pad: int) -> jax.Array:
    """Crops [B, H, W, C], as if padded with its edge, at offsets [B, (y, x)] in 0..2 pad."""
    return pixels.shift(images, offsets - pad)


def random_shift(
    key: jax.Array, observation: Mapping[str, jax.Array], pad: int
) -> dict[str, jax.Array]:
    """Moves each stack of images by its own whole number of pixels, up to `pad` each way."""
    shifted = dict(observation)
    for index, (name, value) in enumerate(sorted(observation.items())):
        if value.dtype == jnp.uint8:
            image_key = jax.random.fold_in(key, index)
            offsets = jax.random.randint(image_key, (len(value), 2), 0, 2 * pad + 1)
            shifted[name] = shift(value, offsets, pad)
    return shifted


def shift_transition(key: jax.Array, transition: Transition, pad: int) -> Transition:
    """Shifts the observation and the next one independently."""
    key, next_key = jax.random.split(key)
    return transition._replace(
        observation=random_shift(key, transition.observation, pad),
        next_observation=random_shift(next_key, transition.next_observation, pad),
    )
