"""A user's dm_env or Gymnasium environment, behind one interface."""

import contextlib
import importlib
import inspect
import sys
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from drqv2.errors import TaskError, UserError
from drqv2.matching import MisfitError
from drqv2.observations import flattened

_USUAL_SECONDS_PER_FRAME = 1 / 30
_PHYSICS_IMAGE_SIZE = 480  # The largest square that MuJoCo's default buffer holds.
# Where an environment that resets inside its last step leaves that step's observation.
_FINAL_OBSERVATIONS = ("final_obs", "final_observation", "terminal_observation", "terminal_obs")


class Leaf(NamedTuple):
    """One array of a space."""

    shape: tuple[int, ...]
    dtype: str  # "" if it is no array of numbers.
    bounds: NDArray[np.float64]  # The lowest and the highest values, which may be infinite.
    text: str  # For messages.


class Result(NamedTuple):
    observation: Any
    reward: Any
    discount: Any
    last: bool
    info: Mapping[str, Any]
    recovered: bool = False  # The observation came from the info.


class Interface(Protocol):
    leaves: dict[str, Leaf]  # The observation's.
    actions: Leaf
    objectives: int  # How many numbers a reward is declared to have, or 0 for one.
    can_render: bool
    takes_camera: bool
    seconds_per_frame: float
    time_limit: int
    action_repeat: int
    in_jax: bool

    def reset(self, seed: int | None) -> Any: ...
    def step(self, action: Any) -> Result: ...
    def render(self, size: int) -> Any: ...


def interface_to(env: Any, task: str, camera: str) -> Interface:
    gymnasium = sys.modules.get("gymnasium")
    if gymnasium and isinstance(env, gymnasium.Env):
        return Gymnasium(env)
    if all(hasattr(env, name) for name in ("observation_spec", "action_spec", "reset", "step")):
        return DmEnv(env, camera)
    if all(hasattr(env, name) for name in ("action_size", "reset", "step")):
        in_jax: Interface = importlib.import_module("drqv2.envs.device.own").OnHost(env)
        return in_jax
    raise UserError(
        f"{task} returned a {type(env).__module__}.{type(env).__name__}. "
        "It should return one dm_env.Environment or gymnasium.Env, or one in JAX like Brax's."
    )


class DmEnv:
    time_limit, action_repeat, in_jax = 0, 1, False

    def __init__(self, env: Any, camera: str) -> None:
        self._env, self._camera = env, int(camera) if camera.isdecimal() else camera or 0
        self.leaves, self.actions = _leaves(env.observation_spec()), _leaf(env.action_spec())
        self.objectives = 0
        with contextlib.suppress(AttributeError, NotImplementedError):
            self.objectives = _objectives(env.reward_spec())
        self.takes_camera = hasattr(env, "physics") and not hasattr(env, "render")
        self.can_render = hasattr(env, "render") or self.takes_camera
        timed = hasattr(env, "control_timestep")
        self.seconds_per_frame = float(
            env.control_timestep() if timed else _USUAL_SECONDS_PER_FRAME
        )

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
        last = bool(timestep.last())
        return Result(timestep.observation, timestep.reward, timestep.discount, last, {})

    def render(self, size: int) -> Any:
        if not self.takes_camera:
            return self._env.render()
        size = min(size, _PHYSICS_IMAGE_SIZE)
        return self._env.physics.render(size, size, self._camera)

    def _checked(self, timestep: Any) -> Any:
        if not hasattr(timestep, "step_type"):
            raise TaskError(f"The environment gave a {type(timestep).__name__}, not a TimeStep.")
        return timestep


