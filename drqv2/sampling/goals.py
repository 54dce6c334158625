"""What a replay needs of a task with goals, to give a step another goal."""

from collections.abc import Callable
from typing import Any, NamedTuple

from numpy.typing import NDArray

from drqv2.specs import Part

Goal = NDArray[Any]  # [N, G]


class Goals(NamedTuple):
    achieved: Part
    desired: Part
    # The reward of each pair, and whether it ends an episode, or None if the task does not say.
    judge: Callable[[Goal, Goal], tuple[NDArray[Any], NDArray[Any] | None]]
    share: float  # Of the windows, that get another goal.
