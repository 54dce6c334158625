"""A user's environment, with all that it gives checked before anything is stored."""

import copy
import inspect
import math
import numbers
from collections.abc import Mapping
from typing import Any

import dm_env
import numpy as np
from dm_env import specs
from numpy.typing import NDArray

from drqv2.config.schema import EnvConfig
from drqv2.envs.base import Environment
from drqv2.envs.interfaces import interface_to, make_registered
from drqv2.envs.own_spec import logged_name, spec_of
from drqv2.envs.tasks import is_gymnasium_id
from drqv2.envs.wrappers import Stopwatch
from drqv2.errors import TaskError, UserError
from drqv2.observations import MisfitError, convert, flattened, is_image, side_by_side
from drqv2.specs import Observation
from drqv2.user_code import find, keeping_the_traceback

_LARGEST_REWARD = 1e30  # It is stored as float32.
_MOST_VALUES, _DEEPEST_VALUE = 100, 3


class OwnEnvironment(Environment):
    """Its observations are the environment's own until `observe`."""

    def __init__(
        self, task: str, config: EnvConfig, observation: str, stopwatch: Stopwatch
    ) -> None:
        self._stopwatch = stopwatch
        with keeping_the_traceback():
            self._env = _make(task, copy.deepcopy(config.arguments))  # A factory may change them.
            try:
                self._interface = interface_to(self._env, task, config.camera)
                self.spec = spec_of(self._interface, config, observation)
            except BaseException as error:
                self.close()
                if isinstance(error, MisfitError):
                    raise UserError(f"The observation {error}. Rename one.") from None
                raise
        self._seed: int | None = None
        self._frames, self._started, self._ended = 0, False, True
        self._values: dict[str, float] = {}

    def seed(self, seed: int) -> None:
        self._seed = seed

    def reset(self) -> dm_env.TimeStep:
        self._frames, self._values = 0, {}
        with keeping_the_traceback():
            self._newest = self._interface.reset(self._seed)
        self._seed, self._started, self._ended = None, True, False
        return dm_env.restart(self._newest)

    def step(self, action: NDArray[Any]) -> dm_env.TimeStep:
        if self._ended:
            return self.reset()
        self._frames += 1
        layout = self._interface.actions
        action = np.array(action, layout.dtype).reshape(layout.shape)
        with keeping_the_traceback():
            result = self._interface.step(action)
        self._newest, self._ended = result.observation, result.last
        reward = self._number("reward", result.reward, -_LARGEST_REWARD, _LARGEST_REWARD)
        discount = self._number("discount", result.discount, 0, 1)
        logged = {logged_name(k): v for k, v in flattened(result.observation).items()}
        self._note({**logged, **result.info})
        kind = dm_env.StepType.LAST if result.last else dm_env.StepType.MID
        return dm_env.TimeStep(kind, reward, discount, result.observation)

    def observe(self, raw: Any) -> Observation:
        """What the agent sees. It is apart from `step`, to be done once for a repeated action."""
        if self.spec.sources.get("pixels") == ():
            with self._stopwatch():
                raw = self._rendered(self.spec.observation["pixels"].shape[0])
        try:
            return convert(raw, self.spec)
        except MisfitError as error:
            raise self._fault(f"observation {error}") from None

    def episode_values(self) -> dict[str, float]:
        return dict(self._values)

    def render(self, size: int) -> NDArray[np.uint8]:
        """Its own picture, or else its cameras side by side."""
        if not self._started:
            self.reset()
        if self._interface.can_render:
            images = [self._rendered(size)]
        else:
            arrays = map(np.asarray, flattened(self._newest).values())
            images = [array for array in arrays if is_image(array.shape, array.dtype)]
        if not images:
            raise UserError(
                "The environment has nothing to film: give it a render(), or no videos."
            )
        return side_by_side(images, size)

    def observation_spec(self) -> dict[str, specs.Array]:
        return {name: specs.Array(*array, name) for name, array in self.spec.observation.items()}

    def action_spec(self) -> specs.BoundedArray:
        shape, dtype = self._interface.actions.shape, self._interface.actions.dtype
        low, high = np.transpose(self.spec.action_bounds).reshape(2, *shape)
        return specs.BoundedArray(shape, dtype, low, high, "action")

    def seconds_per_step(self) -> float:
        return float(self._interface.seconds_per_frame)

    def describe_renderer(self) -> str:
        return "the environment's own"

    def close(self) -> None:
        if hasattr(self._env, "close"):
            self._env.close()

    def _rendered(self, size: int) -> NDArray[np.uint8]:
        with keeping_the_traceback():
            image = np.asarray(self._interface.render(size))
        if not is_image(image.shape, image.dtype):
            raise self._fault(f"render() gave {image.dtype}{image.shape}, not a uint8 image")
        return image

    def _number(self, name: str, value: Any, low: float, high: float) -> float:
        number = _as_number(value)
        if number is None or not low <= number <= high:
            raise self._fault(f"{name} is {value!s:.40}, not a number from {low:g} to {high:g}")
        return number

    def _note(self, values: Mapping[Any, Any], depth: int = 1) -> None:
        kept = self._values
        for name, value in values.items():
            if isinstance(value, Mapping) and depth < _DEEPEST_VALUE:
                self._note({f"{name}_{key}": each for key, each in value.items()}, depth + 1)
            if not isinstance(name, str) or (number := _as_number(value)) is None:
                continue
            (name,) = flattened({name: 0})
            if name in kept or len(kept) < 3 * _MOST_VALUES:
                kept[name] = number
                kept[f"{name}_max"] = max(kept.get(f"{name}_max", -math.inf), number)
                kept[f"{name}_sum"] = kept.get(f"{name}_sum", 0) + number

    def _fault(self, what: str) -> TaskError:
        when = f"step {self._frames} of an episode" if self._frames else "a reset"
        return TaskError(f"The environment's {what}, at {when}.")


def _as_number(value: Any) -> float | None:
    if isinstance(value, numbers.Real | np.bool_):
        return float(value)
    if hasattr(value, "__array__") and (array := np.asarray(value)).size == 1:
        return float(array.item()) if array.dtype.kind in "biuf" else None
    return None


def _make(task: str, arguments: Mapping[str, Any]) -> Any:
    if is_gymnasium_id(task):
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
