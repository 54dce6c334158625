"""A store that is only read, for a program of the user's own."""

import os
import weakref
from collections.abc import Iterator

from drqv2.batch import Batch
from drqv2.config.settings import check_number
from drqv2.errors import UserError
from drqv2.replay.sampler import Sampler
from drqv2.replay.store.reading import Store, store_in
from drqv2.specs import BatchSpec, Spec


class StoreReader:
    """A store, or a run's, as of its last commit. Batches are on the host. Threads may share it."""

    def __init__(
        self,
        directory: str | os.PathLike[str],
        *,
        batch_size: int = 256,
        n_step: int = 1,
        frame_stack: int = 3,
        seed: int = 0,
    ) -> None:
        self.batch_spec = checked_batch_spec(batch_size, n_step)
        frame_stack, seed = (
            check_number("frame_stack", frame_stack, 1, 32),
            check_number("seed", seed, 0),
        )
        self._store = store = Store(store_in(directory))
        self._close = weakref.finalize(self, store.close)
        manifest = store.manifest
        repeat = manifest.source.get("action_repeat", 1)
        self.spec = Spec(manifest.observation, manifest.action_size, frame_stack, repeat)
        self._sampler = Sampler(store, self.batch_spec, frame_stack, store.steps.stop, seed)
        if next(self.in_order(), None) is None:
            raise UserError(
                f"{store.directory} holds no complete window of {n_step} steps. Let its run reach "
                "a checkpoint first."
            )

    def __len__(self) -> int:
        return self._store.steps.stop - self._store.steps.start

    def sample(self, index: int) -> Batch:
        """Drawn uniformly. It depends on `index` and the seed alone."""
        return self._sampler.sample(index, self._store.steps.stop)

    def in_order(self) -> Iterator[Batch]:
        """Each step whose window is complete, once."""
        return self._sampler.in_order(self._store.steps.stop)

    def close(self) -> None:
        """Closes its files, as dropping it does."""
        self._close()


def checked_batch_spec(batch_size: int, n_step: int) -> BatchSpec:
    return BatchSpec(
        check_number("batch_size", batch_size, 1, 65_536), check_number("n_step", n_step, 1, 100)
    )
