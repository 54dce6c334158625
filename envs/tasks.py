"""The names of the tasks, and which renderer draws each."""

import functools
import importlib
from collections.abc import Callable

from drqv2.config.paper_tasks import PAPER_TASKS
from drqv2.envs.base import Environment
from drqv2.envs.counting import Counting
from drqv2.envs.custom.registered import full_id, looks_like_id
from drqv2.envs.rendering import gl
from drqv2.errors import UserError, unknown_name

FAKE_TASKS: dict[str, Callable[[], Environment]] = {"counting": Counting}  # They draw themselves.

WARP_TASKS = tuple(sorted(PAPER_TASKS))  # Tests hold each against GL.


@functools.cache
def suite_tasks() -> dict[str, tuple[str, str]]:
    """Our name -> dm_control's domain and task."""
    gl.load_backend()
    pairs = importlib.import_module("dm_control.suite").ALL_TASKS
    return {"_".join(pair).removeprefix("ball_in_"): pair for pair in pairs}


@functools.cache
def manipulation_tasks() -> dict[str, str]:
    """Our name -> dm_control's variant that renders nothing itself."""
    gl.load_backend()
    names = importlib.import_module("dm_control.manipulation").ALL
    return {name.removesuffix("_features"): name for name in names if name.endswith("_features")}


def all_tasks() -> list[str]:
    return [*suite_tasks(), *manipulation_tasks(), *FAKE_TASKS]


def is_custom_task(name: str) -> bool:
    """A user's module:factory, or a Gymnasium id."""
    return ":" in name or looks_like_id(name)


def is_dm_control(name: str) -> bool:
    """The name is empty for a run on a dataset that has no task."""
    return bool(name) and not (name in FAKE_TASKS or is_custom_task(name))


def canonical_task(name: str) -> str:
    """Our name for a task, given ours or dm_control's."""
    if not is_dm_control(name):
        return name
    ours = name.removeprefix("ball_in_").removesuffix("_vision")
    if ours in suite_tasks() or ours in manipulation_tasks():
        return ours
    if registered := full_id(name):
        return registered
    otherwise = (
        "`drqv2 doctor --tasks` lists ours. Your own is module:factory, or an id like Pendulum-v1."
    )
    raise unknown_name("task", name, all_tasks(), otherwise)


def usual_camera(task: str) -> str:
    """The one that the paper uses."""
    if not is_dm_control(task):
        return ""
    if task in suite_tasks():
        return "2" if task.startswith("quadruped") else "0"
    return "front_close"


def choose_renderer(renderer: str, task: str, prefer_warp: bool) -> str:
    """Resolves "auto", and refuses Warp where it is not known to show what GL shows."""
    if renderer == "auto":
        return "warp" if prefer_warp and task in (*WARP_TASKS, *FAKE_TASKS) else "gl"
    if renderer != "gl" and is_custom_task(task):
        raise UserError(f"{task} draws its own images. Leave out --renderer.")
    if renderer != "gl" and task not in (*WARP_TASKS, *FAKE_TASKS):
        raise UserError(
            f"The warp renderer does not support {task}: it may not show what GL shows there.\n"
            "Use --renderer=gl, or a task marked warp in `drqv2 doctor --tasks`."
        )
    return renderer
