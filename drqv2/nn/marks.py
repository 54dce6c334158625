"""Names arrays inside a computation, so that another program can read them.

A mark compiles to nothing, so the computation that holds it stays exactly as it was.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import jax
from jax.ad_checkpoint import checkpoint_name

Tree = TypeVar("Tree")
Marks = list[tuple[str, list[jax.Array]]]  # Each name with its tree's leaves, in the code's order.
HIDDEN, FEATURES = "hidden", "features"
_PREFIX = "drqv2/"


def marked(name: str, tree: Tree) -> Tree:
    leaves, structure = jax.tree.flatten(tree)
    named = [checkpoint_name(x, f"{_PREFIX}{name}/{place}") for place, x in enumerate(leaves)]
    same: Tree = jax.tree.unflatten(structure, named)
    return same


def hidden_units(x: jax.Array) -> jax.Array:
    """Returns `x`, a hidden layer's activations [..., units], and counts them in `dormant`.

    `mlp` and `twin_q` do this for their layers. Call it on those of a network of your own:

        x = nn.hidden_units(jax.nn.relu(hk.Linear(256)(x)))
    """
    return marked(HIDDEN, x)


def marks_of(function: Callable[..., Any], *inputs: Any) -> Marks:
    """What `function(*inputs)` marks. Under `jit`, only those that are used get computed.

    It reads every branch of a `cond`, whichever is taken, and the first turn of a `scan`.
    """
    marks: Marks = []
    for label, array in _labelled(jax.make_jaxpr(function)(*inputs), jax.tree.leaves(inputs)):
        name, place = label.removeprefix(_PREFIX).split("/")
        if place == "0":
            marks.append((name, []))
        marks[-1][1].append(array)
    return marks


def _labelled(program: Any, inputs: Sequence[Any]) -> Iterator[tuple[str, jax.Array]]:
    """Runs a traced program up to its marks, and up to the inner programs that hold some."""
    steps = [step for step in program.jaxpr.eqns if _holds_marks(step)]
    wanted, info = [x for step in steps for x in step.invars], program.jaxpr.debug_info
    info = info and info._replace(result_paths=("",) * len(wanted))  # Older JAX counts them.
    cut = program.jaxpr.replace(outvars=wanted, debug_info=info)
    arrays = iter(jax.core.eval_jaxpr(cut, program.consts, *inputs) if steps else ())
    for step in steps:
        operands = [next(arrays) for _ in step.invars]
        if _is_mark(step):
            yield step.params["name"], operands[0]
        for inner in _inner_programs(step):
            taken = inner.jaxpr.invars  # A `cond` has the branch's number before these.
            pairs = zip(operands[len(operands) - len(taken) :], taken, strict=True)
            firsts = [x[0] if jax.numpy.ndim(x) > like.aval.ndim else x for x, like in pairs]
            yield from _labelled(inner, firsts)


def _is_mark(step: Any) -> bool:
    return bool(step.primitive.name == "name" and step.params["name"].startswith(_PREFIX))


def _inner_programs(step: Any) -> Sequence[Any]:
    if step.primitive.name in ("jit", "pjit", "scan"):
        return [step.params["jaxpr"]]
    return step.params["branches"] if step.primitive.name == "cond" else ()


def _holds_marks(step: Any) -> bool:
    inner = (each for program in _inner_programs(step) for each in program.jaxpr.eqns)
    return _is_mark(step) or any(map(_holds_marks, inner))
