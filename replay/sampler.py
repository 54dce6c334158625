"""Chooses windows of steps uniformly, and assembles them into batches."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from drqv2.batch import Batch
from drqv2.errors import EmptyReplayError
from drqv2.replay.store.chunk import FIRST, LAST, MISSING
from drqv2.replay.store.reading import Store
from drqv2.sampling.draws import Samples, plain_samples, with_images
from drqv2.specs import BatchSpec

SAMPLES_PER_PLAN = 16_384
SPARE_DRAWS = 64


class Plan(NamedTuple):
    """Batches that lack only their images, along a first axis.

    Rows are repeated where a window would pass its episode's start or end.
    """

    batches: Samples
    rows: dict[str, NDArray[np.int64]]  # [N, B, stack + T]: the first stack, then the steps.
    oldest_row: NDArray[np.int64]  # [N]: neither that batch nor a later one reaches further back.

    def only(self, number: int) -> "Plan":
        one: Plan = jax.tree.map(lambda array: array[number : number + 1], self)
        return one


class Windows(NamedTuple):
    rows: NDArray[np.int64]  # [..., stack + T]
    mask: NDArray[np.bool_]  # [..., T]


class Sampler:
    """Batch `index` depends on the seed, `index` and `as_of` alone, whenever it is drawn.

    It draws from the newest `capacity` of the store's first `as_of` steps, less those whose window
    those steps do not complete.
    """

    def __init__(
        self,
        store: Store,
        batch_spec: BatchSpec,
        frame_stack: int,
        capacity: int,
        seed: int,
        streams: int = 1,
        burn_in: int = 0,
    ) -> None:
        """`burn_in` is the most that `windows` will be asked for."""
        self._store, self.batch_spec, self._frame_stack = store, batch_spec, frame_stack
        self._capacity, self._seed = capacity, seed
        self._history = (frame_stack + burn_in) * streams  # Steps before the oldest window's start.

    def oldest_needed(self, as_of: int) -> int:
        """The oldest step that a batch drawn as of `as_of`, or later, can touch."""
        return as_of - self._capacity - self._history

    def sample(self, index: int, as_of: int) -> Batch:
        plan = self.plan([(index, as_of)])
        batches = with_images(plan.batches, plan.rows, self._store.images)["batch"].batch
        batch: Batch = jax.tree.map(lambda array: array[0], batches)
        return batch

    def in_order(self, as_of: int) -> Iterator[Batch]:
        """Each step whose window is complete, once. Batches lack those whose window is not."""
        size = self.batch_spec.size
        for first in range(max(as_of - self._capacity, self._store.steps.start), as_of, size):
            rows, mask = self._complete(np.arange(first, min(first + size, as_of)), as_of)
            if len(rows):
                batch = self.without_images(rows, mask)
                yield batch._replace(frames=batch.frames | self._store.images(rows))

    def plan(self, requests: Sequence[tuple[int, int]]) -> Plan:
        """For each (index, as_of). Many take hardly more NumPy calls than one."""
        as_of = np.array([as_of for _, as_of in requests])
        draws = [(np.random.default_rng([self._seed, index]), stop) for index, stop in requests]
        steps, size = np.stack([self._draw(*draw) for draw in draws]), self.batch_spec.size
        drawn, complete = self.windows(steps, as_of[:, None])
        # Each batch takes its first complete windows.
        places = np.argsort(~complete, axis=1, kind="stable")[:, :size]
        places += np.arange(0, steps.size, steps.shape[1])[:, None]
        rows = drawn.rows.reshape(steps.size, -1).take(places, axis=0)
        mask = drawn.mask.reshape(steps.size, -1).take(places, axis=0)
        for i in np.flatnonzero(complete.sum(axis=1) < size):
            found = Windows(drawn.rows[i, complete[i]], drawn.mask[i, complete[i]])
            rows[i], mask[i] = self._fill(found, *draws[i])
        samples = plain_samples(self.without_images(rows, mask))
        return Plan(samples, {"batch": rows}, self.oldest_row(as_of))

    def without_images(self, rows: NDArray[np.int64], mask: NDArray[np.bool_]) -> Batch:
        store = self._store
        steps, unstacked = rows[..., self._frame_stack :], rows[..., self._frame_stack - 1 :]
        return Batch(
            frames={
                name: store.observations(name, unstacked)
                for name, array in store.manifest.observation.items()
                if not array.is_image
            },
            action=store.rows.get("action", steps),
            reward=store.rows.get("reward", steps),
            discount=store.rows.get("discount", steps),
            mask=mask,
        )

    def stacks_up_to(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """The rows of windows of one step, for steps that follow a complete window's start."""
        get, stacks = self._store.rows.get, [rows]
        for _ in range(self._frame_stack):
            at = stacks[0]
            stacks.insert(0, np.where(get("kind", at) == FIRST, at, get("previous", at)))
        return _side_by_side(stacks)

    def oldest_row(self, as_of: Any) -> NDArray[np.int64]:
        store, oldest = self._store, self.oldest_needed(as_of)
        rows = store.steps.get("row", oldest)
        return np.where(oldest > store.steps.start, rows, store.rows.start)

    def held(self, as_of: int) -> range:
        """The steps that a window may start at."""
        if not (steps := range(max(as_of - self._capacity, self._store.steps.start), as_of)):
            raise _nothing_to_sample()
        return steps

    def _draw(self, random: np.random.Generator, as_of: int) -> NDArray[np.int64]:
        count = self.batch_spec.size + SPARE_DRAWS
        return random.integers(self.held(as_of).start, as_of, count)

    def _fill(self, windows: Windows, random: np.random.Generator, as_of: int) -> Windows:
        """Makes a batch of the few complete windows among the first draws, and more."""
        size = self.batch_spec.size
        picks: Any = slice(size)
        while 0 < len(windows.rows) < size:
            more = self._complete(self._draw(random, as_of), as_of)
            rows = np.concatenate([windows.rows, more.rows])
            windows = Windows(rows, np.concatenate([windows.mask, more.mask]))
        if len(windows.rows) == 0:  # Complete windows are rare or absent, so list them.
            windows = self._complete(np.arange(self.held(as_of).start, as_of), as_of)
            if len(windows.rows) == 0:
                raise _nothing_to_sample()
            picks = random.integers(len(windows.rows), size=size)
        return Windows(windows.rows[picks], windows.mask[picks])

    def _complete(self, steps: NDArray[np.int64], as_of: int) -> Windows:
        (rows, mask), complete = self.windows(steps, as_of)
        return Windows(rows[complete], mask[complete])

    def windows(
        self, steps: NDArray[np.int64], as_of: Any, burn_in: int = 0
    ) -> tuple[Windows, NDArray[np.bool_]]:
        """The windows that start at `steps`, and whether each has all of its rows.

        The rows begin `burn_in` earlier than its first stack.
        """
        store, get = self._store, self._store.rows.get
        floor, newest = self.oldest_row(as_of), store.steps.get("row", as_of - 1)
        start = store.steps.get("row", steps)
        kind = start_kind = get("kind", start)
        complete = kind != MISSING

        rows, row = [start], start
        for _ in range(self._frame_stack + burn_in):
            row = np.where(kind == FIRST, row, get("previous", row))
            kind = get("kind", row)
            complete &= (row >= floor) & (kind != MISSING)
            rows.insert(0, row)

        going = np.ones(steps.shape, bool)
        mask, row, kind = [going], start, start_kind
        for _ in range(self.batch_spec.steps - 1):
            going = going & (kind != LAST)
            following = get("next", row)
            arrived, kind = (following > 0) & (following <= newest), get("kind", following)
            complete &= arrived | ~going
            going = going & arrived & (kind != FIRST)
            row = np.where(going, following, row)
            rows.append(row)
            mask.append(going)
        return Windows(_side_by_side(rows), _side_by_side(mask)), complete


def _side_by_side(arrays: list[NDArray[Any]]) -> NDArray[Any]:
    """As `np.stack` along a last axis, with less Python around it."""
    return np.array(arrays).transpose(*range(1, arrays[0].ndim + 1), 0)


def _nothing_to_sample() -> EmptyReplayError:
    return EmptyReplayError(
        "The replay holds no complete window of steps to learn from: it has too few, or their "
        "chunks were dropped.\n"
        "Restore those, or start a run with more --seed_frames or a larger --replay.capacity."
    )
