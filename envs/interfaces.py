"""A user's dm_env or Gymnasium environment, behind one interface."""

import importlib
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from drqv2.errors import TaskError, UserError
from drqv2.observations import flattened
from drqv2.user_code import import_module

_USUAL_SECONDS_PER_FRAME = 1 / 30
_PHYSICS_IMAGE_SIZE = 480  # The largest square that MuJoCo's default buffer holds.


class Result(NamedTuple):
    observation: Any
    reward: Any
    discount: Any
    last: bool
    info: Mapping[str, Any]


class Interface(Protocol):
    leaves: dict[str, Any]  # The observation's, each with a `shape` and a `dtype`.
    actions: Any  # With a `shape` and a `dtype`.
    bounds: tuple[Any, Any] | None
    can_render: bool
    seconds_per_frame: float

    def reset(self, seed: int | None) -> Any: ...
    def step(self, action: Any) -> Result: ...
    def render(self, size: int) -> Any: ...


def interface_to(env: Any, task: str, camera: str) -> Interface:
    gymnasium = sys.modules.get("gymnasium")
    if gymnasium and isinstance(env, gymnasium.Env):
        return Gymnasium(env)
    if all(hasattr(env, name) for name in ("observation_spec", "action_spec", "reset", "step")):
        return DmEnv(env, camera)
    raise UserError(
        f"{task} returned a {type(env).__module__}.{type(env).__name__}. "
        "It should return one dm_env.Environment or gymnasium.Env."
    )


class DmEnv:
    def __init__(self, env: Any, camera: str) -> None:
        self._env, self._camera = env, int(camera) if camera.isdecimal() else camera or 0
        self.leaves, self.actions = flattened(env.observation_spec()), env.action_spec()
        bounded = hasattr(self.actions, "minimum")
        self.bounds = (self.actions.minimum, self.actions.maximum) if bounded else None
        self.can_render = hasattr(env, "render") or hasattr(env, "physics")
        timed = hasattr(env, "control_timestep")
        self.seconds_per_frame = env.control_timestep() if timed else _USUAL_SECONDS_PER_FRAME

    def reset(self, seed: int | None) -> Any:
        env = self._env
        # dm_env has no way to seed. These are the usual one, and dm_control's two.
        task = getattr(env, "task", None)
        owners: list[Any] = [env, getattr(env, "random_state", None), getattr(task, "random", None)]
        seeders = [owner.seed for owner in owners if callable(getattr(owner, "seed", None))]
        if seed is not None and seeders:
            seeders[0](seed)
        return self._checked(env.reset()).observation

    def step(self, action: Any) -> Result:
        timestep = self._checked(self._env.step(action))
        return Result(timestep.observation, timestep.reward, timestep.discount, timestep.last(), {})

    def render(self, size: int) -> Any:
        if hasattr(self._env, "render"):
            return self._env.render()
        size = min(size, _PHYSICS_IMAGE_SIZE)
        return self._env.physics.render(size, size, self._camera)

    def _checked(self, timestep: Any) -> Any:
        if not hasattr(timestep, "step_type"):
            raise TaskError(f"The environment gave a {type(timestep).__name__}, not a TimeStep.")
        return timestep


class Gymnasium:
    def __init__(self, env: Any) -> None:
        self._env, self.actions = env, env.action_space
        self.leaves = flattened(_as_plain_nest(env.observation_space))
        self.bounds = (
            (self.actions.low, self.actions.high) if hasattr(self.actions, "low") else None
        )
        self.can_render = env.render_mode == "rgb_array"
        rate = env.metadata.get("render_fps")
        self.seconds_per_frame = 1 / rate if rate else _USUAL_SECONDS_PER_FRAME

    def reset(self, seed: int | None) -> Any:
        return _sized(self._env.reset(seed=seed), "reset", "observation, info")[0]

    def step(self, action: Any) -> Result:
        names = "observation, reward, terminated, truncated, info"
        seen, reward, terminated, truncated, info = _sized(self._env.step(action), "step", names)
        return Result(
            seen, reward, float(not terminated), bool(terminated or truncated), info or {}
        )

    def render(self, size: int) -> Any:
        try:
            return self._env.render()
        except sys.modules["gymnasium"].error.DependencyNotInstalled as error:
            raise UserError(
                f"The environment cannot render: {error}.\n"
                "Install that, or use --observation=state with no videos."
            ) from error


def make_registered(task: str, arguments: Mapping[str, Any]) -> Any:
    """`task` is a Gymnasium id, after `module:` if a module must first register it."""
    try:
        gymnasium = importlib.import_module("gymnasium")
    except ImportError as error:
        raise UserError(
            f'{task} needs Gymnasium. Run `pip install ".[gymnasium]"` in the checkout.'
        ) from error
    module, _, name = task.rpartition(":")
    if module:
        import_module(module)
    try:
        creator = gymnasium.spec(name).entry_point
        if isinstance(creator, str):
            creator = gymnasium.envs.registration.load_env_creator(creator)
        if "rgb_array" in getattr(creator, "metadata", {}).get("render_modes", ()):
            arguments = {"render_mode": "rgb_array", **arguments}
        return gymnasium.make(name, **arguments)
    except gymnasium.error.Error as error:
        raise UserError(
            f"Gymnasium cannot make {name}: {' '.join(str(error).split()):.300}\n"
            f"If a package registers it, write --task=PACKAGE:{name}."
        ) from error


def _as_plain_nest(space: Any) -> Any:
    inner = getattr(space, "spaces", None)
    if isinstance(inner, Mapping):
        return {key: _as_plain_nest(each) for key, each in inner.items()}
    return space if inner is None else tuple(map(_as_plain_nest, inner))


def _sized(result: Any, method: str, names: str) -> Any:
    if not isinstance(result, tuple) or len(result) != names.count(",") + 1:
        raise TaskError(f"The environment's {method} should return ({names}).")
    return result
