"""The rules by which a replay chooses the steps that windows start at."""

import functools
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from drqv2.config.settings import check_number
from drqv2.errors import UserError
from drqv2.sampling.sum_tree import SumTree

Steps = NDArray[np.int64]
_STEPS_AT_ONCE = 65_536  # Keeps the scratch memory small.
_AS_JSON = ".json"
MOST_FADING_STEPS = 1_000_000


class Selector:
    """A sampling rule. This one is uniform: extend it, and override `choose`, for your own.

    Steps are numbered in the order in which they were stored, and a number is never used again. A
    replay works on its own copy of the selector, with NumPy, outside the compiled update.
    examples/recent_replay.py is a whole rule.
    """

    _saved_apart: tuple[str, ...] = ()

    def choose(
        self, random: np.random.Generator, held: range, count: int, index: int
    ) -> tuple[ArrayLike, ArrayLike]:
        """Returns `count` of the steps in `held`, and an importance weight for each.

        Choose them independently, with `random` as the only source of chance. The replay asks for
        more than a batch, and takes the first ones whose windows are complete. From one call to
        the next, neither end of `held` goes back. `index` is the number of the update that the
        batch is for, from 0.
        """
        return random.integers(held.start, held.stop, count), np.ones(count)

    def update(self, steps: Steps, priorities: NDArray[np.float32]) -> None:
        """Hears the priorities that the agent gave to steps which were chosen and are still held.

        They are finite and not negative. A step comes twice if it was drawn twice.
        """

    def snapshot(self) -> Mapping[str, ArrayLike]:
        """Returns what a checkpoint must keep: each number, NumPy array, string and None.

        If your rule keeps anything else, such as a list, override this and `restore`.
        """
        kept: dict[str, ArrayLike] = {}
        for name, value in vars(self).items():
            if name in self._saved_apart:
                continue
            if isinstance(value, int | float | np.number | np.bool_ | np.ndarray):
                kept[name] = value
            elif value is None or isinstance(value, str) or callable(value):
                kept[name + _AS_JSON] = np.frombuffer(_as_json(value).encode(), np.uint8)
            else:
                raise UserError(
                    f"{type(self).__name__}.{name} is a {type(value).__name__}, which a checkpoint "
                    "cannot keep. Use numbers and NumPy arrays, or override snapshot and restore."
                )
        return kept

    def restore(self, saved: Mapping[str, NDArray[Any]]) -> None:
        """Takes back what `snapshot` gave, as NumPy arrays."""
        for name, array in saved.items():
            if not name.endswith(_AS_JSON):
                setattr(self, name, array.copy() if array.ndim else array.item())
                continue
            name, text = name.removesuffix(_AS_JSON), array.tobytes().decode()
            if not isinstance(value := json.loads(text), dict):
                setattr(self, name, value)
            elif not callable(now := getattr(self, name, None)) or _as_json(now) != text:
                raise UserError(
                    f"{type(self).__name__}.{name} had become {value['function']}, and a function "
                    "cannot be saved. Keep a number or a string that chooses it."
                )


