"""The store on disk that keeps what a `Ring` on the device has been given."""

from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drqv2.replay.base import Position
from drqv2.replay.online import OnlineReplay
from drqv2.replay.ring import Ring
from drqv2.replay.store.chunk import FIRST, LAST, MISSING
from drqv2.sampling.draws import Samples

HostRows = dict[str, NDArray[Any]]  # [ticks, worlds, ...]


class Mirror(OnlineReplay):
    """An ordinary store. It compresses the last rows while the device makes the next."""

    location = "device"

    def __init__(self, directory: Path, position: Position, ring: Ring) -> None:
        super().__init__(directory, position)
        self._ring = ring
        self._waiting: list[HostRows] = []
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="store")
        self._storing: Future[None] | None = None

    def add_rows(self, rows: HostRows) -> None:
        self._waiting.append(rows)

    def rows_of(self, ticks: NDArray[np.int64]) -> HostRows:
        """As the ring had them. Those that the store has lost are blank."""
        store, worlds = self._store, self._ring.worlds
        numbers = ticks[:, None] * worlds + np.arange(worlds)
        held = numbers >= store.rows.start
        held[held] = store.rows.get("kind", numbers[held]) != MISSING
        rows = {}
        for name, column in self._ring.columns().items():
            rows[name] = values = np.zeros((len(ticks), *column.shape[1:]), column.dtype)
            if name.startswith("observation/") and held.any():
                found = store.observations(name.removeprefix("observation/"), numbers[held])
                values[held] = found.reshape(len(found), -1)
            elif name not in ("broken", "values"):
                values[held] = store.rows.get(name, numbers[held]) if held.any() else 0
        return rows

    def take(self, count: int) -> Samples:
        raise TypeError("Its batches are drawn inside the compiled loop.")

    def store_meanwhile(self) -> None:
        """Until `prepare`. A GPU's loop holds the thread that called it for as long as it runs."""
        self._storing = self._thread.submit(self._store_waiting)

    def prepare(self, count: int) -> None:
        storing, self._storing = self._storing, None
        storing.result() if storing else self._store_waiting()

    def close(self) -> None:
        self._thread.shutdown()
        super().close()

    def _store_waiting(self) -> None:
        while self._waiting:
            rows = self._waiting.pop(0)
            for index in np.ndindex(rows["kind"].shape):
                self._store_row(index[1], {name: x[index] for name, x in rows.items()})
        self._store.evict(self._store.steps.stop - self._ring.reach * self._ring.worlds)

    def commit(self) -> Position:
        self.prepare(0)
        return super().commit()

    def _store_row(self, world: int, row: dict[str, Any]) -> None:
        manifest = self._store.manifest
        observation = {
            name: row[f"observation/{name}"].reshape(array.shape)
            for name, array in manifest.observation.items()
        }
        if row["kind"] == FIRST:
            self._store.add_reset(world, observation)
        else:
            extras = {name: row[f"extra/{name}"] for name in manifest.extras}
            result = row["reward"], row["discount"], observation, row["kind"] == LAST
            self._store.add_step(world, row["action"], *result, extras)
