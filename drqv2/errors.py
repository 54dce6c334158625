"""The errors that commands report in a line or two, with no traceback."""

import difflib
import re
from collections.abc import Iterable

PREEMPTED = 75  # The exit status after a signal. EX_TEMPFAIL: try again later.


class UserError(Exception):
    """A problem that you can fix, such as a wrong setting or a missing file.

    The message names the cause and the remedy. The `drqv2` command prints it without a traceback,
    and exits with status 1. A custom agent may raise it too.
    """


class DamagedFileError(UserError):
    """A stored file is missing, cut short or altered."""


class EmptyReplayError(UserError):
    """There is no window of steps to draw."""


class WorkerError(UserError):
    """An environment's process, or the replay's server, died or hung."""


class ActorsError(WorkerError):
    """The actors, or their Ray, are lost. The learner is sound, and can still be saved."""


class EvaluatorError(WorkerError):
    """The background evaluator is lost. The learner is sound, and can still be saved."""


class ControllerError(WorkerError):
    """The robot's controller has stopped. The learner is sound, and can still be saved."""


class TaskError(UserError):
    """A user's environment gave something that cannot be stored."""


class PhysicsError(Exception):
    """The simulation diverged. The step has no result, and the environment needs a reset."""


class DeviceMemoryError(UserError):
    """The device has no room for what was asked of it."""


class DivergedError(UserError):
    """Learning produced NaN or infinity."""

    def __init__(self, what: str, when: str) -> None:
        super().__init__(
            f"Training diverged: NaN or infinity in {what} by {when}. The last good "
            "checkpoint is kept.\n"
            "Start a new run with a lower --agent.learning_rate or another --seed."
        )


class Preempted(Exception):
    """A signal, such as Ctrl-C or SIGTERM, stopped `train` before the run was finished.

    The run has a checkpoint to continue from: call `train` again with `run_dir` set to its folder.
    """


def unknown_name(kind: str, name: str, known: Iterable[str], otherwise: str = "") -> UserError:
    """An error that suggests the nearest names. `otherwise` stands in for a long list of all."""
    known = sorted(known)
    spelled_out = re.sub(r"(?<![a-z])lr\b", "learning_rate", name.lower())
    spelled_out = re.sub(r"^--(total_|time)*steps$", "--frames", spelled_out)
    nearest = [each for each in known if each.endswith(f".{spelled_out.lstrip('-')}")][:3]
    nearest = nearest or difflib.get_close_matches(spelled_out, known, n=3)
    if nearest:
        return UserError(f"Unknown {kind} {name!r}. Did you mean {' or '.join(nearest)}?")
    remedy = otherwise or f"Choose from: {', '.join(known)}."
    return UserError(f"Unknown {kind} {name!r}. {remedy}")
