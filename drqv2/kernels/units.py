"""LayerNorm's arithmetic and the ELU on native/units.h, with their derivatives."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad

from drqv2.kernels import library
from drqv2.kernels.primitive import define_native

EPSILON = 1e-5
_SHORTEST_SIDE = 16  # The kernels need such a width. A few rows gain nothing from them.


def fits(x: jax.Array) -> bool:
    large = x.ndim > 1 and min(map(library.size_of, (x.shape[:-1], x.shape[-1:]))) >= _SHORTEST_SIDE
    return large and x.dtype == jnp.float32 and library.in_use(x)


def standardized(x: jax.Array) -> jax.Array:
    """With a mean of 0 and a variance of nearly 1 along its last axis, if it `fits`."""
    units: jax.Array = _standardize.bind(x.reshape(-1, x.shape[-1]))[0]
    return units.reshape(x.shape)


def elu(x: jax.Array) -> jax.Array:
    """`jax.nn.elu`."""
    return _elu.bind(x.reshape(-1, x.shape[-1]))[0].reshape(x.shape) if fits(x) else jax.nn.elu(x)


def _plain_standardize(x: jax.Array) -> list[jax.Array]:
    scales = jax.lax.rsqrt(x.var(axis=-1, keepdims=True) + EPSILON)
    return [(x - x.mean(axis=-1, keepdims=True)) * scales, scales]


def _plain_change(dx: jax.Array, units: jax.Array, scales: jax.Array) -> list[jax.Array]:
    common, along = (each.mean(axis=-1, keepdims=True) for each in (dx, dx * units))
    return [(dx - common - along * units) * scales]


def _standardize_jvp(arrays: Any, tangents: Any) -> Any:
    (units, scales), (dx,) = _standardize.bind(*arrays), tangents
    of_scales = -jnp.square(scales) * (dx * units).mean(axis=-1, keepdims=True)
    return [units, scales], [*_change.bind(dx, units, scales), of_scales]


def _elu_jvp(arrays: Any, tangents: Any) -> Any:
    (y,) = _elu.bind(*arrays)
    return [y], [tangents[0] * jnp.where(y > 0, 1, y + 1)]


def _change_transpose(cotangents: Any, _: Any, *fixed: jax.Array) -> list[Any]:
    """Its matrix is symmetric."""
    return [*_change.bind(ad.instantiate_zeros(cotangents[0]), *fixed), None, None]


_standardize = define_native(
    "standardize", _plain_standardize, epsilon=np.array([EPSILON], np.float32)
)
_change = define_native("standardize_change", _plain_change)
_elu = define_native("elu", lambda x: [jax.nn.elu(x)])
ad.primitive_jvps[_standardize], ad.primitive_jvps[_elu] = _standardize_jvp, _elu_jvp
ad.primitive_transposes[_change] = _change_transpose
