"""A linear layer's product on native/dense.h, with its derivatives."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad

from drqv2.kernels import library
from drqv2.kernels.primitive import define

# Below these, copying into blocks costs more than the kernel gains.
_SHORTEST_SIDE, _FEWEST_MULTIPLICATIONS = 16, 2**18


def dot(x: jax.Array, weights: jax.Array) -> jax.Array:
    """`jnp.dot`, of [..., inputs] and [inputs, outputs]."""
    sides = (library.size_of(x.shape[:-1]), *weights.shape)
    fits = x.dtype == weights.dtype == jnp.float32 and x.shape[-1:] == weights.shape[:-1]
    fits = fits and library.size_of(sides) >= _FEWEST_MULTIPLICATIONS
    if fits and min(sides) >= _SHORTEST_SIDE and library.in_use(x, weights):
        return _product(x.reshape(sides[:2]), weights, (False, False)).reshape(*x.shape[:-1], -1)
    return jnp.dot(x, weights)


def _product(a: jax.Array, b: jax.Array, flipped: tuple[bool, bool]) -> jax.Array:
    product: jax.Array = _primitive.bind(a, b, flipped=flipped)[0]
    return product


def _plain(a: jax.Array, b: jax.Array, flipped: tuple[bool, bool]) -> list[jax.Array]:
    return [jnp.dot(a.T if flipped[0] else a, b.T if flipped[1] else b)]


def _native(a: jax.Array, b: jax.Array, flipped: tuple[bool, bool]) -> Any:
    results = jax.eval_shape(lambda: _plain(a, b, flipped))
    return library.call("dense", results)(a, b, flipped=np.array(flipped, np.int64))


def _differentiate(arrays: Any, tangents: Any, flipped: tuple[bool, bool]) -> Any:
    (a, b), (da, db) = arrays, tangents
    pairs = [pair for pair in ((da, b), (a, db)) if ad.Zero not in map(type, pair)]
    first, *others = [_product(*pair, flipped) for pair in pairs]
    return [_product(a, b, flipped)], [sum(others, first)]


def _transpose(cotangents: Any, a: Any, b: Any, flipped: tuple[bool, bool]) -> list[Any]:
    g, (flip_a, flip_b) = ad.instantiate_zeros(cotangents[0]), flipped
    if ad.is_undefined_primal(a):
        da = _product(b, g, (flip_b, True)) if flip_a else _product(g, b, (False, not flip_b))
        return [da, None]
    db = _product(g, a, (True, flip_a)) if flip_b else _product(a, g, (not flip_a, False))
    return [None, db]


_primitive = define("dense", _plain, _native)
ad.primitive_jvps[_primitive] = _differentiate
ad.primitive_transposes[_primitive] = _transpose
