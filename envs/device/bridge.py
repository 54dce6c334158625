"""Makes a piece of Warp's work a JAX function, which may be called inside a compiled loop."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import warp

from drqv2.system.warp_runtime import start_warp

Arrays = dict[str, jax.Array]  # Each has a row for every world, of 32-bit numbers.


class Work(NamedTuple):
    """`run` reads some of Warp's arrays, and writes others. It must remember nothing between."""

    inputs: Mapping[str, Any]
    run: Callable[[], None]
    outputs: Mapping[str, Any]


def jax_function(prepare: Callable[[int], Work]) -> Callable[[Arrays], Arrays]:
    """`prepare` allocates for a number of worlds. Under `vmap`, all the worlds go in one call."""
    start_warp()
    for_count = functools.cache(functools.partial(_for_count, prepare))

    @jax.custom_batching.custom_vmap
    def function(inputs: Arrays) -> Arrays:
        outputs: Arrays = for_count(len(next(iter(inputs.values()))))(inputs)
        return outputs

    @function.def_vmap
    def for_several(size: int, mapped: list[Any], inputs: Arrays) -> tuple[Arrays, Any]:
        def joined(x: jax.Array, is_mapped: bool) -> jax.Array:
            x = x if is_mapped else jnp.broadcast_to(x, (size, *x.shape))
            return x.reshape(size * x.shape[1], *x.shape[2:])

        outputs = function(jax.tree.map(joined, inputs, mapped[0]))
        apart = {k: x.reshape(size, len(x) // size, *x.shape[1:]) for k, x in outputs.items()}
        return apart, dict.fromkeys(apart, True)

    return function


def _for_count(prepare: Callable[[int], Work], count: int) -> Callable[[Arrays], Arrays]:
    """All the inputs travel as one array of words, and so do the outputs."""

    @functools.cache
    def recorded(device: str) -> tuple[Work, Any, Any, Any]:
        """A graph, which replays with no Python, and the two arrays that it reads and writes."""
        with warp.ScopedDevice(device):
            work = prepare(count)
            sources, results = (_words(arrays) for arrays in (work.inputs, work.outputs))
            source, result = (
                warp.empty(sum(x.size for x in arrays), warp.uint32)
                for arrays in (sources, results)
            )
            with warp.ScopedCapture(force_module_load=False) as capture:
                for start, array in _in_a_row(sources):
                    warp.copy(array, source, src_offset=start, count=array.size)
                work.run()
                for start, array in _in_a_row(results):
                    warp.copy(result, array, dest_offset=start, count=array.size)
            warp.synchronize_device()  # XLA's stream would not wait for these arrays to be filled.
        return work, capture.graph, source, result

    def launch(given: warp.array[warp.uint32], wanted: warp.array[warp.uint32]) -> None:
        _, graph, source, result = recorded(given.device.alias)
        warp.copy(source, given)
        warp.capture_launch(graph)
        warp.copy(wanted, result)

    work, _, _, result = recorded(_devices()[0])
    mode = warp.JaxCallableGraphMode.NONE
    call = warp.jax_callable(launch, graph_mode=mode, output_dims=result.shape)

    def function(inputs: Arrays) -> Arrays:
        for device in _devices():  # Now, since recording allocates, which XLA's call may not.
            recorded(device)
        given = [jax.lax.bitcast_convert_type(inputs[k], jnp.uint32).ravel() for k in work.inputs]
        (words,), start, outputs = call(jnp.concatenate(given)), 0, {}
        for name, array in work.outputs.items():
            shape = (*array.shape, *getattr(array.dtype, "_shape_", ()))
            dtype = warp.dtype_to_numpy(getattr(array.dtype, "_wp_scalar_type_", array.dtype))
            part = words[start : (start := start + math.prod(shape))].reshape(shape)
            outputs[name] = jax.lax.bitcast_convert_type(part, dtype)
        return outputs

    return function


def _devices() -> list[str]:
    """Warp's names for those that the function being traced will run on."""
    if jax.default_backend() == "cpu":
        return ["cpu"]
    count = jax.sharding.get_abstract_mesh().size if hasattr(jax, "shard_map") else 1
    return [f"cuda:{number}" for number in range(max(count, 1))]


def _words(arrays: Mapping[str, Any]) -> list[Any]:
    """Flat views of those that are not empty."""
    sizes = [(x, x.size * warp.types.type_size_in_bytes(x.dtype) // 4) for x in arrays.values()]
    return [warp.array(ptr=x.ptr, dtype=warp.uint32, shape=size) for x, size in sizes if size]


def _in_a_row(arrays: list[Any]) -> list[tuple[int, Any]]:
    return [(sum(x.size for x in arrays[:index]), x) for index, x in enumerate(arrays)]
