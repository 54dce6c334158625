"""Stores the types that JAX has and NumPy's files lack, such as bfloat16 and random keys."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

_KEY, _TIMES = "key:", "times:"


def to_plain_arrays(leaves: Mapping[str, Any]) -> tuple[dict[str, NDArray[Any]], dict[str, str]]:
    """Also returns the true type of each array that had to change."""
    arrays, types = {}, {}
    for name, leaf in leaves.items():
        if isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            types[name], leaf = f"{_KEY}{jax.random.key_impl(leaf)}", jax.random.key_data(leaf)
        array = np.asarray(leaf)
        if array.dtype.isbuiltin == 2:  # NumPy's word for a type that another library defines.
            types[name], array = array.dtype.name, array.view(f"u{array.itemsize}")
        arrays[name] = array
    return arrays, types


def to_bytes(leaves: Mapping[str, Any]) -> tuple[dict[str, NDArray[Any]], dict[str, str]]:
    """As `to_plain_arrays`, with each matrix rounded to 255 even steps."""
    arrays, types = to_plain_arrays(leaves)
    for name, array in arrays.items():
        if array.ndim > 1 and array.dtype == np.float32 and array.any():
            step = np.abs(array).max() / 127
            arrays[name], types[name] = np.round(array / step).astype(np.int8), f"{_TIMES}{step}"
    return arrays, types


def from_plain_arrays(
    arrays: Mapping[str, NDArray[Any]], types: Mapping[str, str]
) -> dict[str, Any]:
    def typed(name: str, array: NDArray[Any]) -> Any:
        # Files with no record of types hold bfloat16 as pairs of bytes.
        kind = types.get(name, "bfloat16" if array.dtype == np.dtype("V2") else "")
        if kind.startswith(_KEY):
            return jax.random.wrap_key_data(jnp.asarray(array), impl=kind.removeprefix(_KEY))
        if kind.startswith(_TIMES):
            return array * np.float32(kind.removeprefix(_TIMES))
        return array.view(jnp.dtype(kind)) if kind else array

    return {name: typed(name, array) for name, array in arrays.items()}
