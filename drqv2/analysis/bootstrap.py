"""Estimates over seeds with 95% percentile bootstrap intervals, as in Agarwal et al. (2021)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_ROUNDS, _DRAWS = 25, 2000  # 50,000 resamples, as in rliable, in pieces that bound the memory.
_PERCENTILES = (2.5, 97.5)


class Estimate(NamedTuple):
    value: float
    low: float | None = None
    high: float | None = None


def mean_and_iqm(tasks: Sequence[Sequence[float]]) -> tuple[Estimate, Estimate]:
    """Takes each task's scores, and resamples within each. One seed leaves no interval."""
    strata = [np.sort(np.array(scores, np.float64)) for scores in tasks]  # Order must not matter.
    mean, iqm = _statistics(strata).tolist()
    if min(map(len, strata)) < 2:
        return Estimate(mean), Estimate(iqm)
    random = np.random.default_rng(0)
    resampled = [
        _statistics([random.choice(scores, (_DRAWS, len(scores))) for scores in strata])
        for _ in range(_ROUNDS)
    ]
    means, iqms = np.percentile(np.hstack(resampled), _PERCENTILES, axis=1).T.tolist()
    return Estimate(mean, *means), Estimate(iqm, *iqms)


def across_tasks(tasks: Sequence[NDArray[Any]], statistic: str) -> tuple[Floats, Floats, Floats]:
    """The "mean" or "iqm" of each task's (seeds, points), and its interval at each point."""
    counts, tasks = _times_drawn([*map(len, tasks)]), [task.astype(np.float64) for task in tasks]
    if statistic == "mean":
        value = np.mean([task.mean(axis=0) for task in tasks], axis=0)
        resampled = np.hstack([x / x.shape[1] for x in counts]) @ np.vstack(tasks) / len(tasks)
    else:
        pooled, times = np.vstack(tasks), np.hstack(counts)
        runs = np.tile(np.arange(len(pooled)), _DRAWS).repeat(times.ravel()).reshape(_DRAWS, -1)
        value, resampled = _iqm(pooled.T), np.stack([_iqm(x[runs]) for x in pooled.T], axis=1)
    low, high = np.percentile(resampled, _PERCENTILES, axis=0)
    return value, low, high


def improvement(ours: Sequence[Floats], theirs: Sequence[Floats]) -> Estimate:
    """The chance that a run of ours beats one of theirs on a random task. A tie counts half."""
    wins = [(np.sign(a[:, None] - b) + 1) / 2 for a, b in zip(ours, theirs, strict=True)]
    value = float(np.mean([each.mean() for each in wins]))
    if min(map(len, [*ours, *theirs])) < 2:
        return Estimate(value)
    counts = iter(_times_drawn([seeds for each in wins for seeds in each.shape]))
    resampled = [((next(counts) @ each) * next(counts)).sum(axis=1) / each.size for each in wins]
    return Estimate(value, *np.percentile(np.mean(resampled, axis=0), _PERCENTILES).tolist())


def _times_drawn(sizes: Sequence[int]) -> list[NDArray[np.int64]]:
    """For each set of seeds, how often each is in each resample: (resamples, seeds)."""
    random = np.random.default_rng(0)
    return [random.multinomial(size, np.full(size, 1 / size), _DRAWS) for size in sizes]


def _statistics(strata: list[Floats]) -> Floats:
    """The mean of the tasks' means, and the mean of the middle half of all their scores."""
    mean = np.mean([scores.mean(axis=-1) for scores in strata], axis=0)
    return np.stack([mean, _iqm(np.concatenate(strata, axis=-1))])


def _iqm(scores: Floats) -> Floats:
    cut = scores.shape[-1] // 4
    middle: Floats = np.sort(scores)[..., cut : scores.shape[-1] - cut].mean(axis=-1)
    return middle
