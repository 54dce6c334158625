"""Stacking and shifting, on native/pixels.h if the arrays are images in a compiled function."""

import jax
import jax.numpy as jnp

from drqv2.kernels import library
from drqv2.kernels.primitive import define_native


def stack(frames: jax.Array, starts: jax.Array, depth: int) -> jax.Array:
    """Joins `depth` frames from each start: [B, F, ..., C] and [B] -> [B, ..., depth * C]."""
    run = _stack.bind if frames.ndim == 5 and _fits(frames, starts, ()) else _plain_stack
    stacks: jax.Array = run(frames, starts, depth=depth)[0]
    return stacks


def shift(images: jax.Array, offsets: jax.Array) -> jax.Array:
    """Crops [B, H, W, C] to the same size, from offsets [B, (y, x)], repeating its edges."""
    run = _shift.bind if _fits(images, offsets, (2,)) else _plain_shift
    shifted: jax.Array = run(images, offsets)[0]
    return shifted


def _fits(images: jax.Array, places: jax.Array, place: tuple[int, ...]) -> bool:
    """A program that only reads batches should not have to wait for a compiler."""
    fits = isinstance(images, jax.core.Tracer) and library.size_of(images.shape) > 0
    fits = fits and places.shape == (images.shape[0], *place)
    return (
        fits
        and (images.dtype, places.dtype) == (jnp.uint8, jnp.int32)
        and library.in_use(images, places)
    )


def _plain_stack(frames: jax.Array, starts: jax.Array, depth: int) -> list[jax.Array]:
    def join(frames: jax.Array, start: jax.Array) -> jax.Array:
        return jnp.concatenate(list(jax.lax.dynamic_slice_in_dim(frames, start, depth)), -1)

    return [jax.vmap(join)(frames, starts)]


def _plain_shift(images: jax.Array, offsets: jax.Array) -> list[jax.Array]:
    def crop(image: jax.Array, offset: jax.Array) -> jax.Array:
        height, width, _ = image.shape
        rows = jnp.clip(jnp.arange(height) + offset[0], 0, height - 1)
        columns = jnp.clip(jnp.arange(width) + offset[1], 0, width - 1)
        return image[rows[:, None], columns]

    return [jax.vmap(crop)(images, offsets)]


_stack, _shift = define_native("stack", _plain_stack), define_native("shift", _plain_shift)
