"""The arrays of several seeds along a new first axis, so that one program serves them all."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from drqv2.system.compilation import compile_ahead
from drqv2.training.places.single import Arrays, Place, Program, read_slots, whole, write_slots


class Stack:
    """Each seed calls its programs as if it were alone. They run once the last seed has called.

    So the seeds must take turns, and none may ask for a result before the round is over. A lane
    that has no seed, or whose seed has left, computes on a copy of another's inputs, unread.
    Where the seeds differ in an input that they share, such as how far to go, the least counts.
    """

    def __init__(self, seeds: int, mesh: Mesh | None, deterministic: bool = False) -> None:
        self.devices = 1 if mesh is None else mesh.size
        self.lanes = math.ceil(seeds / self.devices) * self.devices
        self.arrays: Arrays = {}
        self.places = [Lane(self, lane) for lane in range(seeds)]
        self._mesh, self._deterministic = mesh, deterministic
        self.sharding = NamedSharding(mesh, PartitionSpec(*mesh.axis_names)) if mesh else None
        self._present = set(range(seeds))
        self._programs: list[tuple[Callable[..., Any], Any]] = []  # With their outputs' shapes.
        self._round = _Round()

    def compile(self, number: int, program: Program, own: Any, shared: Any) -> None:
        """The first seed's `program` serves all, so it must hold nothing that depends on a seed."""
        if number < len(self._programs):
            return
        one = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), self.arrays)
        program = jax.jit(program, inline=True)  # So that it is traced only once.
        outputs, own = jax.eval_shape(program, one, own, shared)[1], self.stacked_shapes(own)
        compile = functools.partial(compile_ahead, donate=(0,), deterministic=self._deterministic)
        compiled: Any = None
        with contextlib.suppress(_CountersDiffer):
            compiled = compile(self._for_all(program, _is_counter), self.arrays, own, shared)
        compiled = compiled or compile(self._for_all(program, None), self.arrays, own, shared)
        self._programs.append((compiled, outputs))

    def call(self, lane: int, number: int, own: Any, shared: Any) -> Any:
        current = self._round
        assert lane not in current.own and current.number in (None, number), "Out of turn."
        least = jax.tree.map(np.minimum, current.shared, shared) if current.own else shared
        current.own[lane], current.number, current.shared = own, number, least
        self._run_if_complete()
        leaves, structure = jax.tree.flatten(self._programs[number][1])
        outputs = [_Output(current, leaf, lane) for leaf in range(len(leaves))]
        return jax.tree.unflatten(structure, outputs)

    def leave(self, lane: int) -> None:
        self._present.discard(lane)
        self._run_if_complete()

    def close(self) -> None:
        self.arrays = {}

    def stacked_shapes(self, tree: Any) -> Any:
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((self.lanes, *x.shape), x.dtype, sharding=self.sharding),
            tree,
        )

    def _run_if_complete(self) -> None:
        current = self._round
        if current.number is None or not self._present <= current.own.keys():
            return
        spare = next(iter(current.own.values()))
        own = _stacked([current.own.get(lane, spare) for lane in range(self.lanes)])
        own = jax.device_put(own, self.sharding) if self.sharding else own
        self.arrays, outputs = self._programs[current.number][0](self.arrays, own, current.shared)
        current.own, current.outputs, self._round = {}, jax.tree.leaves(outputs), _Round()

    def _for_all(self, program: Program, is_common: Callable[..., bool] | None) -> Program:
        """Under `vmap`, a `cond` on anything that may differ between lanes runs both branches."""

        def for_lanes(arrays: Arrays, own: Any, shared: Any) -> tuple[Arrays, Any]:
            common = jax.tree_util.tree_map_with_path(is_common or (lambda *_: False), arrays)
            axes = jax.tree.map(lambda is_one: None if is_one else 0, common)
            inputs = jax.tree.map(lambda x, is_one: x.max() if is_one else x, arrays, common)
            try:
                after, outputs = jax.vmap(program, (axes, 0, None), (axes, 0))(inputs, own, shared)
            except ValueError as error:
                raise _CountersDiffer if is_common else error from error
            after = jax.tree.map(lambda x, old: jnp.broadcast_to(x, old.shape), after, arrays)
            return after, outputs

        if self.sharding is None:
            return for_lanes
        split = self.sharding.spec
        specs: Any = {"in_specs": (split, split, PartitionSpec()), "out_specs": split}
        return jax.shard_map(for_lanes, mesh=self._mesh, check_vma=False, **specs)


