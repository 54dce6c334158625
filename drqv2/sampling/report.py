"""What a learner tells its replays after some updates."""

import functools

import numpy as np
from numpy.typing import NDArray

from drqv2.errors import UserError
from drqv2.sampling.draws import Priorities


class Report:
    """The priorities from `count` updates. They stay on the device until they are needed."""

    def __init__(self, agent: str, first: int, count: int, priorities: Priorities) -> None:
        self._agent, self._first, self.count, self._priorities = agent, first, count, priorities

    @property
    def is_ready(self) -> bool:
        """Whether they could be had without waiting."""
        arrays = self._priorities.values()  # A pack's are stand-ins, which cannot tell.
        return all(hasattr(x, "is_ready") and x.is_ready() for x in arrays)

    @functools.cached_property
    def priorities(self) -> dict[str, NDArray[np.float32]]:
        """[count, B] for each draw."""
        arrays = {name: np.asarray(x, np.float32) for name, x in self._priorities.items()}
        for name, array in arrays.items():
            if not (valid := (array >= 0) & (array < np.inf)).all():
                row, column = np.argwhere(~valid)[0]
                when = f"in update {self._first + row + 1}"
                raise bad_priority(self._agent, f"the draw {name!r}", array[row, column], when)
        return arrays


def bad_priority(agent: str, draw: str, priority: float, when: str) -> UserError:
    remedy = "Give their absolute values."
    if not np.isfinite(priority):
        remedy = "If training diverged, lower --agent.learning_rate in a new run."
    return UserError(
        f"{agent} gave {draw} a priority of {priority:.3g} {when}. The last good checkpoint is "
        f"kept.\nPriorities must be finite and not negative. {remedy}"
    )
