"""Puts a tree of arrays in one buffer, so that it reaches the device in one transfer."""

import math
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray


def pack(tree: Any) -> NDArray[np.uint8]:
    return np.concatenate([leaf.reshape(-1).view(np.uint8) for leaf in jax.tree.leaves(tree)])


def pack_each(tree: Any) -> NDArray[np.uint8]:
    """As `pack`, for each place along the arrays' first axis: [places, bytes]."""
    lines = (np.ascontiguousarray(x).reshape(len(x), -1) for x in jax.tree.leaves(tree))
    return np.concatenate([line.view(np.uint8) for line in lines], axis=1)


def first_of(tree: Any) -> Any:
    """The shapes and types of one such place."""
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), tree)


def unpack(buffer: Any, like: Any) -> Any:
    """`like` has the packed tree's shapes and types. A NumPy buffer gives views into itself."""
    leaves, structure = jax.tree.flatten(like)
    arrays, start = [], 0
    for leaf in leaves:
        width = leaf.dtype.itemsize
        part = buffer[start : (start := start + width * math.prod(leaf.shape))]
        if isinstance(part, np.ndarray):
            part = part.view(leaf.dtype)
        elif width > 1:
            part = jax.lax.bitcast_convert_type(part.reshape(-1, width), leaf.dtype)
        arrays.append(part.astype(leaf.dtype, copy=False).reshape(leaf.shape))
    return jax.tree.unflatten(structure, arrays)
