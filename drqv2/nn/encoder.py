"""From an observation to features: the convolutions, which actor and critic share."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from drqv2.errors import UserError
from drqv2.kernels.convolutions import Recipe, scaled, stored_relu
from drqv2.kernels.encoder import convolve
from drqv2.nn.marks import FEATURES, marked
from drqv2.specs import PRIVILEGED, Spec, unprivileged


class Convolutions(NamedTuple):
    """Unpadded layers, which the tuned kernels can run."""

    sides: tuple[int, ...]
    strides: tuple[int, ...]
    activations: tuple[str, ...]
    channels_first: bool = False  # The order in which the result is flattened.
    blurred: bool = False  # Whether `_blurred` follows them.

    @property
    def smallest_image(self) -> int:
        """They leave one pixel of it."""
        size = 5 if self.blurred else 1
        for side, stride in zip(self.sides[::-1], self.strides[::-1], strict=True):
            size = (size - 1) * stride + side
        return size


_DRQ = Convolutions((3, 3, 3, 3), (2, 1, 1, 1), ("relu",) * 4)


class Features(NamedTuple):
    """What an encoder gives: flat `images` [B, N], and `vectors` [B, M]. N or M may be 0."""

    images: jax.Array  # [B, N]: every image's flattened convolutions. N is 0 with no images.
    vectors: jax.Array  # [B, M]: the rest of the observation, as it came.


class PrivilegedFeatures(NamedTuple):
    """As `Features`, for an observation that has a vector for the critic alone."""

    images: jax.Array
    vectors: jax.Array
    privileged: jax.Array  # [B, P]


def check_image_sizes(spec: Spec, shift: int, smallest: int) -> None:
    for name in spec.images:
        height, width, _ = spec.observation[name].shape
        if min(height, width) < smallest:
            raise UserError(
                f"Images of {height}x{width} are too small for the encoder. "
                f"Set env.image_size, or your own images' sides, to {smallest} or more."
            )
        if 2 * shift >= min(height, width):
            raise UserError(
                f"A shift of {shift} can move half of a {height}x{width} image out of view. "
                "Lower agent.shift or raise env.image_size."
            )


def orthogonal(shape: Sequence[int], dtype: Any) -> jax.Array:
    return hk.initializers.Orthogonal(math.sqrt(2))(shape, dtype)


def delta_orthogonal(shape: Sequence[int], dtype: Any) -> jax.Array:
    """A kernel that is zero but for its centre."""
    return (
        jnp.zeros(shape, dtype).at[shape[0] // 2, shape[1] // 2].set(orthogonal(shape[2:], dtype))
    )


class _Layer(hk.Module):
    """Holds a convolution's weights and bias. The layers are applied together."""

    def __call__(self, shape: Sequence[int], dtype: Any, init: Any) -> list[jax.Array]:
        weights = hk.get_parameter("w", shape, dtype, init)
        return [weights, hk.get_parameter("b", shape[-1:], dtype, jnp.zeros)]


def encode(
    observation: Mapping[str, jax.Array],
    channels: int,
    frame_stack: int,
    motion_gain: float = 0.0,
    precision: str = "float32",
    black: float = -0.5,
    init: hk.initializers.Initializer = orthogonal,
) -> Features:
    """DrQ's four convolutions, with weights of their own for each image. Call it in a `network`.

    `observation` maps names to uint8 images [B, H, W, frame_stack * C] or to vectors [B, N]. The
    convolutions have `channels` each, and see values from `black` to `black` + 1. A `motion_gain`
    replaces the older frames by the changes between frames, times that gain. The features are of
    the type `precision`.
    """
    return encode_by(_DRQ, observation, channels, frame_stack, motion_gain, precision, black, init)


def encode_by(
    layers: Convolutions,
    observation: Mapping[str, jax.Array],
    channels: int,
    frame_stack: int,
    motion_gain: float,
    precision: str,
    black: float = -0.5,
    init: hk.initializers.Initializer = orthogonal,
) -> Features:
    """As `encode`, with other convolutions."""
    recipe = Recipe(layers.strides, black, frame_stack, motion_gain, layers.activations)

    def convolutions(name: str, images: jax.Array) -> jax.Array:
        params, inputs = [], images.shape[-1]
        for layer, side in enumerate(layers.sides):
            params += _Layer(f"{name}_conv{layer}")((side, side, inputs, channels), precision, init)
            inputs = channels
        x = convolve(images, params, recipe)
        x = _blurred(x) if layers.blurred else x
        return jnp.moveaxis(x, -1, 1) if layers.channels_first else x

    return features_by(convolutions, observation, precision)


