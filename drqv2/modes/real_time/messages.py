"""What a learner and its controller say to each other. The steps go through the journal."""

from pathlib import Path
from typing import Any, NamedTuple

from drqv2.envs.base import Traits
from drqv2.specs import Spec


class Greeting(NamedTuple):
    """The environment is open and the policy compiled. Nothing has moved."""

    spec: Spec
    renderer: str
    traits: Traits


class Start(NamedTuple):
    """Where the run stands."""

    journal: Path
    row: int
    step: int
    episode: int


class News(NamedTuple):
    stored: int  # Steps that the learner has taken from the journal.
    weights: list[Any] | None  # The policy's, unless the controller has them.
    newest_at: float  # When the learner last had no newer ones, by `time.monotonic`.


class Failure(NamedTuple):
    """It is sent once the environment is closed."""

    cause: str