class Gymnasium:
    takes_camera, time_limit, action_repeat, in_jax = False, 0, 1, False

    def __init__(self, env: Any) -> None:
        self._env, self.actions = env, _leaf(env.action_space)
        self.leaves = _leaves(_as_plain_nest(env.observation_space))
        self.objectives = 0
        with contextlib.suppress(AttributeError):  # MO-Gymnasium's name for it.
            self.objectives = _objectives(env.get_wrapper_attr("reward_space"))
        if self.objectives:  # Gymnasium's checker knows only single rewards.
            warnings.filterwarnings("ignore", ".*The reward returned by `step", UserWarning)
        with contextlib.suppress(AttributeError, TypeError):  # Its wrapper TimeLimit has it.
            self.time_limit = int(env.get_wrapper_attr("_max_episode_steps"))
        self.can_render = env.render_mode == "rgb_array"
        rate = env.metadata.get("render_fps")
        self.seconds_per_frame = float(1 / rate if rate else _USUAL_SECONDS_PER_FRAME)
        self._seed_method = None  # Gym's older way, which some still use in place of reset's.
        with contextlib.suppress(AttributeError, TypeError, ValueError):
            inspect.signature(method := env.get_wrapper_attr("seed")).bind(0)
            self._seed_method = method

    def reset(self, seed: int | None) -> Any:
        if seed is not None and self._seed_method:
            with contextlib.suppress(NotImplementedError):
                self._seed_method(seed)
        return _sized(self._env.reset(seed=seed), "reset", "observation, info")[0]

    def step(self, action: Any) -> Result:
        names = "observation, reward, terminated, truncated, info"
        seen, reward, terminated, truncated, info = _sized(self._env.step(action), "step", names)
        last, info = bool(terminated or truncated), dict(info or {})
        finals = [f for name in _FINAL_OBSERVATIONS if (f := info.pop(name, None)) is not None]
        recovered = last and bool(finals)
        if recovered and isinstance(info.get("final_info"), Mapping):
            info = info["final_info"]  # The rest is from the reset.
        seen = finals[0] if recovered else seen
        return Result(seen, reward, float(not terminated), last, info, recovered)

    def render(self, size: int) -> Any:
        try:
            return self._env.render()
        except sys.modules["gymnasium"].error.DependencyNotInstalled as error:
            raise UserError(
                f"The environment cannot render: {error}.\n"
                "Install that, or use --observation=state with no videos."
            ) from error


def _objectives(space: Any) -> int:
    shape: Any = getattr(space, "shape", None) or ()
    return int(shape[0]) if len(shape) == 1 and shape[0] > 1 else 0


def _leaves(spaces: Any) -> dict[str, Leaf]:
    try:
        return {name: _leaf(space) for name, space in flattened(spaces).items()}
    except MisfitError as error:
        raise UserError(f"The observation {error}. Rename one.") from None


def _leaf(space: Any) -> Leaf:
    """Of a Gymnasium space or a dm_env spec."""
    shape, dtype = getattr(space, "shape", None), getattr(space, "dtype", None)
    text = f"{' '.join(repr(space).split()):.100}"
    if shape is None or dtype is None or np.dtype(dtype).kind not in "biuf":
        return Leaf((), "", np.array([-np.inf, np.inf]), text)
    low = getattr(space, "low", getattr(space, "minimum", -np.inf))
    high = getattr(space, "high", getattr(space, "maximum", np.inf))
    if hasattr(space, "start"):  # Discrete or MultiDiscrete.
        low, high = space.start, space.start + getattr(space, "nvec", getattr(space, "n", 1)) - 1
    bounds = np.array([np.broadcast_to(bound, shape) for bound in (low, high)], np.float64)
    return Leaf(tuple(map(int, shape)), np.dtype(dtype).name, bounds, text)


def _as_plain_nest(space: Any) -> Any:
    inner = getattr(space, "spaces", None)
    if isinstance(inner, Mapping):
        return {key: _as_plain_nest(each) for key, each in inner.items()}
    is_tuple = isinstance(space, sys.modules["gymnasium"].spaces.Tuple)
    return tuple(map(_as_plain_nest, space.spaces)) if is_tuple else space


def _sized(result: Any, method: str, names: str) -> Any:
    if not isinstance(result, tuple) or len(result) != names.count(",") + 1:
        raise TaskError(f"The environment's {method} should return ({names}).")
    return result
