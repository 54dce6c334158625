"""Sums up how fast each side works, how stale the policy is, and who waits for whom."""

import collections
from typing import Any

from drqv2.config.schema import Config
from drqv2.training.distributed.messages import Parcel


class Traffic:
    def __init__(self, config: Config) -> None:
        self._actors, self._frames_per_round = config.distributed.actors, config.tick
        self._clear()

    def note_parcel(self, parcel: Parcel) -> None:
        self._frames_received += len(parcel.rounds) * self._frames_per_round
        for name, seconds in parcel.stages.items():
            self._seconds[name] += seconds

    def note_lag(self, updates: int) -> None:
        """For each round that is stored."""
        self._lags.append(updates)

    def lap(self, wall: float, stages: dict[str, float]) -> dict[str, Any]:
        """Since the last lap, in which the learner took these times. None if nothing came."""
        waited = stages["waiting_for_actors"]
        total, held = sum(self._seconds.values()), self._seconds["waiting_for_learner"]
        stored = len(self._lags) * self._frames_per_round
        figures = {
            "learner_fps": _ratio(stored, wall - waited),
            "actors_fps": _ratio(self._actors * self._frames_received, total - held),
            "learner_waiting": _ratio(waited, wall),
            "actors_waiting": _ratio(held, total),
            "policy_lag": _ratio(sum(self._lags), len(self._lags)),
            "actor_stages": {name: s / total for name, s in self._seconds.items() if s},
        }
        self._clear()
        return figures

    def _clear(self) -> None:
        self._frames_received = 0
        self._lags: list[int] = []
        self._seconds: dict[str, float] = collections.defaultdict(float)


def _ratio(part: float, whole: float) -> float | None:
    return round(part / whole, 3) if whole > 0 else None
