"""Image augmentation. All the frames of a stack get the same, or it would look like motion."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from drqv2.batch import Transition
from drqv2.kernels import pixels

Augment = Callable[[jax.Array, jax.Array], jax.Array]  # (key, [B, H, W, stack * C]) -> the same
_JITTER = 0.4  # Brightness, contrast and saturation change by up to this share.


def shift(images: jax.Array, offsets: jax.Array, pad: int) -> jax.Array:
    """Crops [B, H, W, C], as if padded with its edge, at offsets [B, (y, x)] in 0..2 pad."""
    return pixels.shift(images, offsets - pad)


def augment_images(
    key: jax.Array, observation: Mapping[str, Any], augment: Augment
) -> dict[str, jax.Array]:
    return {
        name: augment(jax.random.fold_in(key, index), value) if value.dtype == jnp.uint8 else value
        for index, (name, value) in enumerate(sorted(observation.items()))
    }


def augment_transition(key: jax.Array, transition: Transition, augment: Augment) -> Transition:
    key, next_key = jax.random.split(key)
    return transition._replace(
        observation=augment_images(key, transition.observation, augment),
        next_observation=augment_images(next_key, transition.next_observation, augment),
    )


def random_shift(
    key: jax.Array, observation: Mapping[str, jax.Array], pad: int
) -> dict[str, jax.Array]:
    """Moves each stack of images by its own whole number of pixels, up to `pad` each way.

    `observation` maps names to batches. Its uint8 entries, [B, H, W, C], are the images, and the
    others stay as they are. The edge's pixels fill the gap.
    """
    return augment_images(key, observation, functools.partial(_shifted, pad=pad))


def shift_transition(key: jax.Array, transition: Transition, pad: int) -> Transition:
    """Applies `random_shift` to the observation and to the next one, independently."""
    return augment_transition(key, transition, functools.partial(_shifted, pad=pad))


def _shifted(key: jax.Array, images: jax.Array, pad: int) -> jax.Array:
    offsets = jax.random.randint(key, (len(images), 2), 0, 2 * pad + 1)
    return shift(images.reshape(*images.shape[:3], -1), offsets, pad).reshape(images.shape)


def random_conv(key: jax.Array, frames: jax.Array, config: Any) -> jax.Array:
    """A random 3x3 convolution, then a sigmoid. After Lee et al., 2020 (arXiv 1910.05396)."""
    size, height, width, _, colors = frames.shape
    kernels = jax.random.normal(key, (3, 3, colors, size, 1, 1, 1, colors))
    x = jnp.pad(frames, ((0, 0), (1, 1), (1, 1), (0, 0), (0, 0)), "edge") / 255
    taps = (
        x[:, row : row + height, column : column + width, :, c, None] * kernels[row, column, c]
        for row in range(3)
        for column in range(3)
        for c in range(colors)
    )
    return _as_pixels(jax.nn.sigmoid(sum(taps)))


def color_jitter(key: jax.Array, frames: jax.Array, config: Any) -> jax.Array:
    """Random brightness and contrast, and for RGB images saturation and hue too."""
    draws = jax.random.uniform(key, (4, len(frames), 1, 1, 1, 1), minval=-1, maxval=1)
    (brightness, contrast, saturation), hue = 1 + _JITTER * draws[:3], math.pi * draws[3]
    x = brightness * frames / 255
    mean = x.mean(axis=(1, 2, 3, 4), keepdims=True)
    x = mean + contrast * (x - mean)
    if frames.shape[-1] == 3:  # The hue is an angle around the line of grays.
        gray = x.mean(axis=-1, keepdims=True)
        across = (jnp.roll(x, 1, -1) - jnp.roll(x, -1, -1)) / math.sqrt(3)
        x = gray + saturation * (jnp.cos(hue) * (x - gray) + jnp.sin(hue) * across)
    return _as_pixels(x)


def _as_pixels(x: jax.Array) -> jax.Array:
    return jnp.round(255 * jnp.clip(x, 0, 1)).astype(jnp.uint8)


# Each takes a key, uint8 [B, H, W, stack, C] and the agent's config.
AUGMENTATIONS: dict[str, Callable[[jax.Array, jax.Array, Any], jax.Array]] = {
    "shift": lambda key, frames, config: _shifted(key, frames, config.shift),
    "random_conv": random_conv,
    "color_jitter": color_jitter,
    "none": lambda key, frames, config: frames,
}
