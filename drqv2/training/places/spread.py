"""One run on several devices. Each has all of the weights, and learns from a part of each batch."""

from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from drqv2.training.places.single import Arrays, Place, Program, whole


class Spread(Place):
    """XLA splits the agent's own update, and sums the gradients over the devices."""

    def __init__(self, mesh: Mesh, deterministic: bool = False) -> None:
        super().__init__(deterministic)
        self._everywhere = NamedSharding(mesh, PartitionSpec())
        self._by_window = NamedSharding(mesh, PartitionSpec(None, *mesh.axis_names))

    def put(self, name: str, tree: Any) -> None:
        super().put(name, self._placed(tree, jax.tree.map(lambda _: self._everywhere, tree)))

    def get(self, name: str, pick: Callable[[Any], Any] = whole) -> Any:
        """The first device's copy, since acting needs no more."""
        return jax.tree.map(lambda x: x.addressable_data(0), super().get(name, pick))

    def compile(self, program: Program, own: Any, shared: Any) -> Callable[[Any, Any], Any]:
        """The inputs of the run's own are batches: [updates, windows, ...]."""
        parts = jax.tree.map(lambda x: self._by_window if x.ndim > 1 else self._everywhere, own)
        examples = jax.tree.map(
            lambda x, part: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=part), own, parts
        )

        def spread(arrays: Arrays, own: Any, shared: Any) -> Any:
            return jax.lax.with_sharding_constraint(program(arrays, own, shared), self._everywhere)

        run = super().compile(spread, examples, shared)
        return lambda own, shared: run(self._placed(own, parts), shared)

    def _placed(self, tree: Any, shardings: Any) -> Any:
        return jax.device_put(tree, shardings)
