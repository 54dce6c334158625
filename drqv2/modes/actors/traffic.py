"""Sums up how fast each side works, how stale the policy is, and who waits for whom."""

import collections

from drqv2.modes.actors.messages import Rollout
from drqv2.training.source import Lap


class Traffic:
    def __init__(self, frames_per_round: int) -> None:
        self._frames_per_round = frames_per_round
        self._clear()

    def note_rollout(self, rollout: Rollout) -> None:
        self._frames_received += len(rollout.rounds) * self._frames_per_round
        self._actors_seconds += rollout.seconds
        for name, seconds in rollout.stages.items():
            self._seconds[name] += seconds

    def note_lag(self, updates: int) -> None:
        """For each round that is stored."""
        self._lags.append(updates)

    def lap(self, wall: float, stages: dict[str, float], actors: int) -> Lap:
        """Since the last lap, in which the learner took these times."""
        waited = stages["waiting_for_actors"]
        total, held = self._actors_seconds, self._seconds["waiting_for_learner"]
        stored = len(self._lags) * self._frames_per_round
        figures = {
            "learner_fps": _ratio(stored, wall - waited - stages["evaluating"]),
            "actors_fps": _ratio(actors * self._frames_received, total - held),
            "learner_waiting": _ratio(waited, wall),
            "actors_waiting": _ratio(held, total),
            "policy_lag": _ratio(sum(self._lags), len(self._lags)),
        }
        shares = {name: seconds / total for name, seconds in self._seconds.items() if seconds}
        self._clear()
        return Lap(figures, shares)

    def _clear(self) -> None:
        self._frames_received, self._actors_seconds = 0, 0.0
        self._lags: list[int] = []
        self._seconds: dict[str, float] = collections.defaultdict(float)


def _ratio(part: float, whole: float) -> float | None:
    return round(part / whole, 3) if whole > 0 else None
