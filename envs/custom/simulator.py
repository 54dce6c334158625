"""Makes a user's environment, and turns all that it gives into plain arrays and numbers.

This module and all that it imports also run under --env.python: Python 3.10, with NumPy alone.
"""

import gc
import inspect
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from drqv2.envs.custom.goals import GOAL_KEYS, Judgement, judgement
from drqv2.envs.custom.interfaces import Leaf, interface_to
from drqv2.envs.custom.registered import make_registered, names_an_id
from drqv2.envs.custom.values import Origin, as_number, logged_numbers
from drqv2.envs.custom.watch import Watch
from drqv2.envs.link import serve
from drqv2.envs.rendering.egl_device import prefer_egl
from drqv2.errors import PhysicsError, TaskError, UserError
from drqv2.observations import flattened
from drqv2.system.processes import follow_parent, shrug_off_signals
from drqv2.system.secrets import keeping_secrets, revealed
from drqv2.system.user_code import find, keeping_the_traceback

Leaves = dict[str, NDArray[Any]]
_SIGNS_OF_NO_GL = ("gladloadgl", "opengl", "egl_", "egl ", "glfw")


class Description(NamedTuple):
    leaves: dict[str, Leaf]  # The observation's.
    actions: Leaf
    can_render: bool
    takes_camera: bool
    seconds_per_frame: float
    objectives: int
    time_limit: int
    action_repeat: int
    in_jax: bool
    flaw: str


class Step(NamedTuple):
    observation: Leaves
    reward: float | list[float] | str  # Text, if it is neither a number nor a vector.
    discount: float | str
    last: bool
    values: dict[Origin, float]
    restarted: bool  # The scene is already the next episode's,
    recovered: bool  # but `observation` is still this one's last.
    correction: tuple[str, NDArray[Any]] | None  # A key of the info, and the action that it holds.


class Simulator:
    def __init__(self, task: str, arguments: Mapping[str, Any], camera: str) -> None:
        prefer_egl()
        with keeping_the_traceback():
            self._env = make_task(task, arguments)
            try:
                self._interface = face = interface_to(self._env, task, camera)
                self._watch = Watch(self._env)
            except BaseException:
                self.close()
                raise
        self.description = Description(
            leaves=face.leaves,
            actions=face.actions,
            can_render=face.can_render,
            takes_camera=face.takes_camera,
            seconds_per_frame=face.seconds_per_frame,
            objectives=face.objectives,
            time_limit=face.time_limit,
            action_repeat=face.action_repeat,
            in_jax=face.in_jax,
            flaw=self._watch.flaw,
        )

    def reset(self, seed: int | None) -> Leaves:
        with keeping_the_traceback(), self._watch.generators():
            return self._leaves(self._interface.reset(seed))

    def step(self, action: NDArray[Any]) -> Step:
        try:
            with keeping_the_traceback(), self._watch.generators(), self._watch.restarts():
                result = self._interface.step(action)
        except Exception as error:
            control = sys.modules.get("dm_control.rl.control")
            if control and isinstance(error, control.PhysicsError):
                raise PhysicsError(str(error)) from error
            raise
        leaves = self._leaves(result.observation)
        reward, discount = _reward(result.reward), _number_or_text(result.discount)
        restarted = result.last and (self._watch.ended_in_a_restart() or result.recovered)
        values = logged_numbers(result.info, leaves)
        ending = result.last, values, restarted, result.recovered
        return Step(leaves, reward, discount, *ending, _correction(result.info))

    def render(self, size: int) -> NDArray[Any]:
        try:
            with keeping_the_traceback():
                return _as_array(self._interface.render(size))
        except Exception as error:
            cause = " ".join(str(error).split())
            if isinstance(error, UserError) or not any(s in cause.lower() for s in _SIGNS_OF_NO_GL):
                raise
            raise UserError(
                f"The environment cannot render with OpenGL ({cause:.150}).\n"
                "`drqv2 doctor` says how to install EGL, and MUJOCO_GL chooses another backend."
            ) from error

    def judge_goals(self, achieved: NDArray[Any], desired: NDArray[Any]) -> Judgement:
        """Of flat goals, [N, G] each."""
        leaves = self._interface.leaves
        pairs = [
            x.reshape(-1, *leaves[key].shape)
            for key, x in zip(GOAL_KEYS, (achieved, desired), strict=True)
        ]
        with keeping_the_traceback():
            return judgement(self._env, *pairs)

    def close(self) -> None:
        if hasattr(self._env, "close"):
            with keeping_the_traceback():
                self._env.close()
        # Collected later, its renderer would free textures in the next instance's GL context.
        vars(self).update(_env=None, _interface=None, _watch=None)
        gc.collect()

    def _leaves(self, observation: Any) -> Leaves:
        found = flattened(observation, self._interface.leaves)
        return {name: _as_array(value) for name, value in found.items()}


def _correction(info: Mapping[Any, Any]) -> tuple[str, NDArray[Any]] | None:
    """As HIL-SERL reports one, or as gym-hil and LeRobot do."""
    info = {getattr(key, "value", key): value for key, value in info.items()}  # LeRobot has enums.
    if (action := info.get("intervene_action")) is not None:
        return "intervene_action", _as_array(action)
    if "teleop_action" in info and "is_intervention" not in info:
        raise TaskError(
            "The environment's info has teleop_action, and no is_intervention to say whether it "
            "was carried out."
        )
    if as_number(info.get("is_intervention")):
        return "teleop_action", _as_array(info.get("teleop_action"))
    return None


def _reward(value: Any) -> float | list[float] | str:
    if (number := as_number(value)) is not None:
        return number
    if (vector := _as_array(value)).ndim == 1 and len(vector) > 1:
        return [float(each) for each in vector]
    return _number_or_text(value)


def _number_or_text(value: Any) -> float | str:
    return f"{value!s:.40}" if (number := as_number(value)) is None else number


def _as_array(value: Any) -> NDArray[Any]:
    """Whatever is not numbers becomes text."""
    try:
        if (array := np.asarray(value)).dtype.kind in "biuf":
            return array
    except (TypeError, ValueError, RuntimeError):  # Ragged, or on a GPU.
        pass
    return np.array(type(value).__name__)


def make_task(task: str, arguments: Mapping[str, Any]) -> Any:
    arguments = revealed(arguments)  # A copy, since a factory may change them.
    with keeping_secrets():
        return _made(task, arguments)


def _made(task: str, arguments: dict[str, Any]) -> Any:
    if names_an_id(task):
        return make_registered(task, arguments)
    factory = find(task)
    try:
        inspect.signature(factory).bind(**arguments)
    except TypeError as error:
        raise UserError(
            f"Cannot call {task}: {error}.\nIt should be a function or a class, whose arguments "
            "are given as --env.arguments.NAME=VALUE."
        ) from None
    return factory(**arguments)


def main() -> None:
    """Serves a ForeignSimulator."""

    def make(*recipe: Any) -> tuple[Simulator, Description]:
        simulator = Simulator(*recipe)
        return simulator, simulator.description

    (pipe,) = follow_parent()
    shrug_off_signals()
    serve(int(pipe), make)
