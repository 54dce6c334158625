"""Puts ExORL's simulator states back into a task, for that task's rewards and pictures."""

import functools
import logging
import math
from typing import Any

import numpy as np

from drqv2.datasets.episode import Episode, Piece
from drqv2.datasets.faults import BadDataError
from drqv2.envs import tasks
from drqv2.envs.control import DmControl
from drqv2.errors import PhysicsError, UserError
from drqv2.specs import Spec

_log = logging.getLogger(__name__)
_IMAGE_SIZE = 84


class Resimulation:
    """Makes of each piece what the import's flags ask for. None stands for a flag not given."""

    def __init__(
        self,
        source: dict[str, Any],
        observation: str | None,
        image_size: int | None,
        renderer: str | None,
    ) -> None:
        self._task, self._repeat = source.get("task", ""), source.get("action_repeat", 1)
        self._observation, self._size = observation, image_size or _IMAGE_SIZE
        self._told_how_to_draw, self._warned = bool(image_size or renderer), False
        self._told_renderer = bool(renderer)
        self._renderer = tasks.choose_renderer(renderer or "gl", self._task or "no task", False)

    def __call__(self, piece: Piece) -> Episode:
        if piece.is_ready and not self._told_renderer:
            return piece.rows
        if self._told_how_to_draw and self._observation != "pixels":
            raise UserError("--image_size and --renderer are for --observation=pixels. Add that.")
        if any(array.is_image for array in piece.rows.layout.values()):
            if self._observation == "state" or self._told_how_to_draw:
                raise UserError(
                    "These files hold images, which are stored as they are. Leave out "
                    "--observation, --image_size and --renderer."
                )
            return piece.rows
        if self._observation == "pixels" and piece.physics is None:
            raise BadDataError("it holds neither images nor `physics` to render them from.")
        if piece.physics is None and self._task and not self._warned:
            self._warned = True
            _log.warning("Files without `physics` keep their own rewards, whatever --task says.")
        if piece.physics is None:
            return piece.rows
        if self._env is None:
            return piece.rows._replace(source={"collectors_rewards": True})
        return self._resimulated(self._env, piece.rows, piece.physics)

    def close(self) -> None:
        if env := vars(self).get("_env"):
            env.close()

    @functools.cached_property
    def _env(self) -> DmControl | None:
        """None if the states cannot be put back, and need not be. Only ExORL's files come here."""
        task, draws = self._task, self._observation == "pixels"
        if not task and draws:
            raise UserError("Rendering needs the task. Give one, such as --task=walker_walk.")
        if not task:
            _log.warning(
                "The files' own rewards are kept, which are those of the task that collected them. "
                "--task computes another's."
            )
            return None
        env = DmControl(task, self._renderer) if task in tasks.suite_tasks() else None
        if env is None:
            cause = f"{task} is not in dm_control's suite"
        elif env.resets_change_model():
            cause = f"{task} draws a goal or a scene for each episode, which `physics` omits"
        elif task.startswith("dog"):
            cause = f"the reward of {task} reads contact forces, which `physics` omits"
        elif self._repeat != 1:
            cause = f"`physics` omits the frames within a step of --action_repeat={self._repeat}"
        else:
            return env
        if env is not None:
            env.close()
        if draws:
            raise UserError(f"Cannot render these episodes: {cause}. Import their states instead.")
        _log.warning(f"The files' own rewards are kept: {cause}.")
        return None

    def _resimulated(self, env: DmControl, episode: Episode, states: Any) -> Episode:
        self._check_sizes(env, episode, states)
        limits = env.action_spec()
        bounds = np.broadcast_arrays(limits.minimum, limits.maximum, episode.action[0])[:2]
        spec = Spec({}, episode.action.shape[1], action_bounds=tuple(zip(*bounds, strict=True)))
        rewards, frames = np.zeros_like(episode.reward), []
        for row, (state, action) in enumerate(zip(states, episode.action, strict=True)):
            try:
                rewards[row] = env.restore(state, spec.scale_action(action))
            except PhysicsError as error:
                raise BadDataError(f"physics is not a valid state at row {row}.") from error
            if self._observation == "pixels":
                frames.append(env.render(self._size))
        source: dict[str, Any] = {"action_repeat": 1}  # Each reward is that of one frame.
        if frames:
            source |= {"camera": tasks.usual_camera(self._task), "renderer": self._renderer}
            episode = episode._replace(observation={"pixels": np.stack(frames)})
        return episode._replace(reward=rewards, source=source)

    def _check_sizes(self, env: DmControl, episode: Episode, states: Any) -> None:
        def described(*shapes: tuple[int, ...]) -> str:
            sizes = ("x".join(map(str, shape)) or "1" for shape in shapes)
            return "physics {}, state {}, action {}".format(*sizes)

        found = (
            array.shape[1:] for array in (states, episode.observation["state"], episode.action)
        )
        size = sum(math.prod(array.shape) for array in env.observation_spec().values())
        held = described(*found)
        needed = described(env.physics.get_state().shape, (size,), env.action_spec().shape)
        if held != needed:
            raise BadDataError(
                f"it holds {held}, but {self._task} has {needed}. Choose a --task of its domain."
            )
        if not (finite := np.isfinite(states).all(axis=1)).all():
            raise BadDataError(f"physics is NaN or infinite at row {np.argmin(finite)}.")
