"""A step in which a person took over, so that another action was carried out than the agent's."""

from typing import Any

import dm_env
import numpy as np
from numpy.typing import NDArray

CORRECTED_SHARE = "corrected_share"
TAKEOVER_COLUMNS = CORRECTED_SHARE, "takeovers"


class CorrectedStep(dm_env.TimeStep):  # type: ignore[misc]
    """To all that do not ask for its `executed` action, which is in [-1, 1], it is a time step."""

    executed: NDArray[np.float32]

    def _replace(self, **changes: Any) -> dm_env.TimeStep:
        return corrected(super()._replace(**changes), self.executed)


def corrected(timestep: dm_env.TimeStep, executed: NDArray[np.float32] | None) -> dm_env.TimeStep:
    if executed is None:
        return timestep
    step = CorrectedStep(*timestep)
    step.executed = executed
    return step


def executed_in(timestep: dm_env.TimeStep, otherwise: Any = None) -> Any:
    return getattr(timestep, "executed", otherwise)


class Takeovers:
    """Counts an episode's corrections, for the logs of an environment that has had any."""

    def __init__(self) -> None:
        self._frames: list[bool] = []
        self._has_operator = False

    def clear(self) -> None:
        self._frames = []

    def add(self, is_corrected: bool) -> None:
        self._frames.append(is_corrected)
        self._has_operator |= is_corrected

    def by_column(self) -> dict[str, float]:
        if not (self._has_operator and self._frames):
            return {}
        starts = np.diff(self._frames, prepend=0) == 1
        return dict(
            zip(TAKEOVER_COLUMNS, map(float, (np.mean(self._frames), starts.sum())), strict=True)
        )
