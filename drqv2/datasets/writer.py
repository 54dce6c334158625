"""Writes episodes as a new store."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from drqv2.datasets.episode import Episode, layout_of
from drqv2.datasets.faults import OtherShapesError
from drqv2.datasets.staging import staged_folder
from drqv2.errors import UserError
from drqv2.matching import Layout, MisfitError, match
from drqv2.replay.store.manifest import Manifest
from drqv2.replay.store.writer import StoreWriter


class DatasetWriter:
    """Use it inside `new_dataset`. The first episode decides the shapes."""

    def __init__(self, folder: Path, source: Mapping[str, Any], most_steps: float) -> None:
        self._folder, self._source, self._most_steps = folder, source, most_steps
        self.episodes = self.steps = 0
        self._store: StoreWriter | None = None
        self._first: tuple[Layout, str, str] | None = None  # With its actions and its origin.
        # The newest row waits here, until it is known whether its episode goes on.
        self._waiting: tuple[Episode, int] | None = None
        self._begun = False  # Whether the waiting row's episode has a row in the store.

    @property
    def is_full(self) -> bool:
        return self.steps >= self._most_steps

    def fitted(self, episode: Episode) -> Episode:
        """With the parts of its state in the first one's order."""
        if self._first is None:
            return episode
        (wanted, actions, origin), own = self._first, layout_of(episode.layout, episode.source)
        with contextlib.suppress(MisfitError):
            change = match(own, wanted)
            if episode.actions == actions and not change:
                return episode
            if episode.actions == actions and change:
                state = episode.observation["state"][:, change.numbers]
                return episode._replace(observation=episode.observation | {"state": state})
        raise OtherShapesError(
            f"it holds {own}, {episode.actions}, but {origin} holds {wanted}, {actions}. "
            "A dataset's shapes must agree. An import takes only the arrays that --keys names."
        )

    def add(self, episode: Episode, origin: str = "the first", continues: bool = False) -> None:
        """If it `continues`, its row 0 is the next step of the episode before."""
        episode = self.fitted(episode)
        if self._store is None:
            self._open(episode)
            self._first = layout_of(episode.layout, episode.source), episode.actions, origin
        for row in range(len(episode.reward)):
            if self.is_full:
                return
            self._write_waiting(last=row == 0 and not continues)
            self._waiting = episode, row
            self.steps += self._begun

    def commit(self) -> None:
        self._write_waiting(last=True)
        if self._store is None or not self._store.steps.stop:
            raise UserError("There is no episode with a step in it, so no dataset was written.")
        self._store.commit()

    def close(self) -> None:
        if self._store is not None:
            self._store.close()

    def _open(self, episode: Episode) -> None:
        source = {**self._source, **episode.source}
        manifest = Manifest(episode.layout, episode.action.shape[1], source)
        self._store = StoreWriter(self._folder, manifest)
        # Until the commit, so that what a killed command leaves is no store at all.
        (self._folder / "store.json").unlink()

    def _write_waiting(self, last: bool) -> None:
        if self._waiting is None or self._store is None:
            return
        episode, row = self._waiting
        observation = {name: array[row] for name, array in episode.observation.items()}
        if self._begun:
            reward, discount = episode.reward[row], episode.discount[row]
            self._store.add_step(0, episode.action[row], reward, discount, observation, last)
        elif not last:  # A reset alone holds nothing to learn from.
            self._store.add_reset(0, observation)
            self.episodes += 1
        self._store.forget_older_chunks()
        self._waiting, self._begun = None, not last


@contextlib.contextmanager
def new_dataset(
    directory: Path, source: Mapping[str, Any], most_steps: float = math.inf
) -> Iterator[DatasetWriter]:
    """`directory` appears only if the block ends well. `source` is as in a run's own store."""
    with (
        staged_folder(directory) as folder,
        contextlib.closing(DatasetWriter(folder, source, most_steps)) as writer,
    ):
        yield writer
        writer.commit()
