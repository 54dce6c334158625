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
    """Reads batches from a dataset or from a run's replay buffer, and never writes.

    It sees the steps that had been committed to disk when it was opened. Its batches hold NumPy
    arrays, and several threads may sample at once.

        reader = drqv2.StoreReader("runs/mine", batch_size=64, n_step=3)
        transition = reader.sample(0).n_step_transition(discount=0.99)

    Args:
        directory: The folder of a dataset, a run or a `ReplayBuffer`.
        batch_size: The windows in a batch, up to 65,536.
        n_step: The steps in a window, up to 100.
        frame_stack: The images in an observation, up to 32. It is not taken from the run.
        seed: The seed for sampling.

    Attributes:
        spec: The `Spec` of the observations and actions.
        batch_spec: The `BatchSpec` of the batches.

    Raises:
        UserError: A number is out of range, or the folder holds no store or no complete window.
    """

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
        """The number of stored steps."""
        return self._store.steps.stop - self._store.steps.start

    def sample(self, index: int) -> Batch:
        """Returns a `Batch` of windows, sampled uniformly.

        The same `index` and seed always give the same batch, so count `index` up to get new ones.
        """
        return self._sampler.sample(index, self._store.steps.stop)

    def in_order(self) -> Iterator[Batch]:
        """Yields batches that hold each complete window once, in the order of storing.

        Some may be smaller than `batch_size`.
        """
        return self._sampler.in_order(self._store.steps.stop)

    def close(self) -> None:
        """Closes its files. This also happens when the reader is garbage collected."""
        self._close()


def checked_batch_spec(batch_size: int, n_step: int) -> BatchSpec:
    return BatchSpec(
        check_number("batch_size", batch_size, 1, 65_536), check_number("n_step", n_step, 1, 100)
    )
