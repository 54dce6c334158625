"""Reads what an agent asks of its replay, and refuses what could not be served or heard."""

import inspect
from collections.abc import Mapping
from typing import Any

import jax

from drqv2.agents.parts.base import Algorithm, WholeBatch, draws_of
from drqv2.config.settings import check_number
from drqv2.errors import UserError, unknown_name
from drqv2.sampling.draws import Draw, Draws, Needs
from drqv2.sampling.selectors import Prioritized, Selector
from drqv2.specs import MOST_OBJECTIVES, OBJECTIVES, ArraySpec

_EXTRAS_TYPES = ("float32", "int32", "bool")
_SOURCES = ("mixed", "replay", "demos")


def needs_of(agent: Any) -> Needs:
    kind = type(agent).__name__
    if not (draws := draws_of(agent)):
        if not hasattr(agent, "batch_spec"):
            raise UserError(f"{kind} asks for no batch. Set its batch_spec, or a dict of `draws`.")
        needs: Needs = agent.batch_spec
        return needs
    draws = {
        name: Draw(agent.batch_spec.size, agent.batch_spec.steps, draw.select, draw.source)
        if isinstance(draw, WholeBatch)
        else draw
        for name, draw in draws.items()
    }
    for name, draw in draws.items():
        _check_draw(kind, name, draw)
    _check_learn(agent)
    recorded = jax.eval_shape(lambda: recorded_by(agent, agent.initial_carry(2)))
    size = max(draw.objectives for draw in draws.values())
    objectives = {OBJECTIVES: ArraySpec((size,), "float32")} if size else {}
    return Draws(draws, _extras(kind, recorded) | objectives)


def recorded_by(agent: Any, carry: Any) -> dict[str, jax.Array]:
    return agent.recorded(carry) if draws_of(agent) and hasattr(agent, "recorded") else {}


def check_priorities(agent: str, result: Any, needs: Draws) -> None:
    """`result` has the shapes of what `learn` returns."""
    three = isinstance(result, tuple) and len(result) == 3
    if not (three and all(isinstance(part, dict) for part in result[1:])):
        raise UserError(
            f"The learn of {agent} should return (state, metrics, priorities), the last two dicts."
        )
    draws, priorities = needs.by_name, result[2]
    for name, array in priorities.items():
        if name not in draws:
            raise unknown_name(f"draw among the priorities of {agent}:", name, draws)
        if (shape := getattr(array, "shape", type(array).__name__)) != (draws[name].size,):
            raise UserError(
                f"{agent} gives the draw {name!r} priorities of shape {shape}. "
                f"Give one for each window: ({draws[name].size},)."
            )
    heard = [id(draws[name].select) for name in priorities]
    for name, draw in draws.items():
        if isinstance(draw.select, Prioritized) and id(draw.select) not in heard:
            raise UserError(
                f"{agent} draws {name!r} by priority, and gives it none. Return some from learn."
            )


def _check_draw(kind: str, name: Any, draw: Any) -> None:
    if not (isinstance(name, str) and name.isidentifier() and isinstance(draw, Draw)):
        raise UserError(f"{kind}.draws has {name!r:.40}. Give each a word, and a drqv2.Draw.")
    for field, most in (("size", 65_536), ("steps", 1000)):
        check_number(f"The {field} of the draw {name!r}", getattr(draw, field), 1, most)
    check_number(f"The objectives of the draw {name!r}", draw.objectives, 0, MOST_OBJECTIVES)
    if draw.source not in _SOURCES:
        raise unknown_name(f"source of the draw {name!r}:", str(draw.source), _SOURCES)
    if draw.select is not None and not isinstance(draw.select, Selector):
        raise UserError(
            f"The draw {name!r} of {kind} selects with {draw.select!r:.60}. "
            "Give it an instance of a drqv2.Selector, such as drqv2.Prioritized()."
        )
    if draw.select is not None:
        draw.select.snapshot()  # Now, rather than at the first checkpoint.


def _check_learn(agent: Any) -> None:
    """An `update` that `learn` would never call must not go unnoticed."""
    kinds = type(agent).__mro__
    learn, update = (
        next((i for i, kind in enumerate(kinds) if name in vars(kind)), len(kinds))
        for name in ("learn", "update")
    )
    by_flag = all(isinstance(draw, WholeBatch) for draw in draws_of(agent).values())
    if learn == len(kinds) or (kinds[learn] is Algorithm and not by_flag):
        raise UserError(f"{kinds[0].__name__} has draws, but no method `learn`. Add one.")
    if update < learn and "update" not in inspect.unwrap(agent.learn).__code__.co_names:
        raise UserError(
            f"{kinds[update].__name__} overrides update, but an agent with draws, such as one with "
            "priorities, is trained through learn. Override that too."
        )
    if hasattr(agent, "inner") and draws_of(agent.inner):
        _check_learn(agent.inner)


def _extras(kind: str, recorded: Any) -> dict[str, ArraySpec]:
    """`recorded` is for two environments."""
    arrays: Any = recorded.items() if isinstance(recorded, Mapping) else [("no dict", None)]
    for name, x in arrays:
        fits = getattr(x, "shape", ())[:1] == (2,) and x.dtype.name in _EXTRAS_TYPES
        if not (fits and isinstance(name, str) and name.isidentifier()):
            raise UserError(
                f"{kind}.recorded gives {name!r:.40}, which cannot be stored. Return a dict from "
                f"words to arrays of {' or '.join(_EXTRAS_TYPES)}, with a row for each environment."
            )
    return {name: ArraySpec(x.shape[1:], x.dtype.name) for name, x in recorded.items()}
