"""dm_control's `rewards.tolerance` for one number, which costs more than many a task's physics."""

import functools
import math
import types
from typing import Any

import numpy as np

_SIGMOIDS = ("gaussian", "linear", "quadratic")


def speed_up(domain: Any) -> None:
    """Gives the module of a suite's domain a `tolerance` with the same results, to the last bit."""
    if isinstance(rewards := getattr(domain, "rewards", None), types.ModuleType):
        quick = functools.partial(_tolerance, rewards.tolerance)
        domain.rewards = types.SimpleNamespace(**vars(rewards) | {"tolerance": quick})


def _tolerance(
    usual: Any,
    x: Any,
    bounds: tuple[float, float] = (0.0, 0.0),
    margin: float = 0.0,
    sigmoid: str = "gaussian",
    value_at_margin: float = 0.1,
) -> Any:
    is_array = type(x) is np.ndarray and x.shape == (1,)
    number, (lower, upper) = x[0] if is_array else x, bounds
    is_simple = isinstance(number, float) and math.isfinite(number) and sigmoid in _SIGMOIDS
    if not (is_simple and isinstance(margin, int | float)):
        return usual(x, bounds, margin, sigmoid, value_at_margin)
    value = float(lower <= number <= upper)
    if margin and not value:
        distance = (lower - number if number < lower else number - upper) / margin
        scaled = distance * _scale(sigmoid, value_at_margin)
        square = scaled * scaled if is_array else scaled**2  # As NumPy rounds each.
        fall = scaled if sigmoid == "linear" else square
        value = float(np.exp(-0.5 * square) if sigmoid == "gaussian" else max(1 - fall, 0))
    return np.array([value]) if is_array else value


@functools.cache
def _scale(sigmoid: str, value_at_margin: float) -> float:
    if sigmoid == "gaussian":
        return float(np.sqrt(-2 * np.log(value_at_margin)))
    return 1 - value_at_margin if sigmoid == "linear" else math.sqrt(1 - value_at_margin)
