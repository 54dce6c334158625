"""The baseline's replay: whole episodes of stacked frames, in the memory of four loader processes.

As in the official code, an episode reaches them as a compressed file, once it has ended.
"""

import random
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.baseline.agent import Settings

LOADERS = 4
_SAMPLES_BETWEEN_LOOKS = 1000


def save_episode(directory: Path, number: int, episode: Mapping[str, Any]) -> None:
    """Row 0 of each array is the reset."""
    partial = directory / "partial.npz"
    np.savez_compressed(partial, **episode)
    partial.rename(directory / f"{number}.episode")


def batches(directory: Path, settings: Settings) -> Iterator[Any]:
    """Each loader needs an episode before the first batch is asked for."""
    loader = torch.utils.data.DataLoader(
        _Transitions(directory, settings),
        settings["agent.batch_size"],
        num_workers=LOADERS,
        pin_memory=settings["device"] == "gpu",
    )
    yield from loader


class _Transitions(torch.utils.data.IterableDataset):  # type: ignore[misc]
    """Nothing is evicted, as no benchmark runs for long enough."""

    def __init__(self, directory: Path, settings: Settings) -> None:
        self._directory = directory
        self._steps, self._discount = settings["agent.n_step"], settings["agent.discount"]

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        episodes: list[dict[str, Any]] = []
        loader = torch.utils.data.get_worker_info().id
        while True:
            while (
                path := self._directory / f"{loader + LOADERS * len(episodes)}.episode"
            ).exists():
                episodes.append(dict(np.load(path)))
                path.unlink()
            for _ in range(_SAMPLES_BETWEEN_LOOKS):
                yield self._transition(random.choice(episodes))

    def _transition(self, episode: Mapping[str, Any]) -> tuple[Any, ...]:
        first = random.randint(1, len(episode["reward"]) - self._steps)
        reward, discount = np.float32(0), np.float32(1)
        for row in range(first, first + self._steps):
            reward += discount * episode["reward"][row]
            discount *= episode["discount"][row] * np.float32(self._discount)
        now, later = (episode["observation"][first - 1 + ahead] for ahead in (0, self._steps))
        return now, episode["action"][first], reward, discount, later
