"""dm_control's suite and manipulation tasks."""

import contextlib
import functools
import importlib
import logging
import warnings
from types import ModuleType
from typing import TYPE_CHECKING, Any, Protocol

import dm_env
import numpy as np
from dm_env import specs
from numpy.typing import NDArray

from drqv2.envs import tasks
from drqv2.envs.base import Environment
from drqv2.envs.rendering import gl
from drqv2.envs.rendering.shifts import Shifts
from drqv2.envs.tolerance import speed_up
from drqv2.errors import PhysicsError, UserError, unknown_name
from drqv2.system.warp_runtime import start_warp

if TYPE_CHECKING:
    from drqv2.envs.rendering.stage import Stage

_RESET_ATTEMPTS = 10
_PLANE = 0  # MuJoCo's mjGEOM_PLANE.


class Renderer(Protocol):
    description: str

    def render(self, physics: Any, size: int) -> NDArray[np.uint8]: ...

    def geoms(self, physics: Any, size: int) -> NDArray[np.int32]:
        """What each pixel shows: a geom's number, -1 for the sky, or a larger one for a site."""


class DmControl(Environment):
    def __init__(
        self,
        task: str,
        renderer: str,
        camera: str = "",
        shadow_size: int = 0,
        shifts: Shifts | None = None,
    ) -> None:
        self._shifts = shifts
        gl.load_backend()
        self._diverged = importlib.import_module("dm_control.rl.control").PhysicsError
        self._failed_start: tuple[type[Exception], ...] = (self._diverged,)
        if task not in tasks.suite_tasks():
            composer = importlib.import_module("dm_control.composer")
            self._failed_start += (composer.EpisodeInitializationError,)
        # That import turns every DeprecationWarning on, and NumPy 2.5 gives dm_control one a step.
        warnings.filterwarnings("ignore", category=DeprecationWarning, module=r"dm_control\.")
        logging.getLogger("absl").addFilter(_concerns_the_user)
        if task in tasks.suite_tasks():
            self._env = _load_suite(*tasks.suite_tasks()[task])
            self._random = self._env.task.random
        else:
            manipulation = importlib.import_module("dm_control.manipulation")
            self._env = manipulation.load(tasks.manipulation_tasks()[task], seed=0)
            self._random = self._env.random_state
        self._unbounded = task.startswith("lqr")
        self.camera = _find_camera(self.physics, camera or tasks.usual_camera(task))
        self._task, self._renderer_name, self._shadow_size = task, renderer, shadow_size
        if task == "quadruped_escape":  # Its reset would make a GL context by asking for one.
            self.physics._make_rendering_contexts = lambda: None

    @functools.cached_property
    def _renderer(self) -> Renderer:
        """Started on first use, which a run from states may never come to."""
        vars(self.physics).pop("_make_rendering_contexts", None)
        if self._renderer_name == "gl":
            return gl.GLRenderer(self.physics, self.camera, self._shadow_size)
        from drqv2.envs.rendering.tracer import Tracer, can_trace

        try:
            start_warp()
        except OSError as error:
            raise UserError(
                f"Warp cannot keep what it builds ({error}).\n"
                "Set WARP_CACHE_PATH to a folder that you may write in, or use --renderer=gl."
            ) from error
        except ImportError:
            warp_renderer()  # It says what to install.
        if can_trace(self.stage.model, self.camera):
            return Tracer(self.stage, self.camera)
        renderer: Renderer = warp_renderer().WarpRenderer(self.stage, self.camera)
        return renderer

    @functools.cached_property
    def stage(self) -> "Stage":
        from drqv2.envs.rendering.stage import (
            Stage,  # It imports MuJoCo, which must wait for its backend.
        )

        return Stage(self.physics, self._source)

    def _source(self) -> tuple[str, dict[str, bytes]]:
        """The XML of a suite task, and the files that it includes."""
        domain, _ = tasks.suite_tasks()[self._task]
        module = importlib.import_module(f"dm_control.suite.{domain}")
        xml = module.make_model() if domain == "quadruped" else module.get_model_and_assets()[0]
        return xml.decode(), module.common.ASSETS

    def scene(self) -> NDArray[np.float32]:
        """All that Warp needs to draw the present moment."""
        with self._shifted():
            return self.stage.capture(self.physics)

    def _shifted(self) -> contextlib.AbstractContextManager[None]:
        shifts = self._shifts
        return shifts.applied(self.physics, self.camera) if shifts else contextlib.nullcontext()

    @property
    def physics(self) -> Any:
        return self._env.physics  # A manipulation task makes a new one at each reset.

    def seed(self, seed: int) -> None:
        self._random.seed(seed)
        if self._shifts:
            self._shifts.seed(seed)
        # The reassemble tasks shuffle this in place, which would let earlier episodes show through.
        getattr(self._env.task, "_initial_order", []).sort()

    def reset(self) -> dm_env.TimeStep:
        if self._shifts:
            self._shifts.begin_episode()
        for _ in range(_RESET_ATTEMPTS):  # Each draws a new start, so a seed still has one result.
            try:
                return self._env.reset()
            except self._failed_start as error:
                failure = error
        raise UserError(
            f"The task failed to start an episode {_RESET_ATTEMPTS} times in a row: {failure}\n"
            "Check that the versions of dm_control and MuJoCo go together."
        )

    def step(self, action: NDArray[Any]) -> dm_env.TimeStep:
        try:
            return self._env.step(action)
        except self._diverged as error:
            raise PhysicsError(str(error)) from error

    def restore(self, state: NDArray[Any], action: NDArray[Any]) -> float:
        """Puts a suite task in a saved state. Returns the reward for reaching it by `action`."""
        try:
            with self.physics.reset_context():
                self.physics.set_state(state)
                self.physics.set_control(action)  # Some tasks charge for it.
        except self._diverged as error:
            raise PhysicsError(str(error)) from error
        return float(self._env.task.get_reward(self.physics))

    def resets_change_model(self) -> bool:
        """As by moving a target. A saved state then tells only part of the scene."""
        models = set()
        for seed in range(2):
            self.seed(seed)
            self.reset()
            models.add(self.physics.model.to_bytes())
        return len(models) > 1

    def stop_observing(self) -> None:
        """For an agent that sees pixels. A suite task's states cost a fifth of its step."""
        if hasattr(self._env.task, "random"):  # A manipulation task's are not computed there.
            self._env.task.get_observation = lambda physics: {}

    def observation_spec(self) -> Any:
        return self._env.observation_spec()

    def action_spec(self) -> specs.BoundedArray:
        spec = self._env.action_spec()
        return spec.replace(minimum=-1, maximum=1) if self._unbounded else spec

    def render(self, size: int) -> NDArray[np.uint8]:
        renderer, physics = self._renderer, self.physics
        with self._shifted():
            picture = renderer.render(physics, size)
            if self._shifts:
                return self._shifts.behind(picture, physics.data.time, self._foreground)
            return picture

    def _foreground(self, size: int) -> NDArray[np.bool_]:
        model, geoms = self.physics.model, self._renderer.geoms(self.physics, size)
        floors = np.flatnonzero(model.geom_type == _PLANE)
        return ~np.isin(geoms, [-1, *floors])

    def seconds_per_step(self) -> float:
        return float(self._env.control_timestep())

    def describe_renderer(self) -> str:
        return self._renderer.description

    def close(self) -> None:
        self.physics.free()