def _blurred(x: jax.Array) -> jax.Array:
    """[B, H, W, C] at every second place, as a weighted mean of the 5x5 around it.

    Nearby positions of an object then give similar features, which a shift would otherwise teach.
    """

    def weights(size: int) -> jax.Array:  # [places, size]: a tent around each place.
        distances = np.abs(np.arange(2, size - 2, 2)[:, None] - np.arange(size))
        return jnp.asarray(np.maximum(3 - distances, 0) / 9, x.dtype)

    x = jnp.einsum("ih,bhwc->biwc", weights(x.shape[1]), x)
    return jnp.einsum("jw,biwc->bijc", weights(x.shape[2]), x)


def features_by(
    of_images: Callable[[str, jax.Array], jax.Array], observation: Mapping[str, Any], precision: str
) -> Features:
    nothing = jnp.zeros((next(iter(observation.values())).shape[0], 0), precision)
    images, vectors = [nothing], [nothing]
    for name, value in sorted(unprivileged(observation).items()):
        if value.dtype == jnp.uint8:
            images.append(of_images(name, value).reshape(value.shape[0], -1).astype(precision))
        else:
            vectors.append(value.astype(precision))
    joined = jnp.concatenate(images, -1)
    both = marked(FEATURES, joined) if images[1:] else joined, jnp.concatenate(vectors, -1)
    if PRIVILEGED in observation:
        return cast(Features, PrivilegedFeatures(*both, observation[PRIVILEGED].astype(precision)))
    return Features(*both)


def encode_states(observation: Mapping[str, jax.Array], precision: str) -> Features:
    """For an observation with no image. It has no weights."""
    return encode(observation, channels=0, frame_stack=1, motion_gain=0, precision=precision)


def joined_states(observation: Mapping[str, Any], precision: str) -> jax.Array:
    """Vectors with any leading axes, side by side in the order of their names."""
    return jnp.concatenate([x for _, x in sorted(observation.items())], -1).astype(precision)


def encode_with(
    layers: Callable[[jax.Array], jax.Array],
    observation: Mapping[str, Any],
    frame_stack: int,
    motion_gain: float,
    precision: str,
) -> Features:
    """As `encode`, with another Haiku function. It sees values from -0.5 to 0.5."""

    def of_images(name: str, images: jax.Array) -> jax.Array:
        x = scaled(images, Recipe((), -0.5, frame_stack, motion_gain)).astype(precision)
        features: jax.Array = hk.to_module(layers)(name=f"{name}_layers")(x)
        if getattr(features, "shape", ())[:1] != (len(x),) or not features.size:
            raise UserError(
                f"agent.encoder gives {getattr(features, 'shape', type(features).__name__)} for "
                f"images of {x.shape}. It should return one array, with a row for each image."
            )
        return features

    return features_by(of_images, observation, precision)


def impala(x: jax.Array, config: Any) -> jax.Array:
    """The residual network of Espeholt et al., 2018 (arXiv 1802.01561), up to its dense layer."""
    for stage, channels in enumerate((math.ceil(config.channels / 2), *[config.channels] * 2)):
        x = hk.max_pool(
            hk.Conv2D(channels, 3, name=f"stage{stage}")(x), (1, 3, 3, 1), (1, 2, 2, 1), "SAME"
        )
        for block in range(2):
            y = x
            for layer in range(2):
                y = hk.Conv2D(channels, 3, name=f"stage{stage}_block{block}_{layer}")(
                    stored_relu(y)
                )
            x = x + y
    return stored_relu(x)


# For `encode_by`, or functions for `encode_with`.
ENCODERS: dict[str, Convolutions | Callable[..., Any]] = {
    "drq": _DRQ,
    "mrq": Convolutions((3, 3, 3, 3), (2, 2, 2, 1), ("elu",) * 4),
    "tdmpc2": Convolutions((7, 5, 3, 3), (2, 2, 2, 1), ("relu", "relu", "relu", "none"), True),
    "small": Convolutions((3, 3, 3), (2, 2, 1), ("relu",) * 3),
    "blurred": Convolutions((3, 3), (2, 1), ("relu",) * 2, blurred=True),
    "impala": impala,
}
