"""The replay and its prefetcher, for a training loop of the user's own."""

import contextlib
import logging
import os
from pathlib import Path
from typing import Any, Self

import dm_env
import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray

from drqv2.batch import Batch
from drqv2.config.schema import ReplayConfig
from drqv2.config.settings import check_number
from drqv2.errors import EmptyReplayError, UserError
from drqv2.matching import MisfitError
from drqv2.observations import convert
from drqv2.replay.base import Position
from drqv2.replay.local import LocalReplay
from drqv2.replay.online import empty_position
from drqv2.replay.reader import checked_batch_spec
from drqv2.replay.store.manifest import Manifest
from drqv2.sampling.draws import Draws
from drqv2.specs import Spec
from drqv2.storage.atomic import lock_folder

_log = logging.getLogger(__name__)
_UNSCALE = (
    "A buffer holds an agent's actions: store spec.unscale_action(action) of an environment's."
)
_ACTIONS_WATCHED = 1000
_SOURCE = "ReplayBuffer"
_AHEAD = 8  # Batches. It is fixed, so that the number of threads does not change the draws.


class ReplayBuffer:
    """A replay buffer for your own training loop, which keeps its steps compressed on disk.

    Threads decode the next batches, and put them on the device, while your program works.

        with drqv2.ReplayBuffer("replay", spec) as buffer:
            buffer.add_reset(observation)
            buffer.add_step(action, reward, next_observation)
            transition = buffer.sample().n_step_transition(discount=0.99)

    Args:
        directory: Its folder. If a buffer was saved there, this one continues from it.
        spec: The `Spec` of the observations and actions.
        batch_size: The windows in a batch, up to 65,536.
        n_step: The steps in a window, up to 100.
        capacity: How many of the newest steps are sampled.
        streams: How many environments add steps. Each uses its own `stream`, counted from 0.
        threads: How many threads decode, up to 8. Their number does not change the batches.
        seed: The seed for sampling.

    Raises:
        UserError: A number is out of range, another buffer has the folder open, or the folder holds
            anything but a buffer with these shapes.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        spec: Spec,
        *,
        batch_size: int = 256,
        n_step: int = 1,
        capacity: int = 1_000_000,
        streams: int = 1,
        threads: int = 2,
        seed: int = 0,
    ) -> None:
        path, self._spec = Path(directory).expanduser(), spec
        self._streams = streams = check_number("streams", streams, 1)
        config = ReplayConfig(
            check_number("capacity", capacity, 1),
            lag=_AHEAD,
            prefetch_threads=check_number("threads", threads, 1, _AHEAD),
            prefetch_depth=_AHEAD,
        )
        batch_spec, seed = checked_batch_spec(batch_size, n_step), check_number("seed", seed, 0)
        path.mkdir(parents=True, exist_ok=True)
        _position_in(path, spec)  # So that a folder that is refused gets no lock file.
        with contextlib.ExitStack() as stack:
            stack.enter_context(lock_folder(path, f"{path} is in use. Close its other buffer."))
            position = _position_in(path, spec)
            self._replay = LocalReplay(
                path, position, spec, Draws.of_one(batch_spec), config, seed, streams
            )
            stack.callback(self._replay.close)
            stack.callback(self.save)
            self._closing = stack.pop_all()
        self._under_way: set[int] = set()
        self._first_actions: list[NDArray[np.float32]] = []
        self._has_clipped = False

    def add_reset(self, observation: Any, stream: int = 0) -> None:
        """Starts an episode in `stream`, with its first observation, unstacked.

        If the stream's last episode did not end, it counts as truncated. Raises UserError if the
        observation does not fit the spec, or if there is no such stream.
        """
        stream = check_number("stream", stream, 0, self._streams - 1)
        self._replay.add(stream, None, dm_env.restart(self._converted(observation)))
        self._under_way.add(stream)

    def add_step(
        self,
        action: ArrayLike,
        reward: float,
        observation: Any,
        terminated: bool = False,
        truncated: bool = False,
        stream: int = 0,
    ) -> None:
        """Adds an action, with the reward and the observation that followed it.

        Args:
            action: The agent's action, in [-1, 1]. Convert one that is in the environment's range
                with `spec.unscale_action`.
            reward: The reward for this step.
            observation: The observation after the action, unstacked.
            terminated: Whether the task is over, so that no more reward can follow.
            truncated: Whether the episode was only cut short, as by a time limit.
            stream: Which environment took the step.

        Raises:
            UserError: The stream has no episode under way, a number is not finite, or a shape does
                not fit the spec. If the spec is an environment's, an action outside [-1, 1] is
                refused too, or clipped with a warning if that is also the environment's range.
        """
        if stream not in self._under_way:
            raise UserError(f"Stream {stream} has no episode under way. Call add_reset first.")
        vector = np.asarray(action, np.float32).ravel()
        if (
            len(vector) != self._spec.action_size
            or not np.isfinite([*vector, np.float32(reward)]).all()
        ):
            raise UserError(
                f"A step needs {self._spec.action_size} finite numbers as its action, and a finite "
                f"reward, not {action!s:.60} and {reward}."
            )
        vector = self._checked_scale(vector)
        last = terminated or truncated
        kind = dm_env.StepType.LAST if last else dm_env.StepType.MID
        timestep = dm_env.TimeStep(
            kind, reward, float(not terminated), self._converted(observation)
        )
        self._replay.add(stream, vector, timestep)
        if last:
            self._under_way.remove(stream)

    def sample(self) -> Batch:
        """Returns the next random `Batch`, on the device.

        Batches are prepared ahead, so it comes from the steps that the buffer held 8 calls ago.
        Raises UserError if the buffer holds no complete window yet.
        """
        try:
            batch: Batch = _only_one(self._replay.take(1)["batch"].batch)
        except EmptyReplayError:
            raise UserError("The buffer holds no complete window yet. Add more steps.") from None
        return batch

    def save(self) -> None:
        """Commits every step so far to disk, and frees the space of those past `capacity`.

        Call it now and then, because a crash loses the steps that were added since.
        """
        self._replay.commit()
        self._replay.retain([])

    def close(self) -> None:
        """Saves, ends the threads and releases the folder. A `with` block does this for you."""
        self._closing.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _checked_scale(self, action: NDArray[np.float32]) -> NDArray[np.float32]:
        """A spec with no bounds leaves the actions' scale to its maker."""
        if self._spec.action_bounds and np.abs(action).max() > 1 + 1e-5:
            if not np.allclose(self._spec.action_bounds, (-1, 1)):
                raise UserError(f"The action {action!s:.60} is outside [-1, 1]. {_UNSCALE}")
            if not self._has_clipped:
                _log.warning(f"Actions outside [-1, 1], such as {action!s:.60}, are clipped.")
            action, self._has_clipped = np.clip(action, -1, 1), True
        if len(self._first_actions) < _ACTIONS_WATCHED:
            self._first_actions.append(action.copy())
            if len(self._first_actions) == _ACTIONS_WATCHED:
                lowest, highest = np.min(self._first_actions, 0), np.max(self._first_actions, 0)
                if self._spec.may_be_unscaled(lowest, highest) and not self._spec.may_be_unscaled(
                    -1, 1
                ):
                    _log.warning(
                        f"All actions so far lie within the environment's own bounds. {_UNSCALE}"
                    )
        return action

    def _converted(self, observation: Any) -> Any:
        try:
            return convert(observation, self._spec)
        except MisfitError as error:
            raise UserError(f"The observation {error}. It must fit the buffer's spec.") from None


def _position_in(path: Path, spec: Spec) -> Position:
    empty = empty_position(spec, {"writer": _SOURCE, "action_repeat": spec.action_repeat})
    if not any(path.glob("[!.]*")):
        return empty
    saved = Manifest.read(path)
    if saved.source.get("writer") != _SOURCE:
        raise UserError(f"{path} was not written by a ReplayBuffer. Read it with a StoreReader.")
    if (saved.observation, saved.action_size) != (spec.observation, spec.action_size):
        raise UserError(
            f"{path} holds {saved.observation} and {saved.action_size} actions, not "
            f"{spec.observation} and {spec.action_size}. Choose another folder."
        )
    batches = sum(chunk.steps for chunk in saved.chunks) << 20  # So that its draws are new ones.
    return {**empty, "store": saved.to_json(), "batches": batches}


@jax.jit
def _only_one(batches: Batch) -> Any:
    return jax.tree.map(lambda array: array[0], batches)
