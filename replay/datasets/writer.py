"""Writes whole episodes as a new store."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from drqv2.errors import UserError
from drqv2.replay.datasets.episode import Episode
from drqv2.replay.datasets.staging import staged_folder
from drqv2.replay.manifest import Manifest
from drqv2.replay.writer import StoreWriter


class DatasetWriter:
    """Use it inside `new_dataset`. The first episode decides the shapes."""

    def __init__(self, folder: Path, source: Mapping[str, Any]) -> None:
        self._folder, self._source = folder, source
        self._store: StoreWriter | None = None
        self.episodes = self.steps = 0

    def add(self, episode: Episode) -> None:
        if not episode.steps:  # A reset alone holds nothing to learn from.
            return
        store = self._store or self._open(episode)
        for row in range(episode.steps + 1):
            observation = {name: array[row] for name, array in episode.observation.items()}
            if row == 0:
                store.add_reset(0, observation)
            else:
                step = episode.action[row], episode.reward[row], episode.discount[row]
                store.add_step(0, *step, observation, last=row == episode.steps)
        self.episodes += 1
        self.steps += episode.steps

    def commit(self) -> None:
        if self._store is None:
            raise UserError("There is no episode with a step in it, so no dataset was written.")
        self._store.commit()

    def close(self) -> None:
        if self._store is not None:
            self._store.close()

    def _open(self, episode: Episode) -> StoreWriter:
        manifest = Manifest(episode.layout, episode.action.shape[1], self._source)
        self._store = StoreWriter(self._folder, manifest)
        # Until the commit, so that what a killed command leaves is no store at all.
        (self._folder / "store.json").unlink()
        return self._store


@contextlib.contextmanager
def new_dataset(directory: Path, source: Mapping[str, Any]) -> Iterator[DatasetWriter]:
    """`directory` appears only if the block ends well. `source` is as in a run's own store."""
    with (
        staged_folder(directory) as folder,
        contextlib.closing(DatasetWriter(folder, source)) as writer,
    ):
        yield writer
        writer.commit()
