"""The encoder's convolutions in plain JAX, which is what native/encoder.h must equal."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp


class Recipe(NamedTuple):
    """All of an encoder but its weights."""

    strides: tuple[int, ...]
    black: float  # Pixels go from this to this + 1.
    frame_stack: int
    motion_gain: float


def scaled(images: jax.Array, recipe: Recipe) -> jax.Array:
    x = images.astype(jnp.float32) / 255 + recipe.black
    return emphasize_motion(x, recipe.frame_stack, recipe.motion_gain) if recipe.motion_gain else x


def emphasize_motion(stack: jax.Array, depth: int, gain: float) -> jax.Array:
    """Keeps the newest of `depth` frames, and replaces the others by the changes between frames."""
    channels = stack.shape[-1] // depth
    changes = stack[..., channels:] - stack[..., :-channels]
    return jnp.concatenate([gain * changes, stack[..., -channels:]], -1)


@jax.custom_jvp
def stored_relu(x: jax.Array) -> jax.Array:
    """A ReLU whose output is all that the gradients keep.

    Without the barrier, XLA computes it again inside the weight gradient's transposition, which
    then takes six times as long on a CPU.
    """
    activation = jnp.maximum(x, 0)
    if jax.default_backend() == "cpu":
        activation = jax.lax.optimization_barrier(activation)
    return activation


stored_relu.defjvps(lambda tangent, activation, _: jnp.where(activation > 0, tangent, 0))


def activations(images: jax.Array, params: Sequence[jax.Array], recipe: Recipe) -> list[jax.Array]:
    """Of each layer, in the type of `params`, which has a layer's weights and then its bias."""
    x, layers, layout = scaled(images, recipe).astype(params[0].dtype), [], ("NHWC", "HWIO", "NHWC")
    for weights, bias, stride in zip(params[::2], params[1::2], recipe.strides, strict=True):
        x = jax.lax.conv_general_dilated(x, weights, (stride, stride), "VALID", None, None, layout)
        x = stored_relu(x + jnp.broadcast_to(bias, x.shape))
        layers.append(x)
    return layers
