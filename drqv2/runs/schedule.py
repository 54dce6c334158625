"""What a checkpoint remembers of a run's duties."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self


@dataclasses.dataclass
class Pending:
    """An evaluation with no result yet, and where the run stood when it fell due."""

    frame: int
    step: int
    episode: int
    total_time: float
    filmed: bool


@dataclasses.dataclass
class Schedule:
    """The frame at which each duty was last done, and what else a resumed run must know."""

    logged: int = 0
    evaluated: int = -1
    kept: int = -1
    checkpointed: int = -1
    score: float | None = None  # Of the last evaluation that has one.
    best_score: float | None = None
    seconds: float = 0.0
    pending: list[Pending] = dataclasses.field(default_factory=list)  # Oldest first.

    @classmethod
    def of(cls, state: Mapping[str, Any]) -> Self:
        """From a state's header."""
        stored = state["schedule"]
        return cls(**stored | {"pending": [Pending(**p) for p in stored.get("pending", ())]})

    @property
    def pending_frames(self) -> list[int]:
        return [pending.frame for pending in self.pending]
