"""How each of JAX's primitive operations is written in ONNX.

A rule takes the graph, the step of the jaxpr, and the names of its inputs. It raises
NotImplementedError for a form that it does not cover.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Rule = Callable[..., Any]
CALLS = {  # Each is replaced by the jaxpr in this parameter.
    **dict.fromkeys(("jit", "pjit", "checkpoint", "remat", "remat2"), "jaxpr"),
    **dict.fromkeys(("closed_call", "custom_jvp_call", "custom_vjp_call"), "call_jaxpr"),
}
_ALIKE = {
    **{name: name.title() for name in ("add", "sub", "mul", "div", "pow", "max", "min", "neg")},
    **{name: name.title() for name in ("abs", "sign", "ceil", "floor", "and", "or", "not")},
    **{name: name.title() for name in ("exp", "log", "sqrt", "sin", "cos", "tanh", "erf")},
    **dict.fromkeys(("copy", "name", "stop_gradient"), "Identity"),
    "logistic": "Sigmoid",
    "eq": "Equal",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
    "lt": "Less",
    "le": "LessOrEqual",
}


def _alike(kind: str) -> Rule:
    def rule(graph: Any, step: Any, *inputs: str) -> Any:
        if kind in ("And", "Or", "Not") and step.outvars[0].aval.dtype != bool:
            raise NotImplementedError
        return graph.node(kind, *inputs)

    return rule


def _number(step: Any, value: float) -> Any:
    return np.asarray(value, step.invars[0].aval.dtype)


def _reshape(graph: Any, step: Any, x: str) -> Any:
    if step.params.get("dimensions") is not None and step.primitive.name == "reshape":
        raise NotImplementedError
    return graph.node("Reshape", x, step.outvars[0].aval.shape, allowzero=1)


def _broadcast(graph: Any, step: Any, x: str) -> Any:
    shape = step.outvars[0].aval.shape
    sides = dict(zip(step.params["broadcast_dimensions"], step.invars[0].aval.shape, strict=True))
    x = graph.node("Reshape", x, [sides.get(axis, 1) for axis in range(len(shape))], allowzero=1)
    return graph.node("Expand", x, shape)


def _concatenate(graph: Any, step: Any, *inputs: str) -> Any:
    """ONNX Runtime takes an array that was expanded to no numbers for one that has some."""
    filled = [name for name, x in zip(inputs, step.invars, strict=True) if x.aval.size]
    return graph.node("Concat", *(filled or inputs), axis=step.params["dimension"])


def _stack(graph: Any, step: Any, *inputs: str) -> Any:
    axis = step.params["axis"]
    return graph.node("Concat", *(graph.node("Unsqueeze", x, [axis]) for x in inputs), axis=axis)


def _slice(graph: Any, step: Any, x: str) -> Any:
    starts, stops = step.params["start_indices"], step.params["limit_indices"]
    strides = step.params["strides"] or [1] * len(starts)
    return graph.node("Slice", x, starts, stops, list(range(len(starts))), strides)


def _split(graph: Any, step: Any, x: str) -> Any:
    stops, axis = np.cumsum(step.params["sizes"], dtype=np.int64), [step.params["axis"]]
    pairs = zip([0, *stops], stops, strict=False)
    return [graph.node("Slice", x, [start], [stop], axis) for start, stop in pairs]


def _select(graph: Any, step: Any, which: str, *cases: str) -> Any:
    if step.invars[0].aval.dtype != bool:
        raise NotImplementedError
    return graph.node("Where", which, cases[1], cases[0])


def _reduction(kind: str) -> Rule:
    return lambda graph, step, x: graph.node(
        kind, x, step.params["axes"], keepdims=0, noop_with_empty_axes=1
    )


def _product(graph: Any, step: Any, *pair: str) -> Any:
    """As a batch of matrix products."""
    summed, batched = step.params["dimension_numbers"]
    matrices = []
    for side, (x, variable) in enumerate(zip(pair, step.invars, strict=True)):
        shape = variable.aval.shape
        free = [axis for axis in range(len(shape)) if axis not in (*summed[side], *batched[side])]
        groups = batched[side], *((free, summed[0]) if side == 0 else (summed[1], free))
        x = _transposed(graph, x, [axis for group in groups for axis in group])
        sides = [math.prod(shape[axis] for axis in group) for group in groups]
        matrices.append(graph.node("Reshape", x, sides, allowzero=1))
    return _reshape(graph, step, graph.node("MatMul", *matrices))


def _convolution(graph: Any, step: Any, x: str, weights: str) -> Any:
    options = step.params
    if set(options["lhs_dilation"]) != {1} or options["batch_group_count"] != 1:
        raise NotImplementedError
    of_inputs, of_weights, of_outputs = options["dimension_numbers"]
    y = graph.node(
        "Conv",
        _transposed(graph, x, of_inputs),
        _transposed(graph, weights, of_weights),
        strides=options["window_strides"],
        dilations=options["rhs_dilation"],
        pads=np.transpose(options["padding"]).ravel().tolist(),
        group=options["feature_group_count"],
    )
    return _transposed(graph, y, np.argsort(of_outputs).tolist())


def _max_pool(graph: Any, step: Any, x: str) -> Any:
    """Over the middle axes of [B, H, W, C]."""
    window, strides, padding = (
        step.params[name] for name in ("window_dimensions", "window_strides", "padding")
    )
    plain = *step.params["base_dilation"], *step.params["window_dilation"]
    if len(window) != 4 or {*plain, *window[::3], *strides[::3]} != {1} or np.any(padding[::3]):
        raise NotImplementedError
    pads = np.transpose(padding[1:3]).ravel().tolist()
    x = _transposed(graph, x, (0, 3, 1, 2))
    y = graph.node("MaxPool", x, kernel_shape=window[1:3], strides=strides[1:3], pads=pads)
    return _transposed(graph, y, (0, 2, 3, 1))


def _pad(graph: Any, step: Any, x: str, value: str) -> Any:
    before, after, between = zip(*step.params["padding_config"], strict=True)
    if any(between):
        raise NotImplementedError
    return graph.node("Pad", x, before + after, value)


def _round(graph: Any, step: Any, x: str) -> Any:
    if step.params["rounding_method"].name != "TO_NEAREST_EVEN":
        raise NotImplementedError
    return graph.node("Round", x)


def _iota(graph: Any, step: Any) -> Any:
    made = step.outvars[0].aval
    return graph.constant(np.indices(made.shape, made.dtype)[step.params["dimension"]])


def _transposed(graph: Any, x: str, order: Sequence[int]) -> Any:
    return x if list(order) == sorted(order) else graph.node("Transpose", x, perm=list(order))


RULES: dict[str, Rule] = {
    **{name: _alike(kind) for name, kind in _ALIKE.items()},
    **{f"reduce_{kind}": _reduction(f"Reduce{kind.title()}") for kind in ("sum", "max", "min")},
    **dict.fromkeys(("reshape", "squeeze"), _reshape),
    "broadcast_in_dim": _broadcast,
    "concatenate": _concatenate,
    "conv_general_dilated": _convolution,
    "dot_general": _product,
    "iota": _iota,
    "pad": _pad,
    "reduce_window_max": _max_pool,
    "round": _round,
    "select_n": _select,
    "slice": _slice,
    "split": _split,
    "stack": _stack,
    "convert_element_type": lambda g, s, x: g.node("Cast", x, to=g.type_of(s.params["new_dtype"])),
    "erfc": lambda g, s, x: g.node("Sub", _number(s, 1), g.node("Erf", x)),
    "expm1": lambda g, s, x: g.node("Sub", g.node("Exp", x), _number(s, 1)),
    "integer_pow": lambda g, s, x: g.node("Pow", x, _number(s, s.params["y"])),
    "log1p": lambda g, s, x: g.node("Log", g.node("Add", x, _number(s, 1))),
    "ne": lambda g, s, *pair: g.node("Not", g.node("Equal", *pair)),
    "optimization_barrier": lambda g, s, *inputs: list(inputs),
    "rsqrt": lambda g, s, x: g.node("Reciprocal", g.node("Sqrt", x)),
    "square": lambda g, s, x: g.node("Mul", x, x),
    "transpose": lambda g, s, x: _transposed(g, x, s.params["permutation"]),
}
