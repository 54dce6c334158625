"""A dataset from a user's own arrays."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from drqv2.config.settings import check_number
from drqv2.envs.tasks import canonical_task
from drqv2.errors import UserError
from drqv2.replay.datasets.conversion import to_episode, usual_name
from drqv2.replay.datasets.episode import Episode
from drqv2.replay.datasets.faults import BadDataError, check_present
from drqv2.replay.datasets.writer import new_dataset

_COLUMNS = ("action", "reward", "discount", "is_terminal")


def write_dataset(
    directory: str | os.PathLike[str],
    episodes: Iterable[Mapping[str, Any]],
    *,
    task: str | None = None,
    action_repeat: int | None = None,
) -> None:
    """Writes a new dataset, whole or not at all. Episodes are taken one at a time.

    Each has `observation`, `action` and `reward`, and may have `discount` or `is_terminal`. Row 0
    is the reset, and row t has the action that led to observation t.
    """
    with new_dataset(Path(directory).expanduser(), stated_source(task, action_repeat)) as dataset:
        for number, arrays in enumerate(episodes):
            try:
                dataset.add(_converted(arrays))
            except BadDataError as error:
                raise UserError(f"Episode {number}: {error}") from None


def stated_source(task: str | None, action_repeat: int | None) -> dict[str, Any]:
    """A store's `source`, from what a user says of episodes that were played elsewhere."""
    source: dict[str, Any] = {"task": canonical_task(task)} if task else {}
    if action_repeat is not None:
        source["action_repeat"] = check_number("action_repeat", action_repeat, 1, 1000)
    return source


def _converted(arrays: Mapping[str, Any]) -> Episode:
    if not isinstance(arrays, Mapping):
        raise BadDataError(f"it is a {type(arrays).__name__}. Give a list of dicts of arrays.")
    check_present(("observation", "action", "reward"), arrays)
    if isinstance(seen := arrays["observation"], Mapping):
        observation = {name: _numbers(name, value) for name, value in seen.items()}
    else:
        array = _numbers("observation", seen)
        observation = {usual_name(array): array}
    if not all(isinstance(name, str) for name in observation):
        raise BadDataError("its observation's names are not all text.")
    if not observation:
        raise BadDataError("its observation is empty.")
    return to_episode(observation, {c: _numbers(c, arrays[c]) for c in _COLUMNS if c in arrays})


def _numbers(name: str, value: Any) -> NDArray[Any]:
    """A copy, since the caller may fill the same array with the next episode."""
    try:
        array = np.array(value)
    except ValueError:
        raise BadDataError(f"the rows of {name} differ in shape.") from None
    if array.dtype.kind not in "biuf":
        raise BadDataError(f"{name} holds {array.dtype}. Give plain numbers.")
    return array
