"""From arrays as people save them to the types and the layout of a store."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from drqv2.datasets.episode import Episode
from drqv2.datasets.faults import BadDataError, check_lengths, terminations_in
from drqv2.errors import UserError

_ROUNDING = 1e-5  # How far past 1 a rescaled action may land.
_MOST_CHANNELS = 4  # Of one frame. More are a stack.

ROLES = {"action": "the action", "reward": "the reward", "physics": "the simulator's state"}
ROLES |= dict.fromkeys(("discount", "is_terminal", "is_first", "step_type"), "the episodes' ends")
Arrays = Mapping[str, NDArray[Any]]


def usual_name(observation: NDArray[Any]) -> str:
    """As a run's own store would name it."""
    return "pixels" if observation.ndim > 2 else "state"


class Reading(NamedTuple):
    """What a user says of arrays, where they cannot say it themselves."""

    action_bounds: tuple[ArrayLike, ArrayLike] | None = None  # If they are not -1 and 1.
    action_leads: bool = False  # Row t's action led to observation t, whatever row 0 holds.
    reward_column: int | None = None
    keys: Sequence[str] = ()  # The observation's arrays to keep, each as KEY or KEY=NAME.
    observation: str | None = None
    image_size: int | None = None
    done: str | None = None  # What an unclear flag means: terminate, mask or ignore.
    split: str | None = None
    time_limit: int | None = None
    clip_actions: bool = False  # They were logged before the environment clipped them.

    def apply(self, columns: Arrays, starts_episode: bool = True) -> Arrays:
        action, reward = columns["action"], columns["reward"]
        if starts_episode and not self.action_leads and action.ndim and action[:1].any():
            raise BadDataError(
                "a reset's row holds an action, so each action may be the one taken from its "
                "observation. Move the actions down a row, or if row t's action does lead to "
                "observation t, add --action_leads."
            )
        if self.action_bounds is not None and action.ndim:
            action = self.rescaled(action)
            action[: int(starts_episode)] = 0
        return {
            **columns,
            "action": np.clip(action, -1, 1) if self.clip_actions else action,
            "reward": self.one_reward(reward),
        }

    def scale(self, action_size: int) -> dict[str, Any]:
        """What a store records of it, so that a policy can undo it."""
        given = (-1, 1) if self.action_bounds is None else self.action_bounds
        ends = [np.resize(np.ravel(x), action_size) for x in given]
        bounds = np.array(ends, float).T.tolist()
        return {} if bounds == [[-1, 1]] * action_size else {"action_bounds": bounds}

    def rescaled(self, action: NDArray[Any]) -> NDArray[Any]:
        if self.action_bounds is None:
            return action
        action, (low, high) = action.reshape(len(action), -1), map(np.ravel, self.action_bounds)
        if {low.size, high.size} - {1, size := action.shape[1]}:
            raise UserError(f"Give action_bounds one number each, or one for each of {size}.")
        return np.asarray((2 * action - (low + high)) / np.where(high > low, high - low, 1))

    def one_reward(self, rewards: NDArray[Any]) -> NDArray[Any]:
        if rewards.ndim != 2 or rewards.shape[1] < 2:
            return rewards
        count, column = rewards.shape[1], self.reward_column
        if (column or 0) >= count or (column is None and (rewards != rewards[:, :1]).any()):
            raise UserError(  # Or --skip_bad would leave out just the episodes that are rewarded.
                f"There are {count} rewards in each row, as for the goals of ExORL's maze. Choose "
                f"one with --reward_column, from 0 to {count - 1}, or pass write_dataset only one."
            )
        return rewards[:, column or 0]


