"""A run's arrays on one device, and the compiled programs that change them."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from drqv2.system.compilation import compile_ahead

Arrays = dict[str, Any]  # Trees of arrays, by name.
# (arrays, inputs of this seed's own, inputs that all seeds share) -> (arrays, outputs)
Program = Callable[[Arrays, Any, Any], tuple[Arrays, Any]]


def whole(tree: Any) -> Any:
    return tree


class Place:
    """A program overwrites the arrays, so what `get` gave lasts only until the next one runs."""

    in_pack = wide = False

    def __init__(self, deterministic: bool = False) -> None:
        self._deterministic = deterministic
        self._arrays: Arrays = {}

    def put(self, name: str, tree: Any) -> None:
        self._arrays[name] = tree

    def get(self, name: str, pick: Callable[[Any], Any] = whole) -> Any:
        return pick(self._arrays[name])

    def allocate(self, name: str, shapes: Any) -> None:
        """Zeros, for a tree that is too large to `put` or `get` whole."""
        self.put(name, jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes))

    def read(self, name: str, slots: Any) -> Any:
        """Of the first axis."""
        return read_slots(self._arrays[name], (slots,))

    def write(self, name: str, slots: Any, values: Any) -> None:
        self._arrays[name] = write_slots(self._arrays[name], (slots,), values)

    def wait(self) -> None:
        self._arrays["sums"].block_until_ready()

    def compile(self, program: Program, own: Any, shared: Any) -> Callable[[Any, Any], Any]:
        """Returns a function of the inputs, which gives the outputs at once, before they are ready.

        Every array must have been put by now.
        """
        examples = self._arrays, own, shared
        compiled = compile_ahead(
            program, *examples, donate=(0,), deterministic=self._deterministic, wide=self.wide
        )

        def run(own: Any, shared: Any) -> Any:
            self._arrays, outputs = compiled(self._arrays, own, shared)
            return outputs

        return run


@functools.partial(jax.jit, static_argnums=2)
def read_slots(tree: Any, index: tuple[Any, ...], pick: Callable[[Any], Any] = whole) -> Any:
    return pick(jax.tree.map(lambda x: x[index], tree))


@functools.partial(jax.jit, donate_argnums=0)
def write_slots(tree: Any, index: tuple[Any, ...], values: Any) -> Any:
    return jax.tree.map(lambda x, new: x.at[index].set(new), tree, values)
