"""What the learner and its actors say to each other. Ray carries it as bytes."""

import pickle
from typing import Any, NamedTuple

import numpy as np
import zstandard
from numpy.typing import NDArray

from drqv2.errors import UserError
from drqv2.replay.base import Extras
from drqv2.specs import Spec
from drqv2.training.source import Episode

Row = tuple[int, NDArray[np.float32] | None, Any, Extras]  # The arguments of `Replay.add`.


class Recipe(NamedTuple):
    """Makes an actor."""

    number: int
    settings: dict[str, Any]  # Dotted, since a user's config class cannot be imported yet.
    episodes: list[int]  # The number of each environment's first.
    variables: dict[str, str]  # Those that a child of the run would inherit from it.


class Greeting(NamedTuple):
    """The answer to a recipe."""

    spec: Spec
    renderer: str


class Order(NamedTuple):
    """Asks for one rollout."""

    step: int  # How far the learner has come, for the agent's schedules.
    version: int  # Of the policy to act with: the number of updates that it has had.


class Round(NamedTuple):
    """One step in each of an actor's environments. They are numbered across all actors."""

    rows: list[Row]
    ended: list[Episode]
    physics_errors: int


class Rollout(NamedTuple):
    rounds: list[Round]
    version: int
    seconds: float  # Since the actor's last rollout,
    stages: dict[str, float]  # and where they went.


class Failure(NamedTuple):
    cause: str
    fatal: type[UserError] | None = None  # What to raise, if another try would not help.


def encode(message: Greeting | Rollout | Failure) -> bytes:
    """As one stream, so that each image is compressed against those before it."""
    return zstandard.compress(pickle.dumps(message, pickle.HIGHEST_PROTOCOL), 1)


def decode(data: bytes) -> Greeting | Rollout | Failure:
    message: Greeting | Rollout | Failure = pickle.loads(zstandard.decompress(data))
    return message
