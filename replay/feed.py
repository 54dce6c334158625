"""Plans a store's batches ahead of the learner, and has them built on the disk or the device."""

import itertools
import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from drqv2.config.schema import ReplayConfig
from drqv2.errors import DeviceMemoryError
from drqv2.replay.device import DeviceBatches
from drqv2.replay.disk import DiskBatches
from drqv2.replay.hindsight import Hindsight
from drqv2.replay.sampler import SAMPLES_PER_PLAN, Plan, Sampler
from drqv2.replay.store.reading import Store
from drqv2.sampling.draws import Samples
from drqv2.sampling.report import Report
from drqv2.specs import Observation

_log = logging.getLogger(__name__)


class Feed:
    """Of uniform batches. `first` is the number of the next to be taken.

    `device_steps` asks for a copy of so many steps' images on the device. Wherever a method takes
    `as_of`, that has the store's length for each of the next batches, as far as it is known.
    """

    def __init__(
        self,
        store: Store,
        sampler: Sampler,
        config: ReplayConfig,
        first: int,
        device_steps: int,
        hindsight: Hindsight | None = None,
    ) -> None:
        self._store, self.sampler, self._hindsight = store, sampler, hindsight
        self.taken, self.planned = first, 0  # The second counts from the first.
        self._threads, self._depth = max(config.prefetch_threads, 1), config.prefetch_depth
        self._batches = (
            DeviceBatches(store, device_steps, self._threads)
            if device_steps
            else DiskBatches(store, self._threads, self._depth)
        )

    @property
    def location(self) -> str:
        return "device" if isinstance(self._batches, DeviceBatches) else "disk"

    def remember(self, observation: Observation) -> None:
        """Of the row that has just been stored."""
        if isinstance(self._batches, DeviceBatches):
            self._batches.remember(self._store.rows.stop - 1, observation)

    def plan(self, count: int, as_of: Iterable[int]) -> None:
        """The next `count` batches, and those that threads should build meanwhile."""
        while self.planned < count + self._depth * (self.location == "disk"):
            known = enumerate(as_of, self.taken)
            requests = list(itertools.islice(known, self.planned, self._end_of_next_plan()))
            if not requests:
                return
            plan = self._plan(requests)
            if self._hindsight:
                self._hindsight.relabel(plan, requests)
            self._batches.request(plan)
            self.planned += len(requests)

    def take(self, count: int) -> Samples:
        """Batches that have been planned."""
        self.taken, self.planned = self.taken + count, self.planned - count
        try:
            return self._batches.take(count)
        except DeviceMemoryError as error:
            if not isinstance(full := self._batches, DeviceBatches):
                raise
            _log.warning(f"{error} The same batches now come from the disk.")
            full.close()
            self._batches = DiskBatches(self._store, self._threads, self._depth)
            for plan in full.plans_left():
                self._batches.request(plan)
            return self._batches.take(count)

    def prioritize(self, report: Report, starts: Mapping[str, int]) -> None:
        """As `Replay.prioritize`."""

    def snapshot(self, as_of: Iterable[int]) -> dict[str, Any]:
        """The arrays that it takes to go on from here."""
        return {}

    def restore(self, saved: Mapping[str, NDArray[Any]]) -> None:
        """Before any batch is planned."""

    def close(self) -> None:
        self._batches.close()

    def _end_of_next_plan(self) -> int:
        return self.planned + math.ceil(SAMPLES_PER_PLAN / self.sampler.batch_spec.size)

    def _plan(self, requests: Sequence[tuple[int, int]]) -> Plan:
        return self.sampler.plan(requests)
