"""Image augmentation."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp


def shift(images: jax.Array, offsets: jax.Array, pad: int) -> jax.Array:
    """Pads [B, H, W, C] by repeating the edge, then crops at offsets [B, (y, x)] in 0..2 pad."""
    padded = jnp.pad(images, ((0, 0), (pad, pad), (pad, pad), (0, 0)), mode="edge")

    def crop(image: jax.Array, offset: jax.Array) -> jax.Array:
        return jax.lax.dynamic_slice(image, (offset[0], offset[1], 0), images.shape[1:])

    return jax.vmap(crop)(padded, offsets)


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
