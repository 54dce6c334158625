"""A place that joins the agent's small arrays into one, since a call pays for each array."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from drqv2.system.compilation import inputs_read
from drqv2.training.places.single import Arrays, Place, Program, whole

_SMALL = 1024  # Numbers. A larger array costs more to copy than to pass.


class _Bundle(NamedTuple):
    apart: list[Any]
    joined: Any


class Bundled(Place):
    """What `often` picks of the state stays apart, so that getting it costs nothing."""

    wide = True  # It rounds otherwise in any case.

    def __init__(self, deterministic: bool, often: Callable[[Any], Any]) -> None:
        super().__init__(deterministic)
        self._often = often

    def put(self, name: str, tree: Any) -> None:
        if name == "state" and name not in self._arrays:
            self._like, self._structure = jax.tree.flatten(jax.eval_shape(whole, tree))
            read = inputs_read(jax.make_jaxpr(self._often)(tree))
            self._apart = [i for i, x in enumerate(self._like) if i in read or not _is_small(x)]
            self._stale = [
                None if i in self._apart else x for i, x in enumerate(jax.tree.leaves(tree))
            ]
        if name == "state":
            apart, small = self._sorted(tree)
            # Copied, since an update overwrites it, and NumPy's memory is not JAX's to free.
            tree = _Bundle(apart, jnp.array(np.concatenate(small, axis=None)))
        super().put(name, tree)

    def get(self, name: str, pick: Callable[[Any], Any] = whole) -> Any:
        if name != "state":
            return super().get(name, pick)
        apart, joined = super().get(name)
        if pick == self._often:
            leaves = self._stale.copy()  # It may touch these, but their values never reach it.
            for place, array in zip(self._apart, apart, strict=True):
                leaves[place] = array
            return pick(jax.tree.unflatten(self._structure, leaves))
        return jax.device_put(pick(self._state(apart, np.array(joined))))

    def compile(self, program: Program, own: Any, shared: Any) -> Callable[[Any, Any], Any]:
        @functools.wraps(program)
        def bundling(arrays: Arrays, own: Any, shared: Any) -> Any:
            state = self._state(*arrays["state"])
            arrays, outputs = program(arrays | {"state": state}, own, shared)
            apart, small = self._sorted(arrays["state"])
            # Or XLA would compute them all in one loop, with a branch for each.
            joined = jnp.concatenate(jax.lax.optimization_barrier(small), axis=None)
            return arrays | {"state": _Bundle(apart, joined)}, outputs

        return super().compile(bundling, own, shared)

    def _sorted(self, state: Any) -> tuple[list[Any], list[Any]]:
        """The arrays that stay apart, and the others."""
        leaves = dict(enumerate(jax.tree.leaves(state)))
        apart = [leaves.pop(place) for place in self._apart]
        return apart, [np.zeros(0, np.float32), *leaves.values()]

    def _state(self, apart: list[Any], joined: Any) -> Any:
        leaves, start = dict(zip(self._apart, apart, strict=True)), 0
        for place, like in enumerate(self._like):
            if place not in leaves:
                leaves[place] = joined[start : (start := start + like.size)].reshape(like.shape)
        return jax.tree.unflatten(self._structure, [leaves[place] for place in sorted(leaves)])


def _is_small(x: Any) -> bool:
    return bool(x.dtype == jnp.float32 and x.size <= _SMALL and not x.weak_type)
