"""An episode in memory, as every reader gives it and the writer takes it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from drqv2.matching import Layout
from drqv2.specs import PRIVILEGED, ArraySpec, Observation


def layout_of(arrays: Mapping[str, ArraySpec], source: Mapping[str, Any]) -> Layout:
    """Of a store's or an episode's."""
    keys, sizes = source.get("keys", {}), source.get("sizes", {})
    parts = {key: sizes.get(key, 0) for key in keys.get("state", ())}
    return Layout(arrays, parts, keys.get(PRIVILEGED, ()))


class Episode(NamedTuple):
    """T + 1 rows. Row 0 is the reset, and row t the action that led to observation t."""

    observation: Observation  # Unstacked uint8 images [T + 1, H, W, C], and float32 vectors.
    action: NDArray[np.float32]
    reward: NDArray[np.float32]
    discount: NDArray[np.float32]
    source: Mapping[str, Any] = {}  # What it adds to its store's `source`.

    @property
    def layout(self) -> dict[str, ArraySpec]:
        return {name: ArraySpec(a.shape[1:], a.dtype.name) for name, a in self.observation.items()}

    @property
    def actions(self) -> str:
        """What the episodes of one dataset must agree on beside their layout, in words."""
        bounds = self.source.get("action_bounds")
        size = f"action {self.action.shape[1]}" + f" within {bounds}" * bool(bounds)
        return size + ", with no rewards" * bool(self.source.get("no_rewards"))


class Piece(NamedTuple):
    """What a reader holds at a time: an episode, or some consecutive rows of one."""

    rows: Episode
    continues: bool = False  # Its row 0 is a step of the piece before, and not a reset.
    ends: bool = True  # No piece may continue it.
    share: float = 1.0  # Of its file, for the progress bar.
    physics: NDArray[np.float64] | None = None  # The simulator's state at each row.
    is_ready: bool = False  # Its reader has applied --observation and --image_size.
