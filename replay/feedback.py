"""A feed of several draws for each update, whose selectors hear back from the learner."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from drqv2.config.schema import ReplayConfig
from drqv2.errors import EmptyReplayError, UserError
from drqv2.replay.corrected import CorrectedSteps
from drqv2.replay.episodes import Episodes
from drqv2.replay.feed import Feed
from drqv2.replay.hindsight import Hindsight
from drqv2.replay.sampler import SPARE_DRAWS, Plan, Sampler, Windows
from drqv2.replay.store.chunk import FIRST
from drqv2.replay.store.reading import Store
from drqv2.sampling.corrections import Corrections
from drqv2.sampling.draws import Draws, Sample
from drqv2.sampling.queue import Queue, in_sequences
from drqv2.sampling.report import Report
from drqv2.sampling.selectors import Fading, Prioritized, Selector, Steps, in_parts
from drqv2.specs import BatchSpec

_TRIES = 6  # Each with four times the steps of the one before.
_OURS = Selector, Prioritized, Fading, Corrections  # Their choices need no check.
_NEW_SHARE = 1e-3  # Of the steps, after which the rewards are measured again.


class _Chosen(NamedTuple):
    """For one update."""

    steps: dict[str, Steps]
    weights: dict[str, NDArray[np.float32]]
    reward_scale: NDArray[np.float32]


def open_feed(
    store: Store,
    draws: Draws,
    frame_stack: int,
    config: ReplayConfig,
    seed: int,
    streams: int,
    first: int,
    device_steps: int,
) -> Feed:
    specs = [BatchSpec(draw.size, draw.steps) for draw in draws.by_name.values()]
    how = frame_stack, config.capacity, seed, streams, draws.burn_in
    samplers = [Sampler(store, spec, *how) for spec in specs]
    hindsight = Hindsight(store, draws.goals, seed) if draws.goals else None
    if draws.plain:  # Many batches can then be planned at once.
        return Feed(store, samplers[0], config, first, device_steps, hindsight)
    return FeedbackFeed(store, draws, samplers, config, seed, first, device_steps, hindsight)


class FeedbackFeed(Feed):
    """Update k's samples are chosen just after the selectors hear from update k - lag.

    So they are the same wherever and however far ahead they are built, and the device is never
    waited for. No more than `lag` may be taken at once.
    """

    def __init__(
        self,
        store: Store,
        draws: Draws,
        samplers: Sequence[Sampler],
        config: ReplayConfig,
        seed: int,
        first: int,
        device_steps: int,
        hindsight: Hindsight | None,
    ) -> None:
        self._draws, self._episodes = draws.by_name, Episodes(store)
        self._samplers = dict(zip(draws.by_name, samplers, strict=True))
        self._lag, self._seed = config.lag, seed
        self._extras = {
            name: () if draw.source == "demos" else draws.extras
            for name, draw in draws.by_name.items()
        }
        selectors = {
            name: Selector() if draw.select is None else draw.select
            for name, draw in draws.by_name.items()
        }
        self._selectors = copy.deepcopy(selectors)  # Those that were one object still are.
        self._corrected = CorrectedSteps(store)
        self._chosen: dict[int, _Chosen] = {}  # By update, until it has been heard from.
        self._reports: dict[int, tuple[Report, int, Mapping[str, int]]] = {}
        self._reward_scale, self._measured_as_of = np.zeros((), np.float32), 0
        longest = max(samplers, key=lambda sampler: sampler.batch_spec.steps)
        super().__init__(store, longest, config, first, device_steps, hindsight)

    def plan(self, count: int, as_of: Iterable[int]) -> None:
        """Also those that need no wait, since a plan is quicker straight after another."""
        if self.planned < count:
            while count < self._lag and self._has_arrived(self.taken + count - self._lag):
                count += 1
        super().plan(count, as_of)

    def _has_arrived(self, update: int) -> bool:
        return update in self._reports and self._reports[update][0].is_ready

    def prioritize(self, report: Report, starts: Mapping[str, int]) -> None:
        for row in range(report.count):
            self._reports[self.taken - report.count + row] = report, row, starts

    def snapshot(self, as_of: Iterable[int]) -> dict[str, Any]:
        self.plan(self._lag, as_of)  # Then every report has been checked and heard.
        return {
            "selectors": {
                name: {key: np.array(value) for key, value in selector.snapshot().items()}
                for name, selector in self._distinct_selectors().items()
            },
            "chosen": _stacked([self._chosen[self.taken + i] for i in range(self.planned)]),
            "draws": np.frombuffer(self._layout().encode(), np.uint8),
            "reward_scale": self._reward_scale,
            "measured_as_of": np.array(self._measured_as_of),
        }

    def restore(self, saved: Mapping[str, NDArray[Any]]) -> None:
        before = saved["draws"].tobytes().decode(errors="replace") if "draws" in saved else "none"
        if before != self._layout():
            raise UserError(
                f"The agent's draws have changed since the checkpoint, from {before} to "
                f"{self._layout()}. Change them back, or start a new run."
            )
        for name, selector in self._distinct_selectors().items():
            under = f"selectors/{name}/"
            ours = {key.removeprefix(under): x for key, x in saved.items() if key.startswith(under)}
            selector.restore(ours)
        for i, scale in enumerate(saved.get("chosen/reward_scale", ())):
            steps = {name: saved[f"chosen/steps/{name}"][i] for name in self._samplers}
            weights = {name: saved[f"chosen/weights/{name}"][i] for name in self._samplers}
            self._chosen[self.taken + i] = _Chosen(steps, weights, np.asarray(scale))
        self._reward_scale = saved["reward_scale"]
        self._measured_as_of = int(saved["measured_as_of"])

    def _distinct_selectors(self) -> dict[str, Selector]:
        """Each under the name of one of its draws."""
        return dict({id(each): (name, each) for name, each in self._selectors.items()}.values())

    def _layout(self) -> str:
        return ", ".join(
            f"{name} ({size}x{steps}, {type(self._selectors[name]).__name__})"
            for name, (size, steps) in ((n, s.batch_spec) for n, s in self._samplers.items())
        )

    def _end_of_next_plan(self) -> int:
        return min(self.planned + 1, self._lag)

    def _plan(self, requests: Sequence[tuple[int, int]]) -> Plan:
        ((index, as_of),) = requests
        held, restored = self.sampler.held(as_of), self._chosen.get(index)
        if not restored:
            self._hear(index - self._lag, held)
        chosen = _Chosen({}, {}, restored.reward_scale if restored else self._measure(held))
        random, samples = np.random.default_rng([self._seed, index]), {}
        rows: dict[str, Steps] = {}
        for name in self._samplers:
            offers: Iterable[tuple[Steps, NDArray[np.float32]]] = (
                [(restored.steps[name], restored.weights[name])]
                if restored
                else self._offers(name, random, held, index)
            )
            chosen.steps[name], weights, windows = self._first_complete(name, offers, as_of)
            chosen.weights[name] = weights
            samples[name], its_rows = self._sample(name, chosen, windows, index, as_of)
            rows |= its_rows
        self._chosen[index] = chosen
        return Plan(samples, rows, self.sampler.oldest_row(np.array([as_of])))

    def _sample(
        self, name: str, chosen: _Chosen, windows: Windows, index: int, as_of: int
    ) -> tuple[Sample, dict[str, Steps]]:
        """It lacks its images, which lie in those rows. Both have a first axis of one."""
        draw, sampler, get = self._draws[name], self._samplers[name], self._store.rows.get
        earlier, steps = np.split(windows.rows[None], [-draw.steps], axis=-1)
        rows = {name: windows.rows[None, :, draw.burn_in :]}
        sample = Sample(
            sampler.without_images(rows[name], windows.mask[None]),
            chosen.weights[name][None],
            {key: get(f"extra/{key}", steps) for key in self._extras[name]},
            chosen.reward_scale[None],
            (chosen.steps[name][None] % 2**31).astype(np.int32),
            first=get("kind", earlier[..., -1]) == FIRST,
        )
        if draw.burn_in:
            rows[f"{name}/before"] = earlier
            mask = get("kind", earlier[..., -draw.burn_in :]) != FIRST
            sample = replace(sample, before=sampler.without_images(earlier, mask))
        if draw.later:
            random = np.random.default_rng([self._seed, index, 1, list(self._draws).index(name)])
            later, by = self._episodes.later(steps[0, :, 0], as_of, random)
            rows[f"{name}/later"] = stacks = sampler.stacks_up_to(later)[None]
            batch = sampler.without_images(stacks, np.ones((1, draw.size, 1), bool))
            sample = replace(sample, later=batch, later_by=by[None])
        return sample, rows

    def _hear(self, update: int, held: range) -> None:
        chosen = self._chosen.pop(update, None)
        if chosen is None or update not in self._reports:
            return
        report, row, starts = self._reports.pop(update)
        for name in filter(chosen.steps.__contains__, report.priorities):
            steps, priorities = chosen.steps[name], report.priorities[name]
            ours, kept = priorities[row, starts.get(name, 0) :][: len(steps)], steps >= held.start
            self._selectors[name].update(steps[kept], ours[kept])

    def _offers(
        self, name: str, random: np.random.Generator, held: range, index: int
    ) -> Iterable[tuple[Steps, NDArray[np.float32]]]:
        selector, size = self._selectors[name], self._samplers[name].batch_spec.size
        if isinstance(selector, Queue):
            steps, get = selector.steps(held, size, index), self._store.rows.get
            rows = self._store.steps.get("row", steps)
            yield in_sequences(steps, get("stream", rows), rows, get("previous", rows))
            return
        if isinstance(selector, Corrections):
            yield from self._corrected.offers(random, held, size + SPARE_DRAWS)
        for count in ((size + SPARE_DRAWS) * 4**i for i in range(_TRIES)):
            offer = selector.choose(random, held, count, index)
            if type(selector) not in _OURS and (fault := _fault_of(offer, held, count)):
                raise UserError(
                    f"{type(selector).__name__}.choose {fault}. It should return {count} whole "
                    f"numbers in {held}, and as many weights that are finite and not negative."
                )
            yield np.asarray(offer[0], np.int64), np.asarray(offer[1], np.float32)

    def _first_complete(
        self, name: str, offers: Iterable[tuple[Steps, NDArray[np.float32]]], as_of: int
    ) -> tuple[Steps, NDArray[np.float32], Windows]:
        """If the offers have too few steps whose windows are complete, those are repeated."""
        sampler, found = self._samplers[name], list[list[NDArray[Any]]]()
        size, count = sampler.batch_spec.size, 0
        for steps, weights in offers:
            windows, complete = sampler.windows(steps, as_of, self._draws[name].burn_in)
            places = np.flatnonzero(complete)[: size - count]
            found.append([array.take(places, 0) for array in (steps, weights, *windows)])
            if (count := count + len(places)) == size:
                break
        if not count:
            raise EmptyReplayError(
                f"No step that {type(self._selectors[name]).__name__} chose for the draw {name!r} "
                f"starts a complete window of {sampler.batch_spec.steps} steps.\nLet it choose "
                "older steps too, or start a run with more --seed_frames."
            )
        parts = found[0] if len(found) == 1 else map(np.concatenate, zip(*found, strict=True))
        steps, weights, rows, mask = (
            x if count == size else x[np.arange(size) % count] for x in parts
        )
        return steps, weights, Windows(rows, mask)

    def _measure(self, held: range) -> NDArray[np.float32]:
        if held.stop - self._measured_as_of >= _NEW_SHARE * len(held):
            store, total = self._store, 0.0
            for steps in in_parts(held.start, held.stop):
                rewards = store.rows.get("reward", store.steps.get("row", steps))
                total += np.abs(rewards).sum(dtype=np.float64)
            self._reward_scale = np.array(total / len(held), np.float32)
            self._measured_as_of = held.stop
        return self._reward_scale


def _stacked(chosen: Sequence[_Chosen]) -> Any:
    return jax.tree.map(lambda *arrays: np.stack(arrays), *chosen) if chosen else ()


def _fault_of(offer: Any, held: range, count: int) -> str:
    if not (isinstance(offer, tuple) and len(offer) == 2):
        return "does not return a pair"
    steps, weights = map(np.asarray, offer)
    if steps.shape != (count,) or weights.shape != (count,) or steps.dtype.kind not in "iu":
        return f"gives {steps.dtype} steps of shape {steps.shape}, and weights of {weights.shape}"
    if steps.min() < held.start or steps.max() >= held.stop:
        return f"gives steps from {steps.min()} to {steps.max()}"
    if not 0 <= weights.min() <= weights.max() < np.inf:
        return f"gives weights from {weights.min():.3g} to {weights.max():.3g}"
    return ""
