"""Makes a kernel a JAX operation that every transformation accepts."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from drqv2.kernels import library

Function = Callable[..., Sequence[jax.Array]]  # (*arrays, **hashable settings) -> arrays


def define(name: str, plain: Function, kernel: Function | None = None, loop: bool = False) -> Any:
    """`plain` says what the operation means. It gives its shapes and its derivatives, and it runs
    wherever the kernel is not registered: on other devices, and in an exported function. Under
    `vmap` it runs too, unless the kernel is better off called in a `loop`.
    """
    primitive = Primitive(f"drqv2_{name}")
    primitive.multiple_results = True

    def shapes(*arrays: Any, **settings: Any) -> list[Any]:
        return list(shapes_of(tuple((x.shape, x.dtype) for x in arrays), **settings))

    @functools.cache  # An update asks for the same ones many times.
    def shapes_of(arrays: Any, **settings: Any) -> list[Any]:
        likes = [jax.ShapeDtypeStruct(*array) for array in arrays]
        results = jax.eval_shape(lambda *arrays: plain(*arrays, **settings), *likes)
        return [jax.core.ShapedArray(result.shape, result.dtype) for result in results]

    def run(*arrays: Any, **settings: Any) -> Any:
        with jax.disable_jit(False):
            return compiled(tuple(settings.items()), *arrays)

    def bind(settings: Any, *arrays: Any) -> Any:
        return primitive.bind(*arrays, **dict(settings))

    def lower_on_cpu(context: Any, *arrays: Any, **settings: Any) -> Any:
        exported = context.module_context.lowering_parameters.for_export
        return mlir.lower_fun(plain if exported else kernel or plain)(context, *arrays, **settings)

    def differentiate(arrays: Any, tangents: Any, **settings: Any) -> Any:
        moving = [i for i, tangent in enumerate(tangents) if type(tangent) is not ad.Zero]

        def of_moving(*values: Any) -> Any:
            given = dict(zip(moving, values, strict=True))
            return list(plain(*(given.get(i, x) for i, x in enumerate(arrays)), **settings))

        return jax.jvp(of_moving, [arrays[i] for i in moving], [tangents[i] for i in moving])

    def one_by_one(arrays: Any, axes: Any, **settings: Any) -> Any:
        def once(given: dict[int, Any]) -> Any:
            return primitive.bind(*(given.get(i, x) for i, x in enumerate(arrays)), **settings)

        mapped = {
            i: jax.numpy.moveaxis(arrays[i], a, 0) for i, a in enumerate(axes) if a is not None
        }
        results = jax.lax.map(once, mapped)
        return results, [0] * len(results)

    def at_once(arrays: Any, axes: Any, **settings: Any) -> Any:
        results = jax.vmap(lambda *arrays: plain(*arrays, **settings), tuple(axes))(*arrays)
        return results, [0] * len(results)

    compiled = jax.jit(bind, static_argnums=0)
    primitive.def_abstract_eval(shapes)
    primitive.def_impl(run)
    mlir.register_lowering(primitive, mlir.lower_fun(plain))
    mlir.register_lowering(primitive, lower_on_cpu, platform="cpu")
    ad.primitive_jvps[primitive] = differentiate
    batching.primitive_batchers[primitive] = one_by_one if loop else at_once
    return primitive


def define_native(name: str, plain: Function, **attributes: Any) -> Any:
    """For a kernel of that name, which takes the arrays as they are."""

    def kernel(*arrays: jax.Array, **settings: Any) -> Any:
        results = jax.eval_shape(lambda: plain(*arrays, **settings))
        return library.call(name, results)(*arrays, **attributes)

    return define(name, plain, kernel)
