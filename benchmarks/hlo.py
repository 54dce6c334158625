"""Counts the kernels of a program that XLA has compiled for a GPU, and the bytes that they move.

XLA's own cost analysis is empty without a card, so this reads the program's text.
"""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

_ARRAY = re.compile(r"\b(pred|bf16|[fsu]\d+)\[([\d,]*)\]")
_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) \(.*?\{\n(.*?)^\}", re.S | re.M)
_INSTRUCTION = re.compile(r"^\s*(?:ROOT )?%(\S+) = (.*?) ([a-z][\w-]*)\((.*?)\)(,.*|)$", re.M)
_BRANCHES = ("to_apply", "branch_computations", "true_computation", "false_computation")
_SLICES = ("slice", "dynamic-slice", "gather")


class Kernel(NamedTuple):
    name: str
    kind: str  # convolution, product, copy or other.
    result: str  # Its type, as f32[256,50].
    bytes: int  # Each array that it reads or writes, once. No cache is assumed.
    flops: int
    half_precision: bool
    calls: int  # In one run of the program.


class _Instruction(NamedTuple):
    name: str
    result: str
    operation: str
    operands: list[str]
    details: str

    def called(self, role: str) -> list[str]:
        found = re.search(rf"\b{role}=(\{{.*?\}}|\S+)", self.details)
        return re.findall(r"%([^\s,}]+)", found[1]) if found else []

    @property
    def turns(self) -> int | None:
        trips = re.search(r'"known_trip_count":\{"n":"(\d+)"', self.details)
        return int(trips[1]) if trips else None

    @property
    def branches(self) -> list[str]:
        return [name for role in _BRANCHES for name in self.called(role)]


_Computation = dict[str, _Instruction]


def kernels_of(text: str) -> list[Kernel]:
    """Of a conditional, the branch that moves the most bytes. Of an open-ended loop, one turn."""
    return list(_launches(_computations(text), "entry", calls=1))


def waits_in(text: str) -> int:
    """How often the host waits for the card to choose a branch, or whether to go on with a loop.

    The outermost open-ended loop counts for one turn. One inside it asks at least twice.
    """
    computations = _computations(text)

    def waits(name: str, in_a_loop: bool) -> int:
        total = 0
        for each in computations[name].values():
            if each.operation == "while" and (turns := each.turns) is not None:
                total += turns * waits(each.called("body")[0], in_a_loop)
            elif each.operation == "while":
                total += 1 + in_a_loop + waits(each.called("body")[0], True)
            elif each.operation in ("call", "conditional"):
                total += each.operation == "conditional"
                total += max(waits(branch, in_a_loop) for branch in each.branches)
        return total

    return waits("entry", False)


def _computations(text: str) -> dict[str, _Computation]:
    computations: dict[str, _Computation] = {}
    for entry, name, body in _COMPUTATION.findall(re.sub(r"/\*.*?\*/", "", text)):
        computations["entry" if entry else name] = {
            name: _Instruction(name, result, operation, re.findall(r"%([^\s,]+)", operands), rest)
            for name, result, operation, operands, rest in _INSTRUCTION.findall(body)
        }
    return computations


def transfer_in(text: str) -> str:
    """The first sign that the program sends anything to the host, or ""."""
    found = re.search(r" (infeed|outfeed|send|recv)\(|xla_(ffi_)?python_\w+callback|:S\(5\)", text)
    return found[0].strip() if found else ""


def bytes_moved(kernels: list[Kernel]) -> int:
    return sum(kernel.bytes * kernel.calls for kernel in kernels)


def size_of(types: str) -> int:
    """The bytes of every array that the text names."""
    return sum(
        math.prod(_sides(sides)) * (1 if kind == "pred" else int(kind.lstrip("bfsu")) // 8)
        for kind, sides in _ARRAY.findall(types)
    )


def _launches(computations: dict[str, _Computation], name: str, calls: int) -> Iterator[Kernel]:
    scope = computations[name]
    for each in scope.values():
        if each.operation == "while":
            yield from _launches(computations, each.called("body")[0], calls * (each.turns or 1))
        elif each.operation in ("call", "conditional"):
            launches = (list(_launches(computations, name, calls)) for name in each.branches)
            yield from max(launches, key=bytes_moved)
        elif each.operation in ("fusion", "custom-call", "copy"):
            fused = computations[each.called("calls")[0]] if each.operation == "fusion" else None
            yield _kernel(each, scope, fused, calls)


def _kernel(
    each: _Instruction, scope: _Computation, fused: _Computation | None, calls: int
) -> Kernel:
    inputs = [scope[name].result for name in dict.fromkeys(each.operands)]
    if fused:
        moved, flops = _fusions_bytes(fused), sum(_flops(i, fused) for i in fused.values())
    else:  # A library's last result is its workspace, whose size is not real without a card.
        outputs = [match[0] for match in _ARRAY.finditer(each.result)]
        moved, flops = size_of(" ".join(inputs + (outputs[:-1] or outputs))), _flops(each, scope)
    steps = {i.operation for i in (fused.values() if fused else [each])} - {"parameter", "tuple"}
    kind = "copy" if steps == {"copy"} else "product" if flops else "other"
    kind = "convolution" if "cudnn$conv" in each.details else kind
    half = any("bf16[" in array for array in inputs)
    return Kernel(each.name, kind, re.sub(r"\{.*?\}", "", each.result), moved, flops, half, calls)


def _fusions_bytes(fused: _Computation) -> int:
    def read(array: _Instruction) -> int:
        """Of an array that is only sliced, the slices. One that is written in place is not read."""
        total = 0
        for user in (each for each in fused.values() if array.name in each.operands):
            first = user.operands[0] == array.name
            if user.operation == "bitcast":
                total += read(user)
            elif first and user.operation in _SLICES:
                total += size_of(user.result)
            elif not (first and user.operation == "dynamic-update-slice"):
                return size_of(array.result)
        return min(total, size_of(array.result))

    *_, root = fused.values()
    if root.operation == "dynamic-update-slice":
        root = fused[root.operands[1]]
    parameters = [each for each in fused.values() if each.operation == "parameter"]
    return size_of(root.result) + sum(map(read, parameters))


def _flops(each: _Instruction, scope: _Computation) -> int:
    if "cudnn$conv" in each.details:
        arrays = [_shape(scope[name].result) for name in each.operands[:2]] + [_shape(each.result)]
        # Whichever is being computed, the weights are the smallest, and the output the narrower.
        weights, *images = sorted(arrays, key=math.prod)
        return 2 * min(math.prod(image[:3]) for image in images) * math.prod(weights)
    if each.operation == "dot" or "cublas" in each.details:
        axes = re.findall(r'lhs_contracting_dim\w+"?[=:][{\[](.*?)[}\]]', each.details)[0]
        left = _shape(scope[each.operands[0]].result)
        summed = math.prod(left[axis] for axis in _sides(axes.replace('"', "")))
        return 2 * math.prod(_shape(each.result)) * summed
    return 0


def _shape(types: str) -> list[int]:
    return _sides(_ARRAY.findall(types)[0][1])


def _sides(text: str) -> list[int]:
    return [int(side) for side in text.split(",") if side]
