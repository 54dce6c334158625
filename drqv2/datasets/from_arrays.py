"""A dataset from a user's own arrays."""

import logging
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from drqv2.config.settings import check_number
from drqv2.datasets.conversion import Reading, to_episode, usual_name
from drqv2.datasets.episode import Episode
from drqv2.datasets.faults import BadDataError, check_present, terminations_in
from drqv2.datasets.writer import new_dataset
from drqv2.envs.tasks import canonical_task
from drqv2.errors import UserError
from drqv2.matching import plain_name
from drqv2.specs import PRIVILEGED, is_privileged

_log = logging.getLogger(__name__)
_COLUMNS = ("action", "reward", "discount", "is_terminal")


def write_dataset(
    directory: str | os.PathLike[str],
    episodes: Iterable[Mapping[str, Any]],
    *,
    task: str | None = None,
    action_repeat: int | None = None,
    action_bounds: tuple[ArrayLike, ArrayLike] | None = None,
    action_leads: bool = False,
) -> None:
    """Writes episodes from your own arrays as a new dataset, which `--dataset` can train on.

        episode = {
            "observation": np.zeros((501, 84, 84, 3), np.uint8),
            "action": np.zeros((501, 6)),
            "reward": np.zeros(501),
        }
        drqv2.write_dataset("data/mine", [episode], task="walker_walk", action_repeat=2)

    An episode of T steps has T + 1 rows. Row 0 is the reset, and row t has the action that led to
    observation t, with its reward. The dataset is written whole or not at all.

    Args:
        directory: The folder to create.
        episodes: A list or a generator of dicts, which are read one at a time. Each has
            `observation`, `action` and `reward`, and may have `discount` or `is_terminal` to mark a
            termination. `observation` is uint8 images, vectors, or a dict of those.
        task: The task that the episodes come from, if you know it.
        action_repeat: The frames for which each action was held, if you know it.
        action_bounds: (low, high), if the actions are not already scaled to [-1, 1].
        action_leads: Confirms that the rows are in the order above, although row 0 holds an action.

    Raises:
        UserError: The folder is taken, or an argument or an episode is faulty.
    """
    source = stated_source(task, action_repeat, action_bounds)
    how, unused = Reading(action_bounds, action_leads=True), set[str]()
    with new_dataset(Path(directory).expanduser(), source) as dataset:
        for number, arrays in enumerate(episodes):
            try:
                episode, actions = _converted(arrays, how)
                if actions[0].any() and not action_leads:
                    raise BadDataError(
                        "row 0 holds an action, so each action may be the one taken from its "
                        "observation. Put a row of zeros first, or if row t's action does lead to "
                        "observation t, pass action_leads=True."
                    )
                unused |= set(map(str, arrays)) - {
                    "observation",
                    *_COLUMNS,
                    *terminations_in(arrays),
                }
                dataset.add(
                    episode._replace(
                        source={**episode.source, **how.scale(episode.action.shape[1])}
                    )
                )
            except BadDataError as error:
                raise UserError(f"Episode {number}: {error}") from None
    if unused:
        _log.warning(f"Left out {', '.join(sorted(unused)):.300}: a store has no place for it.")


def stated_source(
    task: str | None, action_repeat: int | None, action_bounds: Any = None
) -> dict[str, Any]:
    """A store's `source`, from what a user says of episodes that were played elsewhere."""
    source: dict[str, Any] = {"task": canonical_task(task)} if task else {}
    if action_repeat is not None:
        source["action_repeat"] = check_number("action_repeat", action_repeat, 1, 1000)
    if action_bounds is not None:
        try:
            low, high = (np.asarray(bound, float) for bound in action_bounds)
            sound = (np.isfinite(high - low) & (low < high)).all()
        except (TypeError, ValueError):
            sound = False
        if not sound:
            raise UserError(
                f"action_bounds must be finite, low and then high, not {action_bounds!r:.80}."
            )
        source["scaled_actions"] = True
    return source


def _converted(arrays: Mapping[str, Any], how: Reading) -> tuple[Episode, NDArray[Any]]:
    """Also returns the actions as they were given."""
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
    hidden = {
        name: observation.pop(name)
        for name in sorted(filter(is_privileged, observation), key=plain_name)  # As a task's are.
    }
    if not observation:
        raise BadDataError(
            "its observation is empty" + ", but for privileged keys" * bool(hidden) + "."
        )
    wanted = (*_COLUMNS, *terminations_in(arrays))
    columns = {name: _numbers(name, arrays[name]) for name in wanted if name in arrays}
    episode = _with_one_state(to_episode(observation, how.apply(columns)))
    for_critic = {
        name: to_episode({"x": array}, how.apply(columns)).observation["x"]
        for name, array in hidden.items()
    }
    return _with_privileged(episode, for_critic), columns["action"]


def _with_privileged(episode: Episode, arrays: Mapping[str, NDArray[Any]]) -> Episode:
    if not (vectors := {name: array for name, array in arrays.items() if array.ndim == 2}):
        return episode
    # One that is joined already says nothing of its parts.
    names = {PRIVILEGED: [*map(plain_name, vectors)]} if [*vectors] != [PRIVILEGED] else {}
    return episode._replace(
        observation=episode.observation | {PRIVILEGED: np.hstack([*vectors.values()])},
        source={**episode.source, "keys": episode.source.get("keys", {}) | names},
    )


def _with_one_state(episode: Episode) -> Episode:
    """Vectors with no image beside them are joined, as an environment's are."""
    arrays = episode.observation
    if len(arrays) < 2 or any(array.is_image for array in episode.layout.values()):
        return episode
    sizes = {plain_name(name): array.shape[1] for name, array in arrays.items()}
    if len(sizes) < len(arrays):
        raise BadDataError("two of its observation's names differ only in their marks. Rename one.")
    source = {"keys": {"state": list(sizes)}, "sizes": sizes}
    return episode._replace(observation={"state": np.hstack([*arrays.values()])}, source=source)


def _numbers(name: str, value: Any) -> NDArray[Any]:
    """A copy, since the caller may fill the same array with the next episode."""
    try:
        array = np.array(value)
    except ValueError:
        raise BadDataError(f"the rows of {name} differ in shape.") from None
    if array.dtype.kind not in "biuf":
        raise BadDataError(f"{name} holds {array.dtype}. Give plain numbers.")
    return array