def _concerns_the_user(record: logging.LogRecord) -> bool:
    """MuJoCo warns of deprecations in dm_control's own model files."""
    return "is deprecated and will be removed" not in record.getMessage()


def _load_suite(domain: str, task: str) -> Any:
    # The seed matters only to lqr, which draws its model from it: every instance must agree.
    arguments: dict[str, Any] = {"random": 0}
    if domain == "lqr":
        arguments["time_limit"] = 30  # It has none. This is the other tasks' 1,000 frames.
    speed_up(importlib.import_module(f"dm_control.suite.{domain}"))
    return importlib.import_module("dm_control.suite").load(domain, task, arguments)


def _find_camera(physics: Any, camera: str) -> int:
    names = [physics.model.id2name(index, "camera") for index in range(physics.model.ncam)]
    known = {name: i for i, name in enumerate(names) if name}
    known |= {str(i): i for i in range(len(names))}
    if camera not in known:
        raise unknown_name("camera", camera, known)
    return known[camera]


def warp_renderer() -> ModuleType:
    try:
        return importlib.import_module("drqv2.envs.rendering.warp_renderer")
    except ImportError as error:
        raise UserError(
            f"The warp renderer is not available ({error}).\n"
            "Run `pip install mujoco-warp`, or use --renderer=gl."
        ) from error
