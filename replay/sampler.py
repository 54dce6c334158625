"""Chooses windows of steps uniformly, and assembles them into batches."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from drqv2.batch import Batch
from drqv2.errors import UserError
from drqv2.replay.chunk import FIRST, LAST, MISSING
from drqv2.replay.store import Store
from drqv2.specs import BatchSpec

_FEWEST_DRAWS = 64


class Windows(NamedTuple):
    """Rows are repeated where a window would pass its episode's start or end."""

    rows: NDArray[np.int64]  # [B, stack + T]: the stack before the first step, then the steps.
    mask: NDArray[np.bool_]  # [B, T]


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
    ) -> None:
        self._store, self._batch_spec, self._frame_stack = store, batch_spec, frame_stack
        self._capacity, self._seed = capacity, seed
        self._history = frame_stack * streams  # Steps that the oldest one's stack reaches back.

    def oldest_needed(self, as_of: int) -> int:
        """The oldest step that a batch drawn as of `as_of`, or later, can touch."""
        return as_of - self._capacity - self._history

    def oldest_row(self, as_of: int) -> int:
        """The same, as a row."""
        store, oldest = self._store, self.oldest_needed(as_of)
        return (
            int(store.steps.get("row", oldest)) if oldest > store.steps.start else store.rows.start
        )

    def sample(self, index: int, as_of: int) -> Batch:
        return self.fetch(self.choose(index, as_of))

    def choose(self, index: int, as_of: int) -> Windows:
        random = np.random.default_rng([self._seed, index])
        first = max(as_of - self._capacity, self._store.steps.start)
        if first >= as_of:
            raise _nothing_to_sample()
        size = self._batch_spec.size
        windows = self._complete(random.integers(first, as_of, size + _FEWEST_DRAWS), as_of)
        while 0 < len(windows.rows) < size:
            more = self._complete(random.integers(first, as_of, size + _FEWEST_DRAWS), as_of)
            rows = np.concatenate([windows.rows, more.rows])
            windows = Windows(rows, np.concatenate([windows.mask, more.mask]))
        picks = np.arange(size)
        if len(windows.rows) == 0:  # Complete windows are rare or absent, so list them.
            windows = self._complete(np.arange(first, as_of), as_of)
            if len(windows.rows) == 0:
                raise _nothing_to_sample()
            picks = random.integers(len(windows.rows), size=size)
        return Windows(windows.rows[picks], windows.mask[picks])

    def fetch(self, windows: Windows, images: bool = True) -> Batch:
        store, steps = self._store, windows.rows[..., self._frame_stack :]
        unstacked = windows.rows[..., self._frame_stack - 1 :]
        return Batch(
            frames={
                name: store.observations(name, windows.rows if array.is_image else unstacked)
                for name, array in store.manifest.observation.items()
                if images or not array.is_image
            },
            action=store.rows.get("action", steps),
            reward=store.rows.get("reward", steps),
            discount=store.rows.get("discount", steps),
            mask=windows.mask,
        )

    def _complete(self, steps: NDArray[np.int64], as_of: int) -> Windows:
        """The windows that start at `steps`, without those that lack a row."""
        store, get = self._store, self._store.rows.get
        floor, newest = self.oldest_row(as_of), store.steps.get("row", as_of - 1)
        start = store.steps.get("row", steps)
        complete = get("kind", start) != MISSING

        rows, row = [start], start
        for _ in range(self._frame_stack):
            row = np.where(get("kind", row) == FIRST, row, get("previous", row))
            complete &= (row >= floor) & (get("kind", row) != MISSING)
            rows.insert(0, row)

        going = np.ones(len(steps), bool)
        mask, row = [going], start
        for _ in range(self._batch_spec.steps - 1):
            going = going & (get("kind", row) != LAST)
            following = get("next", row)
            arrived = (following > 0) & (following <= newest)
            complete &= arrived | ~going
            going = going & arrived & (get("kind", following) != FIRST)
            row = np.where(going, following, row)
            rows.append(row)
            mask.append(going)
        return Windows(np.stack(rows, 1)[complete], np.stack(mask, 1)[complete])


def _nothing_to_sample() -> UserError:
    return UserError(
        "The replay holds no complete window of steps to learn from: it has too few, or their "
        "chunks were dropped.\n"
        "Restore those, or start a run with more --seed_frames or a larger --replay.capacity."
    )
