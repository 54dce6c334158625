"""An episode as these formats give it, and how that becomes the rows of a store."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from drqv2.datasets.account import Account
from drqv2.datasets.conversion import Reading, to_episode
from drqv2.datasets.episode import Piece
from drqv2.datasets.faults import BadDataError
from drqv2.datasets.formats.columns import Column, choose_arrays
from drqv2.errors import UserError
from drqv2.observations import as_rgb, channels_last, is_image, resized

_PIECE_BYTES, _PIECE_ROWS = 32_000_000, 4096
_LEADS_NOWHERE = "each is an episode's last, and the files lack the observation that it led to"
Array = NDArray[Any]


class Recording(NamedTuple):
    """T steps. Each column has T + 1 rows, or T if it `lacks_last`."""

    observation: Mapping[str, Column]  # A lone array's key is "".
    action: Array
    reward: Array | None
    discount: Array  # 0 where the task has terminated.
    share: float  # Of its dataset, for the progress bar.
    lacks_last: bool = False
    bounds: tuple[Any, Any] | None = (-1, 1)  # Of the actions, if the format knows them.
    facts: Mapping[str, Any] = {}


def with_dones(
    recording: Recording, dones: Array, name: str, how: Reading, account: Account
) -> Recording:
    """For flags that may mark a success, or only the end of an episode."""
    if not (dones := np.ravel(dones) != 0).any() or how.done == "ignore":
        return recording
    if how.done is None:
        raise UserError(
            f"It is unclear what `{name}` means in these files. Give --done=terminate to end an "
            "episode there, --done=mask to stop only the bootstrap, or --done=ignore."
        )
    recording = recording._replace(discount=recording.discount * ~dones)
    if how.done == "mask" or (steps := int(dones.argmax()) + 1) == len(dones):
        return recording
    account.drop(len(dones) - steps, "they come after their episode's termination")
    reward = None if recording.reward is None else recording.reward[:steps]
    cut = {"action": recording.action[:steps], "discount": recording.discount[:steps]}
    return recording._replace(**cut, reward=reward, lacks_last=False)  # type: ignore[arg-type]


def seen_bounds(recordings: Iterable[Recording]) -> tuple[Array, Array]:
    low, high = np.array(np.inf), np.array(-np.inf)
    for actions in (_actions(each) for each in recordings if len(each.action)):
        low, high = np.fmin(low, actions.min(axis=0)), np.fmax(high, actions.max(axis=0))
    return low - (low == high), high + (low == high)  # A number that never changes becomes 0.


def pieces_of(recordings: Iterable[Recording], how: Reading, account: Account) -> Iterator[Piece]:
    for number, recording in enumerate(recordings):
        steps = len(recording.action)
        if steps and recording.lacks_last and recording.discount[-1]:
            steps -= 1
            paid = recording.reward is not None and bool(recording.reward[-1].any())
            account.drop(1, _LEADS_NOWHERE + ", though it has a reward" * paid)
        try:
            yield from _pieces(recording, steps, how, account) if steps else ()
        except BadDataError as error:
            raise BadDataError(f"in episode {number}, {error}") from None


def _pieces(recording: Recording, steps: int, how: Reading, account: Account) -> Iterator[Piece]:
    layout, action = choose_arrays(recording.observation, how, account), _actions(recording)
    bounds = recording.bounds if how.action_bounds is None else how.action_bounds
    if bounds is None:
        raise UserError(
            "These files do not say what range their actions have. Give --action_bounds=LOW,HIGH, "
            "or --action_bounds=seen for the least and the most in the data."
        )
    reward = np.zeros(len(action)) if recording.reward is None else recording.reward
    if not len(action) == len(reward) == len(recording.discount):
        raise BadDataError("its actions, rewards and flags differ in length.")
    scaled = Reading(bounds).rescaled(action)
    columns = {
        "action": np.clip(scaled, -1, 1) if how.clip_actions else scaled,
        "reward": how.one_reward(reward),
        "discount": recording.discount,
    }
    columns = {name: np.insert(x, 0, name == "discount", axis=0) for name, x in columns.items()}
    facts = {**recording.facts, "keys": {n: list(keys.values()) for n, keys in layout.items()}}
    if len(parts := layout.get("state", {})) > 1:
        facts["sizes"] = {
            name: math.prod(recording.observation[k].shape) for k, name in parts.items()
        }
    facts |= {"no_rewards": True} if recording.reward is None else {}
    facts |= Reading(bounds).scale(action.shape[1])
    streams = {
        key: _rows(key, recording.observation[key], steps + 1, recording.lacks_last, how)
        for keys in layout.values()
        for key in keys
    }
    width = sum(math.prod(recording.observation[key].shape) for key in streams)
    size = min(max(_PIECE_BYTES // width, 1), _PIECE_ROWS)
    for start in range(0, steps + 1, size):
        stop = min(start + size, steps + 1)
        read = {
            key: np.array(list(itertools.islice(x, stop - start))) for key, x in streams.items()
        }
        observation = {
            name: np.concatenate([read[key] for key in keys], axis=-1)
            for name, keys in layout.items()
        }
        rows = to_episode(observation, {n: x[start:stop] for n, x in columns.items()}, start)
        share = recording.share * (stop - start) / (steps + 1)
        yield Piece(rows._replace(source=facts), start > 0, stop > steps, share, is_ready=True)


def _actions(recording: Recording) -> Array:
    if recording.action.dtype.kind != "f":
        raise BadDataError("its actions are discrete. These agents need continuous ones.")
    return recording.action.reshape(len(recording.action), -1).astype(np.float64)


def _rows(key: str, column: Column, count: int, lacks_last: bool, how: Reading) -> Iterator[Array]:
    """After a termination, the observation before it stands in for one that is missing."""
    rows, row = iter(column.rows()), None
    for index in range(count):
        if (found := next(rows, None)) is not None:
            row = found
        elif row is None or not (lacks_last and index == count - 1):
            raise BadDataError(f"{key or 'its observation'} ends at row {index} of {count}.")
        if row.shape != column.shape:
            raise BadDataError(f"{key} has shape {row.shape} at row {index}, not {column.shape}.")
        if not is_image(column.shape, column.dtype):
            yield row.ravel()
        elif how.image_size:
            yield resized(as_rgb(row), how.image_size, how.image_size)
        else:
            yield channels_last(row)
