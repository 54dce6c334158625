"""The names and the limits of the health metrics, for the run that logs them and for `doctor`."""

from typing import Any

COLUMNS = (
    "saturation",
    "action_spread",
    "dormant",
    "feature_spread",
    "actor_gradient",
    "critic_gradient",
)
SATURATED = 0.99  # An action's size.
FLAT_ACTIONS = 1e-3  # Their spread.


def is_saturated(saturation: Any, action_spread: Any) -> Any:
    """The spread counts too, since a good policy may switch between its bounds."""
    return (saturation > 0.95) & (action_spread < 0.05)


def is_stuck(saturation: Any, action_spread: Any) -> Any:
    return is_saturated(saturation, action_spread) | (action_spread < FLAT_ACTIONS)
