"""The encoder's convolutions on native/encoder.h, with their derivatives."""

import functools
from collections.abc import Sequence
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad

from drqv2.kernels import library
from drqv2.kernels.convolutions import ACTIVATIONS, Recipe, activations
from drqv2.kernels.primitive import define

_BLOCK, _MOST_LAYERS = 16, 8  # As in native/.
Arrays = Sequence[jax.Array]


def convolve(images: jax.Array, params: Arrays, recipe: Recipe) -> jax.Array:
    """The last of `activations`, for uint8 images."""
    if not (_fits(images, params, recipe) and library.in_use(images, *params)):
        return activations(images, params, recipe)[-1]
    padded, extra = [], 0
    for weights, bias in zip(params[::2], params[1::2], strict=True):
        inputs, extra = extra, -len(bias) % _BLOCK  # The extra channels stay 0.
        padded += [jnp.pad(weights, ((0, 0), (0, 0), (0, inputs), (0, extra)))]
        padded += [jnp.pad(bias, (0, extra))]
    # Under `vmap`, `custom_jvp` fails on a NumPy constant that no operation has touched.
    return _encode(recipe, images | 0, padded)[..., : len(params[-1])]


def _fits(images: jax.Array, params: Arrays, recipe: Recipe) -> bool:
    """The kernel trusts all of this. Working out the last shape also checks the others."""
    if images.dtype != jnp.uint8 or any(array.dtype != jnp.float32 for array in params):
        return False
    if len(recipe.strides) > _MOST_LAYERS or not all(isinstance(n, Real) for n in recipe[1:4]):
        return False
    if any(weights.shape[0] != weights.shape[1] for weights in params[::2]):
        return False
    last = jax.eval_shape(lambda: activations(images, params, recipe)[-1])
    return library.size_of(images.shape + last.shape) > 0


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _encode(recipe: Recipe, images: jax.Array, params: Arrays) -> jax.Array:
    last: jax.Array = _forward.bind(images, *params, recipe=recipe, keep=1)[-1]
    return last


@_encode.defjvp
def _encode_jvp(recipe: Recipe, primals: Any, tangents: Any) -> Any:
    images, params = primals
    kept = _forward.bind(images, *params, recipe=recipe, keep=len(recipe.strides))
    return kept[-1], _tangent.bind(images, *params, *kept, *tangents[1], recipe=recipe)[0]


def _plain_forward(images: jax.Array, *params: jax.Array, recipe: Recipe, keep: int) -> Arrays:
    return activations(images, params, recipe)[-keep:]


def _native_forward(images: jax.Array, *params: jax.Array, recipe: Recipe, keep: int) -> Any:
    plain = functools.partial(_plain_forward, recipe=recipe, keep=keep)
    kernel = library.call("encoder", jax.eval_shape(plain, images, *params))
    return kernel(images, *params, **_attributes(images, recipe))


# These take the images, the params, each layer's activations, and then what they are linear in.
# The activations only save the kernel from computing them again.
def _plain_tangent(images: jax.Array, *arrays: jax.Array, recipe: Recipe) -> Arrays:
    count = 2 * len(recipe.strides)
    params, changes = arrays[:count], arrays[-count:]
    return [jax.jvp(lambda *p: activations(images, p, recipe)[-1], params, changes)[1]]


def _plain_gradient(images: jax.Array, *arrays: jax.Array, recipe: Recipe) -> Arrays:
    params = arrays[: 2 * len(recipe.strides)]
    return list(jax.vjp(lambda *p: activations(images, p, recipe)[-1], *params)[1](arrays[-1]))


def _native_gradient(images: jax.Array, *arrays: jax.Array, recipe: Recipe) -> Any:
    params = [jax.ShapeDtypeStruct(p.shape, p.dtype) for p in arrays[: 2 * len(recipe.strides)]]
    return library.call("encoder_gradient", params)(images, *arrays, **_attributes(images, recipe))


def _attributes(images: jax.Array, recipe: Recipe) -> dict[str, Any]:
    frame = images.shape[-1] // recipe.frame_stack if recipe.motion_gain else 0
    return {
        "activations": np.array([list(ACTIVATIONS).index(f) for f in recipe.functions], np.int64),
        "motion": np.array([frame], np.int64),
        "scaling": np.array([recipe.black, recipe.motion_gain], np.float32),
        "strides": np.array(recipe.strides, np.int64),
    }


def _transpose_tangent(cotangents: Any, *arrays: Any, recipe: Recipe) -> list[Any]:
    count = 2 * len(recipe.strides)
    fixed, changes = arrays[:-count], arrays[-count:]
    found = _gradient.bind(*fixed, ad.instantiate_zeros(cotangents[0]), recipe=recipe)
    wanted = [g if ad.is_undefined_primal(c) else None for g, c in zip(found, changes, strict=True)]
    return [None] * len(fixed) + wanted


def _transpose_gradient(cotangents: Any, *arrays: Any, recipe: Recipe) -> list[Any]:
    changes = map(ad.instantiate_zeros, cotangents)
    return [None] * len(arrays[:-1]) + list(_tangent.bind(*arrays[:-1], *changes, recipe=recipe))


_forward = define("encoder", _plain_forward, _native_forward, loop=True)
_tangent = define("encoder_tangent", _plain_tangent, loop=True)
_gradient = define("encoder_gradient", _plain_gradient, _native_gradient, loop=True)
ad.primitive_transposes[_tangent] = _transpose_tangent
ad.primitive_transposes[_gradient] = _transpose_gradient
