"""A replay whose batches come from a Reverb table, by way of tf.data and the prefetcher."""

import contextlib
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import reverb
import tensorflow as tf
from numpy.typing import NDArray
from tensorflow.python.eager.cancellation import CancellationManager

from drqv2.batch import Batch, join_batches
from drqv2.config.schema import ReplayConfig
from drqv2.errors import UserError
from drqv2.replay.base import NO_EXTRAS, Extras, Position
from drqv2.replay.online import OnlineReplay
from drqv2.replay.prefetcher import Prefetcher
from drqv2.replay.reverb import items
from drqv2.replay.reverb.server import Server
from drqv2.replay.reverb.table import DEFAULT_NAME, Table
from drqv2.replay.store.chunk import FIRST, LAST, MISSING
from drqv2.sampling.draws import Samples, plain_samples
from drqv2.specs import BatchSpec, Spec

_log = logging.getLogger(__name__)
_ROWS_PER_READ, _READS_PER_REPORT = 256, 400


class ReverbReplay(OnlineReplay):
    """The store is the table's checkpoint: a resumed run fills the table from it again.

    Reverb's own would write the whole table each time, and delete the one before too early.
    """

    location = "reverb"

    def __init__(
        self,
        directory: Path,
        position: Position,
        spec: Spec,
        batch_spec: BatchSpec,
        config: ReplayConfig,
        streams: int = 1,
    ) -> None:
        super().__init__(directory, position)
        self._spec, self._batch_spec, self._config = spec, batch_spec, config
        streams = max(streams, 1 + max(self._store.manifest.tails, default=0))  # Actors may leave.
        self._steps_kept = config.capacity + spec.frame_stack * streams
        # Fewer would force chunks to be cut short, since an item waits for its last one to fill.
        self._most_unconfirmed = 4 * items.CHUNK_LENGTH + batch_spec.steps
        self._prefetcher: Prefetcher[Batch] | None = None
        with contextlib.ExitStack() as stack:
            stack.callback(super().close)
            self.table = self._connect(stack)
            self._writers = []
            for _ in range(streams):
                writer = items.ItemWriter(
                    self.table.client, self.table.name, spec, batch_spec.steps
                )
                self._writers.append(writer)
                stack.callback(writer.writer.close)
            self._refill()
            self._closing = stack.pop_all()

    def add(
        self, stream: int, action: NDArray[Any] | None, timestep: Any, extras: Extras = NO_EXTRAS
    ) -> None:
        super().add(stream, action, timestep, extras)
        self._send(self._store.rows.stop - 1, timestep.observation)
        self._store.evict(self._store.steps.stop - self._steps_kept)

    def take(self, count: int) -> Samples:
        prefetcher, batches = self._prefetcher or self._start_reading(), []
        for _ in range(count):
            prefetcher.request()
            batches.append(self.table.wait_for(lambda: prefetcher.take(timeout=1)))
        return plain_samples(join_batches(batches))

    def close(self) -> None:
        with self._closing, contextlib.suppress(reverb.DeadlineExceededError, RuntimeError):
            for writer in self._writers:  # A table that was joined lives on.
                writer.writer.flush(timeout_ms=1000)

    def _connect(self, stack: contextlib.ExitStack) -> Table:
        config = self._config
        if config.address:
            table = Table(config.address)
            _log.info(f"Replay: {table}, and saved on disk.")
            return table
        server = Server(DEFAULT_NAME, config.capacity, items.signature(self._spec))
        stack.callback(server.close)
        _log.info("Replay: in a Reverb server's memory, and saved on disk.")
        _log.warning(
            f"The Reverb server listens on port {server.port} of every interface, with no "
            "authentication. Whoever can reach it can read and change the replay."
        )
        return Table(server.address, server.check_alive)

    def _refill(self) -> None:
        store, info = self._store, self.table.check_fits(self._spec)
        if info.max_size != self._config.capacity:
            _log.warning(
                f"The table holds the newest {info.max_size:,} steps, whatever replay.capacity "
                f"({self._config.capacity:,}) says."
            )
        if info.current_size and not store.steps.stop:  # On resuming, they may be the run's own.
            _log.warning(
                f"The table holds {info.current_size:,} items already. They are learned from too, "
                "whichever run and task they came from."
            )
        # The steps that an ended run may not have sent, and the stacks of the episodes under way.
        newest = len(self._writers) * (self._most_unconfirmed + self._spec.frame_stack)
        count = min(store.steps.stop - store.steps.start, self._steps_kept)
        if info.current_size >= max(min(count - newest, info.max_size), 1):
            if count:
                _log.info(
                    f"The table's {info.current_size:,} items are taken to include this run's "
                    "steps, so it is not refilled."
                )
            count = min(count, newest)
        elif count:
            beside = f", beside its {info.current_size:,} items" * bool(info.current_size)
            _log.info(f"Filling the table with the checkpoint's {count:,} steps{beside}.")
        first = store.steps.stop - count
        start = store.steps.get("row", first) if first > store.steps.start else store.rows.start
        self._send_from(int(start))

    def _send_from(self, start: int) -> None:
        store, tails = self._store, dict[int, int]()
        for reads, first in enumerate(range(start, store.rows.stop, _ROWS_PER_READ)):
            if reads and reads % _READS_PER_REPORT == 0:
                _log.info(f"Filled {(first - start) / (store.rows.stop - start):.0%}.")
            rows = np.arange(first, min(first + _ROWS_PER_READ, store.rows.stop))
            rows = rows[store.rows.get("kind", rows) != MISSING]
            if len(rows) == 0:
                continue
            arrays = {name: store.observations(name, rows) for name in self._spec.observation}
            for index, row in enumerate(rows.tolist()):
                stream = int(store.rows.get("stream", row))
                if store.rows.get("previous", row) != tails.get(stream):
                    self._writers[stream].forget()
                tails[stream] = row
                self._send(row, {name: array[index] for name, array in arrays.items()})
        for stream, tail in store.manifest.tails.items():
            if tails.get(stream) != tail:  # It lay in a chunk that was dropped.
                self._writers[stream].forget()

    def _send(self, row: int, observation: dict[str, NDArray[Any]]) -> None:
        names = ("stream", "kind", "action", "reward", "discount")
        stream, kind, action, reward, discount = (self._store.rows.get(n, row) for n in names)
        writer = self._writers[stream]
        if kind == FIRST:
            writer.add_reset(observation)
        else:
            writer.add_step(action, reward, discount, observation, kind == LAST)
        self._flush(writer, leave=self._most_unconfirmed)

    def _flush(self, writer: items.ItemWriter, leave: int = 0) -> None:
        self.table.wait_for(lambda: writer.writer.flush(leave, timeout_ms=1000))

    def _start_reading(self) -> Prefetcher[Batch]:
        """Not sooner, or the first batches would be drawn from the first few steps."""
        for writer in self._writers:
            self._flush(writer)
        table, threads = self.table, max(self._config.prefetch_threads, 1)
        dataset = items.batches(table.address, table.name, self._spec, self._batch_spec, threads)
        read, cancel = _cancellable(iter(dataset))

        def build() -> Batch:
            try:
                batch: Batch = jax.tree.map(lambda tensor: np.asarray(tensor)[None], read())
            except tf.errors.InvalidArgumentError as error:
                cause = " ".join(error.message.split("}}", 1)[-1].split())
                raise UserError(
                    f"The {table} holds items of another kind ({cause:.200}).\n"
                    "Give this run a table of its own."
                ) from error
            return batch

        self._prefetcher = prefetcher = Prefetcher(build, 1, self._config.prefetch_depth)
        self._closing.callback(prefetcher.close)
        self._closing.callback(cancel)
        for _ in range(self._config.prefetch_depth):
            prefetcher.request()
        return prefetcher


def _cancellable(iterator: Any) -> tuple[Callable[[], Any], Callable[[], None]]:
    """Its `next`, and the only call that ends one which is waiting for a lost server."""
    manager = CancellationManager()
    read = tf.function(lambda: next(iterator), autograph=False).get_concrete_function()
    return manager.get_cancelable_function(read), manager.start_cancel
