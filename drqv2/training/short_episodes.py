"""Stops a run whose chunks outlast the episodes of a task that declared no time limit."""

from collections.abc import Sequence
from typing import Any

from drqv2.agents.parts.chunks import check_chunk_fits, chunk_length
from drqv2.training.source import Episode

_EPISODES = 10  # So many of one length show a limit. A policy that falls early varies.


class ShortEpisodes:
    def __init__(self, agent: Any, task: str) -> None:
        self._chunk, self._task, self._lengths = chunk_length(agent), task, list[int]()

    def check(self, ended: Sequence[Episode]) -> None:
        if len(self._lengths) < _EPISODES:
            self._lengths += [episode.steps for episode in ended]
            if len(self._lengths) >= _EPISODES and len(set(self._lengths)) == 1:
                check_chunk_fits(self._chunk, self._task, self._lengths[0])
