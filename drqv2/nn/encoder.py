"""From an observation to features: the convolutions, which actor and critic share."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp

from drqv2.errors import UserError
from drqv2.kernels.convolutions import Recipe
from drqv2.kernels.encoder import convolve
from drqv2.specs import Spec

_STRIDES = (2, 1, 1, 1)
_SMALLEST_IMAGE = 15  # The four unpadded convolutions leave one pixel of this.


class Features(NamedTuple):
    images: jax.Array  # [B, N]: every image's flattened convolutions. N is 0 with no images.
    vectors: jax.Array  # [B, M]: the rest of the observation, as it came.


def check_image_sizes(spec: Spec, shift: int) -> None:
    for name in spec.images:
        height, width, _ = spec.observation[name].shape
        if min(height, width) < _SMALLEST_IMAGE:
            raise UserError(
                f"Images of {height}x{width} are too small for the encoder. "
                f"Set env.image_size, or your own images' sides, to {_SMALLEST_IMAGE} or more."
            )
        if 2 * shift >= min(height, width):
            raise UserError(
                f"A shift of {shift} can move half of a {height}x{width} image out of view. "
                "Lower agent.shift or raise env.image_size."
            )


def orthogonal(shape: Sequence[int], dtype: Any) -> jax.Array:
    return hk.initializers.Orthogonal(math.sqrt(2))(shape, dtype)


def delta_orthogonal(shape: Sequence[int], dtype: Any) -> jax.Array:
    """A 3x3 kernel that is zero but for its centre."""
    return jnp.zeros(shape, dtype).at[1, 1].set(orthogonal(shape[2:], dtype))


class _Layer(hk.Module):
    """Holds a convolution's weights and bias. The layers are applied together."""

    def __call__(self, inputs: int, channels: int, dtype: Any, init: Any) -> list[jax.Array]:
        weights = hk.get_parameter("w", (3, 3, inputs, channels), dtype, init)
        return [weights, hk.get_parameter("b", (channels,), dtype, jnp.zeros)]


def encode(
    observation: Mapping[str, jax.Array],
    channels: int,
    frame_stack: int,
    motion_gain: float = 0.0,
    precision: str = "float32",
    black: float = -0.5,
    init: hk.initializers.Initializer = orthogonal,
) -> Features:
    """Gives each image its own convolutions, which see values from `black` to `black` + 1.

    The features are of the type `precision`.
    """
    nothing = jnp.zeros((next(iter(observation.values())).shape[0], 0), precision)
    images, vectors = [nothing], [nothing]
    for name, value in sorted(observation.items()):
        if value.dtype == jnp.uint8:
            params, inputs = [], value.shape[-1]
            for layer in range(len(_STRIDES)):
                params += _Layer(f"{name}_conv{layer}")(inputs, channels, precision, init)
                inputs = channels
            x = convolve(value, params, Recipe(_STRIDES, black, frame_stack, motion_gain))
            images.append(x.reshape(x.shape[0], -1))
        else:
            vectors.append(value.astype(precision))
    return Features(jnp.concatenate(images, -1), jnp.concatenate(vectors, -1))


def encode_states(observation: Mapping[str, jax.Array], precision: str) -> Features:
    """For an observation with no image. It has no weights."""
    return encode(observation, channels=0, frame_stack=1, motion_gain=0, precision=precision)
