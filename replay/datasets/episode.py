"""An episode in memory, as every reader gives it and the writer takes it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from drqv2.errors import UserError
from drqv2.specs import ArraySpec, Observation


class BadDataError(UserError):
    """Arrays that cannot be stored. Whoever knows where they came from puts that first."""


class Episode(NamedTuple):
    """T + 1 rows. Row 0 is the reset, and row t the action that led to observation t."""

    observation: Observation  # Unstacked uint8 images [T + 1, H, W, C], and float32 vectors.
    action: NDArray[np.float32]
    reward: NDArray[np.float32]
    discount: NDArray[np.float32]

    @property
    def steps(self) -> int:
        return len(self.reward) - 1

    @property
    def layout(self) -> dict[str, ArraySpec]:
        return {name: ArraySpec(a.shape[1:], a.dtype.name) for name, a in self.observation.items()}

    @property
    def shapes(self) -> str:
        """What the episodes of one dataset must agree on, in words."""
        arrays = [*sorted(self.observation.items()), ("action", self.action)]
        return ", ".join(f"{name} {'x'.join(map(str, a.shape[1:]))}" for name, a in arrays)