def to_episode(observation: Arrays, columns: Arrays, first_row: int = 0) -> Episode:
    """`columns` has action and reward, and may have discount and is_terminal.

    `first_row` is where these rows lie in their file, for the messages.
    """
    seen = {f"observation {n}" if n in columns else n: array for n, array in observation.items()}
    check_lengths({name: array.shape for name, array in {**seen, **columns}.items()})
    action = _vectors("action", columns["action"], first_row)
    if (largest := np.abs(action).max()) > 1 + _ROUNDING:
        raise BadDataError(
            f"its actions reach {largest:.6g} in size, outside [-1, 1]. Rescale them, so that -1 "
            "and 1 stand for the environment's bounds, or give those as --action_bounds. If the "
            "environment clipped them, add --clip_actions."
        )
    reward = scalars("reward", columns["reward"], first_row)
    discount = scalars("discount", columns.get("discount", np.ones_like(reward)), first_row)
    if discount.min() < 0 or discount.max() > 1:
        raise BadDataError("its discounts lie outside [0, 1]. Use 1, or 0 at a termination.")
    if "is_terminal" in columns:
        terminal = scalars("is_terminal", columns["is_terminal"], first_row) != 0
        if terminal[:-1].any():
            raise BadDataError(
                f"it terminates at row {first_row + np.argmax(terminal)}, before its last. Give "
                "each episode by itself."
            )
        discount = discount * ~terminal
    for name in terminations_in(columns):
        if (lost := (scalars(name, columns[name], first_row) != 0) & (discount != 0)).any():
            raise BadDataError(
                f"{name} is set at row {first_row + np.argmax(lost)}, where the discount is not 0. "
                "Name it is_terminal if it marks terminations, and leave it out if not."
            )
    converted = {
        name: _frames(array) if array.ndim > 2 else _vectors(name, array, first_row)
        for name, array in observation.items()
    }
    return Episode(converted, np.clip(action, -1, 1), reward, discount)


def scalars(name: str, array: NDArray[Any], first_row: int = 0) -> NDArray[np.float32]:
    if array.shape[1:] not in ((), (1,)):
        raise BadDataError(f"{name} has shape {array.shape}. It needs one number in each row.")
    return _vectors(name, array, first_row)[:, 0]


def _vectors(name: str, array: NDArray[Any], first_row: int) -> NDArray[np.float32]:
    if array.ndim > 2 or not array.size:
        raise BadDataError(f"{name} has shape {array.shape}. It needs one vector in each row.")
    with np.errstate(over="ignore"):
        vectors = array.reshape(len(array), -1).astype(np.float32)
    if not (finite := np.isfinite(vectors).all(axis=1)).all():
        raise BadDataError(f"{name} is NaN or infinite at row {first_row + np.argmin(finite)}.")
    return vectors


def _frames(images: NDArray[Any]) -> NDArray[np.uint8]:
    if images.ndim != 4 or not images.size:
        raise BadDataError(
            f"its observations have shape {images.shape}. Each row needs a vector, or an image "
            "with height, width and channels."
        )
    first, middle, last = images.shape[1:]
    # The channels are beside a square, or else on the shorter of the outer axes.
    if first != middle and (middle == last or first < last):
        images = images.transpose(0, 2, 3, 1)
    return _newest_frames(_bytes(images))


def _bytes(images: NDArray[Any]) -> NDArray[np.uint8]:
    if images.dtype == np.uint8:
        return images
    low, high = images.min(), images.max()
    # Zeros and ones alone could be either black or black and white.
    if low >= 0 and high <= 255 and high != 1:
        whole = images.astype(np.uint8)
        if np.array_equal(whole, images):
            return whole
    raise BadDataError(
        f"its images are {images.dtype} of unknown range (from {low:.3g} to {high:.3g} here). "
        "Save them as uint8, from 0 to 255."
    )


def without_grey_stack(images: NDArray[Any], channels: int | None) -> NDArray[Any]:
    """[T, C, H, W], where a few grey frames could pass for one in colour.

    `channels` are those of one frame, if the file says. If not, they show by how they move.
    """
    if images.ndim != 4 or not 1 < images.shape[1] <= _MOST_CHANNELS < min(images.shape[2:]):
        return images
    shifts = np.array_equal(images[1:, :-1], images[:-1, 1:])
    return images[:, -1:] if shifts and (channels == 1 or (images != images[:1]).any()) else images


def _newest_frames(images: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Of a stack. The older ones are dropped only once they are seen to be repeats."""
    channels = images.shape[-1]
    if channels <= _MOST_CHANNELS:
        return images
    for size in (3, 1):
        if channels % size == 0 and np.array_equal(
            images[1:, ..., :-size], images[:-1, ..., size:]
        ):
            return images[..., -size:]
    raise BadDataError(
        f"its images have {channels} channels, but are not stacks of consecutive frames, oldest "
        "first. Save one frame in each row."
    )
