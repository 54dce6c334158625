"""Hindsight experience replay: Andrychowicz et al., 2017 (arXiv 1707.01495), as its `future`."""

from collections.abc import Sequence

import jax
import numpy as np
from numpy.typing import NDArray

from drqv2.batch import Batch
from drqv2.errors import UserError
from drqv2.replay.episodes import Episodes
from drqv2.replay.sampler import Plan
from drqv2.replay.store.reading import Store
from drqv2.sampling.goals import Goals

_STREAM = 2  # Of random numbers, apart from those that choose the windows.
_ROUNDED_SHARE = 0.01  # A stored goal has fewer digits, and may so pass a threshold.


class Hindsight:
    """Gives a share of the windows a goal that their episode went on to achieve."""

    def __init__(self, store: Store, goals: Goals, seed: int) -> None:
        self._store, self._goals, self._seed = store, goals, seed
        self._episodes = Episodes(store)
        self._checked = self._differing = 0

    def relabel(self, plan: Plan, requests: Sequence[tuple[int, int]]) -> None:
        """In place. The plan has a batch for each (index, as_of)."""
        achieved = self._goals.achieved
        for number, (index, as_of) in enumerate(requests):
            random = np.random.default_rng([self._seed, index, _STREAM])
            for name, sample in plan.batches.items():
                rows = plan.rows[name][number, :, -sample.batch.mask.shape[-1]]
                later, _ = self._episodes.later(rows, as_of, random)
                goal = self._store.observations(achieved.array, later)[:, achieved.numbers]
                chosen = random.random(len(rows)) < self._goals.share
                for batch in filter(None, (sample.batch, sample.before, sample.later)):
                    self._give(jax.tree.map(lambda x, n=number: x[n], batch), goal, chosen)
                # A window ends where its new goal would have ended the episode.
                mask, discount = sample.batch.mask[number], sample.batch.discount[number]
                mask[:, 1:] &= np.logical_and.accumulate(discount != 0, axis=1)[:, :-1]

    def _give(self, batch: Batch, goal: NDArray[np.float32], chosen: NDArray[np.bool_]) -> None:
        desired = self._goals.desired.of(batch.frames)  # A view: [B, 1 + T, G].
        achieved = self._goals.achieved.of(batch.frames)[:, 1:]
        crashed = batch.mask & (batch.discount == 0)  # Ended for another reason than its goal.
        if crashed.any():
            reached = self._goals.judge(achieved[crashed], desired[:, 1:][crashed])[1]
            crashed[crashed] = True if reached is None else ~reached
        desired[chosen] = goal[chosen, None]
        real = batch.mask
        if not real.any():
            return
        rewards, ends = self._goals.judge(achieved[real], desired[:, 1:][real])
        changed = np.broadcast_to(chosen[:, None], real.shape)[real]
        self._check(batch.reward[real][~changed], rewards[~changed])
        batch.reward[real] = np.where(changed, rewards, batch.reward[real])
        if ends is not None:
            batch.discount[real] = np.where(changed, ~(ends | crashed[real]), batch.discount[real])

    def _check(self, stored: NDArray[np.float32], computed: NDArray[np.float32]) -> None:
        """With their own goals, steps must get the rewards that they have."""
        differs = ~np.isclose(stored, computed, rtol=1e-3, atol=1e-3)
        self._checked += len(stored)
        self._differing += int(differs.sum())
        if differs.any() and self._differing > 10 + _ROUNDED_SHARE * self._checked:
            raise UserError(
                f"A step in {self._store.directory} has the reward {stored[differs][0]:.4g}, for "
                f"which compute_reward gives {computed[differs][0]:.4g}.\nLet step() return what "
                "that computes, with no wrapper that changes it, and record data with the run's "
                "own --env.arguments. Or train without --agent.hindsight, in a new --run_dir."
            )
