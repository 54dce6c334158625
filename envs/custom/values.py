"""The numbers that a user's environment gives for the logs, summed up over an episode."""

import itertools
import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from drqv2.matching import plain_name

Origin = tuple[str, ...]  # "info", "observation" or "reward", and then the keys.
_MOST_VALUES, _DEEPEST_VALUE = 100, 3


def logged_name(key: str) -> str | None:
    """If this key of an observation is for the logs, and never for the agent."""
    return key.removeprefix("log_") if key.startswith("log_") or key.endswith("success") else None


def as_number(value: Any) -> float | None:
    if isinstance(value, numbers.Real | np.bool_):
        return float(value)
    if hasattr(value, "__array__") and (array := np.asarray(value)).size == 1:
        return float(array.item()) if array.dtype.kind in "biuf" else None
    return None


def logged_numbers(info: Mapping[Any, Any], leaves: Mapping[str, Any]) -> dict[Origin, float]:
    logged = {name: value for key, value in leaves.items() if (name := logged_name(key))}
    return dict(itertools.chain(_numbers(info, ("info",)), _numbers(logged, ("observation",))))


def _numbers(values: Mapping[Any, Any], origin: Origin) -> Iterator[tuple[Origin, float]]:
    for key, value in values.items():
        if isinstance(value, Mapping) and len(origin) < _DEEPEST_VALUE:
            yield from _numbers(value, (*origin, str(key)))
        elif (isinstance(key, str) or origin[1:]) and (number := as_number(value)) is not None:
            yield (*origin, str(key)), number


class EpisodeValues:
    """A value keeps its columns from one episode to the next, and no two share a column."""

    def __init__(self) -> None:
        self._columns: dict[Origin, list[str]] = {}
        self._taken: set[str] = set()  # In lower case, as `plot` reads them.
        self._figures: dict[Origin, tuple[float, float, float]] = {}

    def clear(self) -> None:
        self._figures = {}

    def add(self, values: Mapping[Origin, float]) -> None:
        for origin, number in values.items():
            if origin in self._figures or len(self._figures) < _MOST_VALUES:
                _, largest, total = self._figures.get(origin, (0, -math.inf, 0))
                self._figures[origin] = number, max(largest, number), total + number

    def by_column(self) -> dict[str, float]:
        # The environment's own names come first, so that its `cost_sum` is not our sum of `cost`.
        new = [origin for origin in self._figures if origin not in self._columns]
        names = [self._free(plain_name("_".join(origin[1:]))) for origin in new]
        for origin, name in zip(new, names, strict=True):
            self._columns[origin] = [name, self._free(f"{name}_max"), self._free(f"{name}_sum")]
        return {
            column: figure
            for origin, figures in self._figures.items()
            for column, figure in zip(self._columns[origin], figures, strict=True)
        }

    def of_figures(self, names: Sequence[str], figures: Any) -> dict[str, float]:
        """By column, from each observed number's last, largest and sum, unless it has none."""
        rows = zip(names, np.asarray(figures).tolist(), strict=True) if names else ()
        self._figures = {("observation", n): tuple(x) for n, x in rows if x[1] != -math.inf}
        return self.by_column()

    def _free(self, name: str) -> str:
        while name.lower() in self._taken:
            name += "_"
        self._taken.add(name.lower())
        return name