class Lane(Place):
    """One seed's part of a `Stack`."""

    in_pack = True

    def __init__(self, stack: Stack, lane: int) -> None:
        self._stack, self._lane, self._programs = stack, lane, 0

    def put(self, name: str, tree: Any) -> None:
        """The first to be put fills every lane."""
        stack = self._stack
        if name in stack.arrays:
            self._write(name, (), tree)
        else:
            stack.arrays[name] = jax.device_put(_stacked([tree] * stack.lanes), stack.sharding)

    def get(self, name: str, pick: Callable[[Any], Any] = whole) -> Any:
        return self._read(name, (), pick)

    def allocate(self, name: str, shapes: Any) -> None:
        stack = self._stack
        if name not in stack.arrays:
            stack.arrays[name] = jax.tree.map(
                lambda x: jnp.zeros(x.shape, x.dtype, device=x.sharding),
                stack.stacked_shapes(shapes),
            )

    def read(self, name: str, slots: Any) -> Any:
        return self._read(name, (slots,), whole)

    def write(self, name: str, slots: Any, values: Any) -> None:
        self._write(name, (slots,), values)

    def wait(self) -> None:
        self._stack.arrays["sums"].block_until_ready()

    def compile(self, program: Program, own: Any, shared: Any) -> Callable[[Any, Any], Any]:
        number, self._programs = self._programs, self._programs + 1
        self._stack.compile(number, program, own, shared)
        return functools.partial(self._stack.call, self._lane, number)

    def leave(self) -> None:
        """The others no longer wait for this seed."""
        self._stack.leave(self._lane)

    def _read(self, name: str, index: tuple[Any, ...], pick: Callable[[Any], Any]) -> Any:
        stack = self._stack
        if stack.devices == 1:
            return read_slots(stack.arrays[name], (self._lane, *index), pick)
        device, lane = divmod(self._lane, stack.lanes // stack.devices)
        local = jax.tree.map(lambda x: x.addressable_data(device), stack.arrays[name])
        return jax.device_put(read_slots(local, (lane, *index), pick), jax.local_devices()[0])

    def _write(self, name: str, index: tuple[Any, ...], values: Any) -> None:
        stack = self._stack
        written = write_slots(stack.arrays[name], (self._lane, *index), jax.device_get(values))
        stack.arrays[name] = jax.device_put(written, stack.sharding) if stack.sharding else written


class _Round:
    """One run of a program."""

    def __init__(self) -> None:
        self.own: dict[int, Any] = {}
        self.number: int | None = None
        self.shared: Any = None
        self.outputs: Sequence[jax.Array] = ()


class _Output:
    """Stands for one lane of an array that the rest of the round has yet to make."""

    def __init__(self, of: _Round, leaf: int, lane: int) -> None:
        self._round, self._leaf, self._lane = of, leaf, lane

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self._round.outputs[self._leaf], dtype)[self._lane, ...]


class _CountersDiffer(Exception):
    """A user's agent counts its `updates` by what it learns."""


def _is_counter(path: Sequence[Any], array: jax.Array) -> bool:
    named = getattr(path[-1], "name", getattr(path[-1], "key", None)) == "updates"
    return named and array.ndim == 1 and jnp.issubdtype(array.dtype, jnp.integer)


@jax.jit
def _stacked(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *arrays: jnp.stack(arrays), *trees)
