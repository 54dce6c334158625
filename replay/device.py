"""Batches gathered on the device, from a copy of the store's images."""

import collections
import functools
import itertools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from drqv2.replay.prefetcher import Prefetcher
from drqv2.replay.sampler import Plan
from drqv2.replay.store.chunk import FIRST, MISSING
from drqv2.replay.store.reading import Store
from drqv2.sampling.draws import Samples, with_images
from drqv2.specs import ArraySpec, Observation
from drqv2.system.device import blame_memory
from drqv2.system.packing import first_of, pack_each, unpack

BLOCK = 64  # Rows in one transfer.
_FRESH_BLOCKS = 8
_ROWS_PER_STEP = 1.01  # Resets take rows too. With shorter episodes, the copy is made anew.

Images = dict[str, jax.Array]  # [slots, bytes in an image]. Row r lies in slot r % slots.
Block = dict[str, NDArray[np.uint8]]  # [BLOCK, bytes in an image]


def device_bytes(observation: Mapping[str, ArraySpec], steps: int) -> int:
    image_bytes = sum(math.prod(array.shape) for array in observation.values() if array.is_image)
    return image_bytes * _slots_for(steps * _ROWS_PER_STEP)


class _Waiting(NamedTuple):
    """A batch that is not taken yet."""

    plan: Plan
    number: int
    packed: NDArray[np.uint8]
    newest_row: int


class DeviceBatches:
    """The host chooses the rows, as it does for the disk, so the batches are the same.

    Images are copied when a batch first needs them. `steps` is how many there should be room for.
    """

    def __init__(self, store: Store, steps: int, threads: int) -> None:
        self._store, self._steps = store, steps
        self._shapes = {
            name: store.manifest.observation[name].shape for name in store.manifest.images
        }
        self._waiting = collections.deque[_Waiting]()
        self._gather: Any = None
        self._images: Images
        self._fresh: dict[int, Block] = {}  # The newest blocks, by their first row.
        self._allocate(steps * _ROWS_PER_STEP)
        self._blocks = Prefetcher(self._read_block, threads, depth=2 * threads)

    def remember(self, row: int, observation: Observation) -> None:
        """Takes each row as it is stored, which saves decoding it a moment later."""
        first = row // BLOCK * BLOCK
        if row == first:
            self._fresh[first] = self._blank_block()
            self._fresh.pop(first - _FRESH_BLOCKS * BLOCK, None)
        for name, images in self._fresh.get(first, {}).items():
            images[row - first] = observation[name].reshape(-1)

    def request(self, plan: Plan) -> None:
        rows = {name: each.astype(np.uint32) for name, each in plan.rows.items()}
        newest = np.max([each.max(axis=(1, 2)) for each in plan.rows.values()], axis=0).tolist()
        packed = pack_each((rows, plan.batches))
        self._waiting.extend(_Waiting(plan, i, packed[i], row) for i, row in enumerate(newest))
        self._gather = self._gather or jax.jit(
            functools.partial(gather, shapes=self._shapes, like=first_of((rows, plan.batches)))
        )

    def take(self, count: int) -> Samples:
        due = list(itertools.islice(self._waiting, count))
        if self._shapes and max(each.newest_row for each in due) >= self._copied:
            self._copy_new_rows(oldest=int(due[0].plan.oldest_row[due[0].number]))
        packed = np.array([self._waiting.popleft().packed for _ in due])
        batches: Samples = self._gather(self._images, packed)
        return batches

    def plans_left(self) -> list[Plan]:
        return [each.plan.only(each.number) for each in self._waiting]

    def close(self) -> None:
        self._blocks.close()
        self._images = {}

    def _allocate(self, rows: float) -> None:
        self._images = {}  # First, so that the old copy and the new never lie side by side.
        self._slots, self._copied = _slots_for(rows), 0
        for name, shape in self._shapes.items():
            size = (self._slots, math.prod(shape))
            self._images[name] = jnp.zeros(size, jnp.uint8).block_until_ready()

    def _copy_new_rows(self, oldest: int) -> None:
        store, rows = self._store, self._store.rows.stop - oldest
        if _slots_for(rows) > self._slots:
            steps = np.count_nonzero(store.rows.get("kind", oldest + np.arange(rows)) != FIRST)
            with blame_memory("Short episodes need more room there."):
                self._allocate(1.05 * rows * max(self._steps / steps, 1))
        firsts = range(max(self._copied, oldest) // BLOCK * BLOCK, store.rows.stop, BLOCK)
        for first in firsts:
            if first not in self._fresh:
                self._blocks.request(first)
        for first in firsts:
            if first not in self._fresh:  # Waits, or a resume would queue the whole store.
                jax.block_until_ready(self._images)
            block = self._fresh[first] if first in self._fresh else self._blocks.take()
            self._images = write_block(self._images, block, np.int32(first % self._slots))
        self._copied = store.rows.stop

    def _read_block(self, first: int) -> Block:
        """Rows that the store does not hold stay blank."""
        store = self._store
        rows = np.arange(max(first, store.rows.start), min(first + BLOCK, store.rows.stop))
        rows = rows[store.rows.get("kind", rows) != MISSING]
        block = self._blank_block()
        for name in block if len(rows) else ():
            block[name][rows - first] = store.observations(name, rows).reshape(len(rows), -1)
        return block

    def _blank_block(self) -> Block:
        shapes = self._shapes.items()
        return {name: np.zeros((BLOCK, math.prod(shape)), np.uint8) for name, shape in shapes}


def _slots_for(rows: float) -> int:
    """Whole blocks, with one to spare: the rows may start and end in the middle of one."""
    return (math.ceil(rows / BLOCK) + 1) * BLOCK


def gather(images: Images, packed: jax.Array, shapes: Mapping[str, Any], like: Any) -> Any:
    """`packed` has a line for each batch: its rows, and all of it but the images."""

    def read(rows: jax.Array, ring: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return ring.at[rows % len(ring)].get(mode="promise_in_bounds").reshape(*rows.shape, *shape)

    rows, batches = jax.vmap(lambda line: unpack(line, like))(packed)
    return with_images(batches, rows, lambda x: {k: read(x, images[k], shapes[k]) for k in shapes})


@functools.partial(jax.jit, donate_argnums=0)
def write_block(images: Images, block: Block, slot: jax.Array) -> Images:
    return {
        name: jax.lax.dynamic_update_slice_in_dim(images[name], block[name], slot, axis=0)
        for name in images
    }
