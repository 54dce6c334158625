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


def is_stuck(saturation: Any, action_spread: Any) -> Any:
    """Saturation alone is not enough, since a good policy may switch between its bounds."""
    return (saturation > 0.95) & (action_spread < 0.05)
