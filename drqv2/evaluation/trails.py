"""A few steps of an evaluation's episodes, each with the discounted return that followed it."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from drqv2.config.schema import Config
from drqv2.specs import Observation

T = TypeVar("T")
MOST_TRAILS = 10  # An evaluation's first episodes.
_STEPS_OF_EACH = 8  # At least, and under twice as many.
_MOST_UNSEEN = 1 / 3  # Of a return's weight may lie beyond the time limit.


class Thinned(Generic[T]):
    """Keeps from `least` to twice as many, evenly spaced, of however many it is offered."""

    def __init__(self, least: int) -> None:
        self.kept: list[T] = []
        self._least, self._offered, self._stride = least, 0, 1

    def offer(self, make: Callable[[], T]) -> None:
        if self._offered % self._stride == 0:
            self.kept.append(make())
        if len(self.kept) == 2 * self._least:
            self.kept, self._stride = self.kept[::2], 2 * self._stride
        self._offered += 1


def row_of(observations: Observation, row: int) -> Observation:
    return {name: array[row].copy() for name, array in observations.items()}


class Step(NamedTuple):
    number: int
    observation: Observation  # Stacked.
    action: NDArray[np.float32]


class Trail:
    """One episode: all of its rewards and discounts, and a few of its steps."""

    def __init__(self) -> None:
        self.rewards: list[float] = []
        self.discounts: list[float] = []
        self.steps = Thinned[Step](_STEPS_OF_EACH)

    def glimpse(self, seen: Callable[[], Observation], row: int, action: Any) -> None:
        """Of the step whose reward comes next. It is in that `row` of a batch."""
        number = len(self.rewards)
        self.steps.offer(lambda: Step(number, row_of(seen(), row), np.array(action, np.float32)))

    def add(self, reward: float, discount: float) -> None:
        self.rewards.append(float(reward))
        self.discounts.append(float(discount))

    def returns(self, discount: float) -> dict[int, float]:
        """By the step's number, for those that are far enough from a time limit.

        A critic counts rewards beyond that limit too. They are taken to be like the last tenth's.
        """
        if not self.rewards:
            return {}
        last = np.mean(self.rewards[-max(len(self.rewards) // 10, 1) :])
        total, unseen, found = float(last) / max(1 - discount, 1e-6), 1.0, {}
        for number in reversed(range(len(self.rewards))):
            weight = discount * self.discounts[number]
            total, unseen = self.rewards[number] + weight * total, weight * unseen
            if unseen <= _MOST_UNSEEN:
                found[number] = total
        return found


class Followed(NamedTuple):
    """N steps, and the discounted return from each."""

    observations: Observation
    actions: NDArray[np.float32]
    returns: NDArray[np.float64]


def followed(trails: Sequence[Trail], config: Config) -> Followed | None:
    """None for an agent with no discount, or if no step is far enough from its time limit."""
    if (discount := getattr(config.agent, "discount", None)) is None:
        return None
    steps: list[Step] = []
    returns: list[float] = []
    for trail in trails:
        known = trail.returns(discount)
        steps += (kept := [step for step in trail.steps.kept if step.number in known])
        returns += [known[step.number] for step in kept]
    if not steps:
        return None
    seen = {name: np.stack([s.observation[name] for s in steps]) for name in steps[0].observation}
    return Followed(seen, np.stack([step.action for step in steps]), np.array(returns))
