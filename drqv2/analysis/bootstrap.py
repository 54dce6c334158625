"""Estimates over seeds with 95% percentile bootstrap intervals, as in Agarwal et al. (2021)."""

from collections.abc import Sequence
from typing import NamedTuple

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


def mean_and_band(curves: Floats) -> tuple[Floats, Floats, Floats]:
    """The mean of (seeds, points), and its interval at each point."""
    seeds = len(curves)
    counts = np.random.default_rng(0).multinomial(seeds, np.full(seeds, 1 / seeds), _DRAWS)
    low, high = np.percentile(counts @ curves / seeds, _PERCENTILES, axis=0)
    return curves.mean(axis=0), low, high


def _statistics(strata: list[Floats]) -> Floats:
    """The mean of the tasks' means, and the mean of the middle half of all their scores."""
    mean = np.mean([scores.mean(axis=-1) for scores in strata], axis=0)
    pooled = np.sort(np.concatenate(strata, axis=-1))
    cut = pooled.shape[-1] // 4
    return np.stack([mean, pooled[..., cut : pooled.shape[-1] - cut].mean(axis=-1)])
