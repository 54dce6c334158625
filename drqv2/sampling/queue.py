"""A replay as a queue, for an agent that learns from each step once."""

import numpy as np
from numpy.typing import NDArray

from drqv2.errors import UserError
from drqv2.sampling.draws import Draw, Draws
from drqv2.sampling.selectors import Selector, Steps


class Queue(Selector):
    """For windows of one step. Update k gets the kth batch of steps that was stored.

    They come one environment after another. A step's weight is 1 if the next one in the batch is
    its sequel, and otherwise 0.
    """

    def steps(self, held: range, size: int, index: int) -> Steps:
        stop = min((index + 1) * size, held.stop)  # A physics error counts a step, and stores none.
        if stop - size < held.start:
            raise UserError(
                f"The replay no longer holds the {size} steps that are next in the queue. "
                "Start a run with a larger --replay.capacity."
            )
        return np.arange(stop - size, stop)


def in_sequences(
    steps: Steps, streams: NDArray[np.int32], rows: Steps, previous_rows: Steps
) -> tuple[Steps, NDArray[np.float32]]:
    """The steps in a `Queue`'s order, and its weights."""
    order = np.argsort(streams, kind="stable")
    goes_on = np.append(previous_rows[order[1:]] == rows[order[:-1]], False)
    return steps[order], goes_on.astype(np.float32)


def queues_of(draws: Draws) -> list[Draw]:
    return [draw for draw in draws.by_name.values() if isinstance(draw.select, Queue)]
