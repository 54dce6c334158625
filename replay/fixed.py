"""Batches on the device from a store that is only read: a dataset, or demonstrations."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from drqv2.config.schema import ReplayConfig
from drqv2.errors import UserError
from drqv2.replay.base import Position, Replay
from drqv2.replay.feedback import open_feed
from drqv2.replay.store.chunk import FIRST, MISSING
from drqv2.replay.store.manifest import Manifest
from drqv2.replay.store.reading import Store
from drqv2.sampling.draws import Draws, Samples
from drqv2.sampling.report import Report
from drqv2.specs import OBJECTIVES, Spec

Moments = tuple[NDArray[np.float32], NDArray[np.float32]]  # The mean and the standard deviation.


class StorePart(NamedTuple):
    directory: Path
    manifest: Manifest
    order: NDArray[np.intp] | None = None  # In which its state's numbers are given.


def _joined(parts: Sequence[StorePart], spec: Spec) -> Store:
    """With the arrays of `spec`, and the extras that all have."""
    first = parts[0].manifest
    shared = {
        name: array
        for name, array in first.extras.items()
        if all(part.manifest.extras.get(name) == array for part in parts)
    }
    seen = {name: x for name, x in first.observation.items() if name in spec.observation}
    columns = dataclasses.replace(first, observation=seen, extras=shared)
    store = Store(parts[0].directory, columns)
    try:
        start = store.rows.start
        for number, (directory, manifest, order) in enumerate(parts):
            if number:
                start = store.rows.stop
                store.join(directory, manifest.chunks)
            if order is not None:
                rows = np.arange(start, store.rows.stop)
                state = store.observations("state", rows)
                store.rows.set("observation/state", rows, state[:, order])
    except BaseException:
        store.close()
        raise
    return store


class FixedReplay(Replay):
    """Uniform batch k depends on the seed and k alone. `first` is the next to be taken."""

    def __init__(
        self,
        parts: Sequence[StorePart],
        spec: Spec,
        draws: Draws,
        config: ReplayConfig,
        seed: int,
        first: int = 0,
        device_steps: int = 0,
    ) -> None:
        """It draws evenly from the steps of all the `parts`."""
        self._parts, directory = parts, " + ".join(str(part.directory) for part in parts)
        with contextlib.ExitStack() as stack:
            self._store = store = stack.enter_context(contextlib.closing(_joined(parts, spec)))
            whole = dataclasses.replace(config, capacity=store.steps.stop)
            feed = open_feed(store, draws, spec.frame_stack, whole, seed, 1, first, device_steps)
            self._feed = stack.enter_context(contextlib.closing(feed))
            if next(feed.sampler.in_order(store.steps.stop), None) is None:
                raise UserError(
                    f"{directory} holds no complete window of {feed.sampler.batch_spec.steps} "
                    "steps. Give it more steps, or lower --agent.n_step."
                )
            if OBJECTIVES in draws.extras:
                rows = np.arange(store.rows.start, store.rows.stop)
                if np.isnan(store.rows.get(f"extra/{OBJECTIVES}", rows)).any():
                    raise UserError(
                        f"{directory} was collected with a wrapper that combined the rewards, so "
                        "it lacks their vectors. Collect it without."
                    )
            self._closing = stack.pop_all()
        self._as_of = itertools.repeat(store.steps.stop)

    @property
    def location(self) -> str:
        return self._feed.location

    def take(self, count: int) -> Samples:
        self._feed.plan(count, self._as_of)
        return self._feed.take(count)

    def prioritize(self, report: Report, starts: Mapping[str, int]) -> None:
        self._feed.prioritize(report, starts)

    def snapshot(self) -> dict[str, Any]:
        return self._feed.snapshot(self._as_of)

    def restore(self, saved: Mapping[str, NDArray[Any]]) -> None:
        self._feed.restore(saved)

    def commit(self) -> Position:
        first, *more = (part.manifest.to_json() for part in self._parts)
        return first | ({"more": more} if more else {})

    def moments(self) -> dict[str, Moments]:
        """Of each vector observation, over the whole store."""
        store, moments = self._store, {}
        rows = np.arange(store.rows.start, store.rows.stop)
        rows = rows[store.rows.get("kind", rows) != MISSING]
        for name, array in store.manifest.observation.items():
            if not array.is_image:
                values = store.observations(name, rows)
                mean, deviation = values.mean(0, np.float64), values.std(0, np.float64)
                moments[name] = mean.astype(np.float32), deviation.astype(np.float32)
        return moments

    def action_ranges(self) -> Iterator[tuple[NDArray[np.float32], NDArray[np.float32]]]:
        """For each part, the lowest and the highest of each of the actions' numbers."""
        stop, get = self._store.rows.start, self._store.rows.get
        for part in self._parts:
            rows = np.arange(stop, stop := stop + sum(each.rows for each in part.manifest.chunks))
            actions = get("action", rows[~np.isin(get("kind", rows), (FIRST, MISSING))])
            yield actions.min(axis=0, initial=1), actions.max(axis=0, initial=-1)

    def close(self) -> None:
        self._closing.close()
