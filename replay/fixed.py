"""Batches on the device from a store that is only read: a dataset, or demonstrations."""

import contextlib
import dataclasses
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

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


class FixedReplay(Replay):
    """Uniform batch k depends on the seed and k alone. `first` is the next to be taken."""

    def __init__(
        self,
        directory: Path,
        manifest: Manifest,
        spec: Spec,
        draws: Draws,
        config: ReplayConfig,
        seed: int,
        first: int = 0,
        device_steps: int = 0,
        order: NDArray[np.intp] | None = None,
    ) -> None:
        """The state's numbers are given in that `order`."""
        with contextlib.ExitStack() as stack:
            self._store = store = stack.enter_context(
                contextlib.closing(Store(directory, manifest))
            )
            if order is not None:
                rows = np.arange(store.rows.start, store.rows.stop)
                store.rows.set(
                    "observation/state", rows, store.observations("state", rows)[:, order]
                )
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
        return self._store.manifest.to_json()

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

    def action_range(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """The lowest and the highest of each of the actions' numbers."""
        rows = np.arange(self._store.rows.start, self._store.rows.stop)
        steps = rows[~np.isin(self._store.rows.get("kind", rows), (FIRST, MISSING))]
        actions = self._store.rows.get("action", steps)
        return actions.min(axis=0), actions.max(axis=0)

    def close(self) -> None:
        self._closing.close()
