"""From a latent back to images: the encoder's convolutions, transposed."""

import math

import haiku as hk
import jax
import jax.numpy as jnp

from drqv2.kernels.convolutions import stored_relu
from drqv2.nn.encoder import delta_orthogonal
from drqv2.nn.heads import orthogonal_linear
from drqv2.specs import Spec


def decode(latent: jax.Array, spec: Spec, channels: int) -> dict[str, jax.Array]:
    """A float32 stack [B, H, W, stack * C] for each image of `spec`."""
    images = {}
    for name in spec.images:
        height, width, colours = spec.observation[name].shape
        shape = ((height - 1) // 2 - 6, (width - 1) // 2 - 6, channels)  # What the encoder leaves.
        x = stored_relu(orthogonal_linear(latent, math.prod(shape), f"{name}_linear"))
        x = x.reshape(len(x), *shape)
        for layer in range(3):
            x = stored_relu(_Deconv(name=f"{name}_deconv{layer}")(x, channels, stride=1))
        x = _Deconv(name=f"{name}_deconv3")(
            x.astype(jnp.float32), colours * spec.frame_stack, stride=2
        )
        images[name] = x[:, :height, :width]
    return images


class _Deconv(hk.Module):
    """A 3x3 `lax.conv_transpose`, padded by (2, 2), or by (2, 3) with a stride of 2.

    That function's weight gradient is ten times slower on a CPU than an unpadded convolution's.
    """

    def __call__(self, x: jax.Array, channels: int, stride: int) -> jax.Array:
        size, height, width, inputs = x.shape
        kernel = hk.get_parameter("w", (3, 3, inputs, channels), x.dtype, delta_orthogonal)
        bias = hk.get_parameter("b", (channels,), x.dtype, jnp.zeros)
        if stride == 1:
            return _convolve_fully(x, kernel) + bias
        # Each of the four pixels in a 2x2 block of the output has a 2x2 kernel of its own.
        taps = jnp.pad(kernel, ((1, 0), (1, 0), (0, 0), (0, 0))).reshape(2, 2, 2, 2, inputs, -1)
        kernels = taps[:, ::-1, :, ::-1].transpose(0, 2, 4, 1, 3, 5).reshape(2, 2, inputs, -1)
        blocks = _convolve_fully(x, kernels).reshape(size, height + 1, width + 1, 2, 2, channels)
        return blocks.swapaxes(2, 3).reshape(size, 2 * height + 2, 2 * width + 2, channels) + bias


def _convolve_fully(x: jax.Array, kernel: jax.Array) -> jax.Array:
    edge = (len(kernel) - 1,) * 2
    padded, layout = jnp.pad(x, ((0, 0), edge, edge, (0, 0))), ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(padded, kernel, (1, 1), "VALID", dimension_numbers=layout)
