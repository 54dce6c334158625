"""Turns a JAX function into an ONNX model."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

import drqv2
from drqv2.errors import UserError
from drqv2.export.function import Function
from drqv2.export.operations import CALLS, RULES
from drqv2.system.extras import needed

_OPSET, _IR_VERSION = 18, 8  # ONNX Runtime has read these since 1.14.


class Graph:
    """Its values go by their names."""

    def __init__(self) -> None:
        self._onnx = needed("onnx", "Writing an ONNX file", "onnx")
        self._names = (f"_{number}" for number in itertools.count())
        self._nodes: list[Any] = []
        self._constants: dict[str, Any] = {}
        self._unknown: dict[str, str] = {}  # The values that an operation with no rule makes.

    def node(self, kind: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """An input that is no name becomes a constant."""
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        output = output or next(self._names)
        self._nodes.append(self._onnx.helper.make_node(kind, names, [output], **attributes))
        return output

    def constant(self, value: Any) -> str:
        empty = isinstance(value, Sequence) and not value
        self._constants[name := next(self._names)] = np.asarray(value, np.int64 if empty else None)
        return name

    def type_of(self, dtype: Any) -> int:
        return int(self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def inline(self, closed: Any, inputs: Sequence[str]) -> list[str]:
        jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
        names = dict(zip(jaxpr.invars, inputs, strict=True))
        names |= dict(zip(jaxpr.constvars, map(self.constant, constants), strict=True))

        def read(x: Any) -> str:
            return self.constant(np.asarray(x.val, x.aval.dtype)) if hasattr(x, "val") else names[x]

        for step in jaxpr.eqns:
            given = [read(x) for x in step.invars]
            try:
                results = self._apply(step, given)
            except NotImplementedError:  # That matters only if an output needs it.
                results = [next(self._names) for _ in step.outvars]
                self._unknown |= dict.fromkeys(results, step.primitive.name)
            names |= dict(zip(step.outvars, results, strict=True))
        return [read(x) for x in jaxpr.outvars]

    def model(self, inputs: Mapping[str, Any], outputs: Mapping[str, Any], agent: str) -> Any:
        helper, live, nodes = self._onnx.helper, set(outputs), []
        for node in reversed(self._nodes):
            if node.output[0] in live:
                live.update(node.input)
                nodes.append(node)
        if unknown := sorted({self._unknown[name] for name in live & self._unknown.keys()}):
            raise UserError(
                f"{agent} cannot be exported to ONNX: it uses {', '.join(unknown)}, for which "
                "drqv2 has no translation. End --output in .mlir for StableHLO."
            )
        ends = (
            [helper.make_tensor_value_info(n, self.type_of(x.dtype), x.shape) for n, x in d.items()]
            for d in (inputs, outputs)
        )
        to_tensor = self._onnx.numpy_helper.from_array
        constants = [to_tensor(x, name) for name, x in self._constants.items() if name in live]
        return helper.make_model(
            helper.make_graph(nodes[::-1], "policy", *ends, constants),
            opset_imports=[helper.make_opsetid("", _OPSET)],
            ir_version=_IR_VERSION,
            producer_name="drqv2",
            producer_version=drqv2.__version__,
        )

    def _apply(self, step: Any, inputs: list[str]) -> list[str]:
        name = step.primitive.name
        if name in CALLS:
            return self.inline(step.params[CALLS[name]], inputs)
        if name not in RULES or not all(isinstance(x.aval.dtype, np.dtype) for x in step.invars):
            raise NotImplementedError
        results = RULES[name](self, step, *inputs)
        return [results] if isinstance(results, str) else results


def to_onnx(function: Function, facts: Mapping[str, str]) -> bytes:
    """`facts` go into its metadata."""
    graph, traced = Graph(), jax.make_jaxpr(function.call)(*function.inputs.values())
    results = graph.inline(traced, list(function.inputs))
    for name, result in zip(function.outputs, results, strict=True):
        graph.node("Identity", result, output=name)
    outputs = dict(zip(function.outputs, traced.out_avals, strict=True))
    model = graph.model(function.inputs, outputs, facts["agent"])
    for key, value in facts.items():
        model.metadata_props.add(key=key, value=value)
    return bytes(model.SerializeToString())