class Prioritized(Selector):
    """Prioritised replay: Schaul et al., 2016 (arXiv 1511.05952).

    A step is drawn in proportion to `priority ** exponent`, and so never at a priority of 0. A new
    step gets the largest priority so far, which is 1 at first.

    Args:
        exponent: From 0 to 1. With 0, all steps are alike.
        correction: From 0 to 1. A sample's weight is `(P / least P) ** -correction`, where P is a
            step's probability and the least is over the whole replay. With 0, every weight is 1.
            It is also an attribute, which a subclass may change as training goes on.
    """

    _saved_apart = ("_held", "_tree")

    def __init__(self, exponent: float = 0.6, correction: float = 0.4) -> None:
        self._exponent = check_number("exponent", exponent, 0.0, 1.0)
        self.correction = check_number("correction", correction, 0.0, 1.0)
        self._held, self._largest = range(0), 1.0  # The largest mass: a priority to the exponent.
        self._tree = SumTree(1)  # Step s lies in slot s % size.

    @property
    def exponent(self) -> float:
        """As it was given."""
        return self._exponent

    def choose(
        self, random: np.random.Generator, held: range, count: int, index: int
    ) -> tuple[ArrayLike, ArrayLike]:
        """As for `Selector`, with replacement."""
        self._hold(held)
        tree = self._tree
        if not tree.total:
            raise UserError("Every step has the priority 0. Add a small number to the priorities.")
        slots = tree.find(random.random(count))
        weights = np.ones(count)
        if self.correction:
            weights = (tree.get(slots) / tree.smallest) ** -self.correction
        return held.start + (slots - held.start) % tree.size, weights

    def update(self, steps: Steps, priorities: NDArray[np.float32]) -> None:
        """Replaces the steps' priorities."""
        masses = np.where(priorities > 0, priorities.astype(np.float64) ** self._exponent, 0)
        self._tree.set(steps % self._tree.size, masses)
        self._largest = float(masses.max(initial=self._largest))

    def snapshot(self) -> Mapping[str, ArrayLike]:
        """Returns the priorities, beside the attributes that `Selector` keeps."""
        held, tree = self._held, self._tree
        parts = [tree.get(steps % tree.size) for steps in in_parts(held.start, held.stop)]
        masses = np.concatenate([np.zeros(0), *parts])
        return {**super().snapshot(), "_masses": masses, "_first": held.start}

    def restore(self, saved: Mapping[str, NDArray[Any]]) -> None:
        """Takes back what `snapshot` gave."""
        others = dict(saved)
        first, masses = int(others.pop("_first")), others.pop("_masses")
        super().restore(others)
        self._held = range(first, first + len(masses))
        self._tree = tree = _tree_for(self._held)
        for steps in in_parts(first, self._held.stop):
            tree.set(steps % tree.size, masses[steps - first])

    def _hold(self, held: range) -> None:
        before, old = self._held, self._tree
        if held == before:
            return
        if len(held) > old.size:
            self._tree = _tree_for(held)
            for steps in in_parts(held.start, before.stop):
                self._tree.set(steps % self._tree.size, old.get(steps % old.size))
        else:
            for steps in in_parts(before.start, min(held.start, before.stop)):
                old.set(steps % old.size, 0.0)
        for steps in in_parts(max(before.stop, held.start), held.stop):
            self._tree.set(steps % self._tree.size, self._largest)
        self._held = held


class Fading(Prioritized):
    """Priorities that fade as a step gets older: Lyu et al., 2026 (arXiv 2605.11711).

    A step is drawn in proportion to `priority ** exponent`, times a share that falls from 1 by the
    same factor with each newer step, until it reaches the floor. Every importance weight is 1.

    Args:
        exponent: As for `Prioritized`.
        steps: How many newer steps it takes to reach the floor.
        floor: The share that an old step keeps. It is above 0, and at most 1.
    """

    def __init__(self, exponent: float = 0.4, steps: int = 23_000, floor: float = 0.1) -> None:
        super().__init__(exponent, correction=0)
        self._steps = check_number("steps", steps, 1, MOST_FADING_STEPS)
        self._floor = check_number("floor", floor, 1e-6, 1.0)

    @property
    def steps(self) -> int:
        """As it was given."""
        return self._steps

    @property
    def floor(self) -> float:
        """As it was given."""
        return self._floor

    def choose(
        self, random: np.random.Generator, held: range, count: int, index: int
    ) -> tuple[ArrayLike, ArrayLike]:
        """As for `Prioritized`."""
        # Every step has the floor's share, and only the young ones have more.
        steps, weights = map(np.asarray, super().choose(random, held, count, index))
        young = np.arange(max(held.start, held.stop - self._steps), held.stop)
        shares = _above_floor(self._steps, self._floor)[-len(young) :]
        more = (self._tree.get(young & (self._tree.size - 1)) * shares).cumsum()
        if more[-1]:
            points = random.random(count) * (more[-1] + self._floor * self._tree.total)
            among = points < more[-1]
            steps[among] = young[more.searchsorted(points[among], "right")]
        return steps, weights


@functools.lru_cache(4)
def _above_floor(steps: int, floor: float) -> NDArray[np.float64]:
    """For the steps that have not faded yet, the oldest first."""
    return floor ** (np.arange(steps)[::-1] / steps) - floor


def _as_json(value: Any) -> str:
    """Of a function, only the name: enough to tell that a rule has swapped it for another."""
    name = getattr(value, "__qualname__", type(value).__qualname__)
    return json.dumps({"function": name} if callable(value) else value)


def _tree_for(held: range) -> SumTree:
    return SumTree(1 << max(len(held) - 1, 0).bit_length())


def in_parts(first: int, stop: int) -> Iterator[Steps]:
    for start in range(first, stop, _STEPS_AT_ONCE):
        yield np.arange(start, min(start + _STEPS_AT_ONCE, stop))
