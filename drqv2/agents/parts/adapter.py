"""Makes every agent one with draws, and refuses what could not be served or heard."""

from collections.abc import Callable, Mapping
from typing import Any

import jax

from drqv2.agents.parts.base import TD_ERRORS, Metrics
from drqv2.config.settings import check_number
from drqv2.errors import UserError, unknown_name
from drqv2.sampling.draws import Draw, Draws, Priorities, Samples
from drqv2.sampling.selectors import Prioritized, Selector
from drqv2.specs import MOST_OBJECTIVES, OBJECTIVES, ArraySpec

Learn = Callable[[Any, Samples, jax.Array, Any], tuple[Any, Metrics, Priorities]]
_EXTRAS_TYPES = ("float32", "int32", "bool")
_SOURCES = ("mixed", "replay", "demos")


def draws_of(agent: Any) -> Draws:
    """An agent that has none gets one uniform draw, of its `batch_spec`."""
    kind = type(agent).__name__
    if not (draws := getattr(agent, "draws", None)):
        if not hasattr(agent, "batch_spec"):
            raise UserError(f"{kind} asks for no batch. Set its batch_spec, or a dict of `draws`.")
        return Draws.of_one(agent.batch_spec)
    if not isinstance(draws, dict):
        raise UserError(
            f"{kind}.draws is {draws!r:.40}. Put it in a dict of drqv2.Draw, by a name."
        )
    for name, draw in draws.items():
        _check_draw(kind, name, draw)
    if not hasattr(agent, "learn"):
        raise UserError(f"{kind} has draws, but no method `learn`. Add one.")
    recorded = jax.eval_shape(lambda: recorded_by(agent, agent.initial_carry(2)))
    size = max(draw.objectives for draw in draws.values())
    objectives = {OBJECTIVES: ArraySpec((size,), "float32")} if size else {}
    return Draws(draws, _extras(kind, recorded) | objectives)


def learning_of(agent: Any) -> Learn:
    """Its `learn`, or one that gives its `update` the one batch."""

    def learn(state: Any, samples: Samples, key: jax.Array, step: Any) -> Any:
        result = agent.update(state, samples["batch"].batch, key, step)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise UserError("The agent's update should return (state, metrics), the second a dict.")
        if getattr(result[1].get(TD_ERRORS), "ndim", 0):  # Only priorities have a use for them.
            del result[1][TD_ERRORS]
        return *result, {}

    return agent.learn if getattr(agent, "draws", None) else learn


def recorded_by(agent: Any, carry: Any) -> dict[str, jax.Array]:
    records = getattr(agent, "draws", None) and hasattr(agent, "recorded")
    return agent.recorded(carry) if records else {}


def check_priorities(agent: str, result: Any, wanted: Draws) -> None:
    """`result` has the shapes of what `learn` returns."""
    three = isinstance(result, tuple) and len(result) == 3
    if not (three and all(isinstance(part, dict) for part in result[1:])):
        raise UserError(
            f"The learn of {agent} should return (state, metrics, priorities), the last two dicts."
        )
    draws, priorities = wanted.by_name, result[2]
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
    check_number(f"The burn_in of the draw {name!r}", draw.burn_in, 0, 1000)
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
