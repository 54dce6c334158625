"""A user's environment, with all that it gives checked before anything is stored."""

import logging
from typing import Any

import dm_env
import numpy as np
from dm_env import specs
from numpy.typing import NDArray

from drqv2.config.schema import EnvConfig
from drqv2.envs.base import Environment, Traits
from drqv2.envs.corrections import Takeovers, corrected
from drqv2.envs.custom.foreign import ForeignSimulator
from drqv2.envs.custom.simulator import Simulator
from drqv2.envs.custom.spec import spec_of
from drqv2.envs.custom.values import EpisodeValues
from drqv2.envs.custom.watch import WATCHED_CALLS
from drqv2.envs.rewards import RewardVector
from drqv2.envs.wrappers import Stopwatch
from drqv2.errors import TaskError, UserError
from drqv2.matching import MisfitError
from drqv2.observations import convert, is_image, side_by_side
from drqv2.specs import MOST_OBJECTIVES, PRIVILEGED, Observation, is_privileged

_log = logging.getLogger(__name__)
_LARGEST_REWARD = 1e30  # It is stored as float32.
_ROUNDING = 1e-3  # By which a person's action may pass [-1, 1].
_LARGE_INPUT = 50  # The suite's and Gymnasium's positions and velocities stay below this.


def open_simulator(task: str, config: EnvConfig) -> Simulator | ForeignSimulator:
    recipe = task, config.arguments, config.camera
    if config.python:
        return ForeignSimulator(config.python, config.timeout, *recipe)
    return Simulator(*recipe)


class CustomEnvironment(Environment):
    """Its observations are the environment's own until `observe`."""

    def __init__(
        self, task: str, config: EnvConfig, observation: str, stopwatch: Stopwatch
    ) -> None:
        self._stopwatch, self._simulator = stopwatch, open_simulator(task, config)
        self._description = self._simulator.description
        try:
            self.spec = spec_of(self._description, config, observation)
        except BaseException:
            self.close()
            raise
        if config.camera and not self._description.takes_camera:
            _log.warning(
                f"env.camera={config.camera} has no effect, since {task} chooses its own camera. "
                "Gymnasium's MuJoCo tasks take --env.arguments.camera_name."
            )
        self._seed: int | None = None
        self._frames, self._started, self._ended = 0, False, True
        self._values, self._takeovers = EpisodeValues(), Takeovers()
        self._scales_to_check = 0 if config.normalize == "running" else WATCHED_CALLS
        self._unchecked_ranges = dict(self.spec.image_ranges)
        self._resets_itself = self._shows_next_start = False
        self._seen: Observation = {}

    def seed(self, seed: int) -> None:
        self._seed = seed

    def reset(self) -> dm_env.TimeStep:
        self._frames, self._shows_next_start = 0, False
        self._values.clear()
        self._takeovers.clear()
        self._newest = self._simulator.reset(self._seed)
        self._seed, self._started, self._ended = None, True, False
        return dm_env.restart(self._newest)

    def step(self, action: NDArray[Any]) -> dm_env.TimeStep:
        if self._ended:
            return self.reset()
        self._frames, self._ended = self._frames + 1, True  # It stays so if the physics fails.
        layout: Any = self._description.actions
        step = self._simulator.step(np.array(action, layout.dtype).reshape(layout.shape))
        self._newest, self._ended = step.observation, step.last
        reward = self._reward(step.reward)
        discount = self._number("discount", step.discount, 0, 1)
        executed = self._executed(*step.correction) if step.correction else None
        self._takeovers.add(executed is not None)
        self._values.add(step.values)
        self._resets_itself |= step.restarted
        hidden = self._sees_render or not step.recovered
        self._shows_next_start = step.last and self._resets_itself and hidden
        kind = dm_env.StepType.LAST if step.last else dm_env.StepType.MID
        return corrected(dm_env.TimeStep(kind, reward, discount, step.observation), executed)

    def observe(self, raw: Any) -> Observation:
        """What the agent sees. It is apart from `step`, to be done once for a repeated action."""
        if self._shows_next_start:  # The observation before stands in for the episode's last.
            return self._seen
        if self._sees_render:
            with self._stopwatch():
                picture = self._rendered(self.spec.observation["pixels"].shape[0])
            raw = {key: raw[key] for key in self.spec.sources.get(PRIVILEGED, ())}
            raw["pixels"] = picture
        try:
            observation = convert(raw, self.spec)
        except MisfitError as error:
            raise self._fault(f"observation {error}") from None
        if self._unchecked_ranges:
            self._check_ranges(observation)
        if self._scales_to_check:
            self._check_scale(observation)
        self._seen = observation
        return observation

    def episode_values(self) -> dict[str, float]:
        return self._values.by_column() | self._takeovers.by_column()

    def traits(self) -> Traits:
        said = self._description
        hides = any(map(is_privileged, said.leaves))
        return Traits(said.time_limit, said.action_repeat, said.takes_camera, said.flaw, hides)

    def render(self, size: int) -> NDArray[np.uint8]:
        """Its own picture, or else its cameras side by side."""
        if not self._started:
            self.reset()
        if self._description.can_render:
            images = [self._rendered(size)]
        elif self.spec.image_ranges:
            images = [self.observe(self._newest)[name] for name in self.spec.images]
        else:
            images = [a for a in self._newest.values() if is_image(a.shape, a.dtype)]
        if not images:
            raise UserError(
                "The environment has nothing to film: give it a render(), or no videos."
            )
        return side_by_side(images, size)

    def observation_spec(self) -> dict[str, specs.Array]:
        return {name: specs.Array(*array, name) for name, array in self.spec.observation.items()}

    def action_spec(self) -> specs.BoundedArray:
        layout: Any = self._description.actions
        low, high = np.transpose(self.spec.action_bounds).reshape(2, *layout.shape)
        return specs.BoundedArray(layout.shape, layout.dtype, low, high, "action")

    def seconds_per_step(self) -> float:
        return self._description.seconds_per_frame

    def describe_renderer(self) -> str:
        return "the environment's own"

    def close(self) -> None:
        self._simulator.close()

    @property
    def _sees_render(self) -> bool:
        return self.spec.sources.get("pixels") == ()

    def _rendered(self, size: int) -> NDArray[np.uint8]:
        image = self._simulator.render(size)
        if not is_image(image.shape, image.dtype):
            found = image if image.dtype.kind == "U" else f"{image.dtype}{image.shape}"
            raise self._fault(f"render() gave {found}, not a uint8 image")
        return image

    def _reward(self, given: float | list[float] | str) -> float:
        limits = -_LARGEST_REWARD, _LARGEST_REWARD
        if not isinstance(given, list):
            return self._number("reward", given, *limits)
        if len(given) != (declared := self.spec.objectives):
            wanted = (
                f"be one number, unless you declare a reward_space of at most {MOST_OBJECTIVES}"
            )
            wanted = f"have the declared {declared} objectives" if declared else wanted
            shown = " ".join(f"{number:g}" for number in given)
            raise self._fault(f"reward is [{shown:.40}], and should {wanted}")
        names = [f"objective_{number}" for number in range(1, len(given) + 1)]
        named = {
            n: self._number(f"reward's {n}", x, *limits) for n, x in zip(names, given, strict=True)
        }
        self._values.add({("reward", name): value for name, value in named.items()})
        return RewardVector(given)

    def _executed(self, key: str, action: NDArray[Any]) -> NDArray[np.float32]:
        size = self.spec.action_size
        if action.dtype.kind == "U" or action.size != size:
            found = f"a {action}" if action.dtype.kind == "U" else f"of shape {action.shape}"
            raise self._fault(f"info['{key}'] is {found}, not the {size} numbers of an action")
        executed = self.spec.unscale_action(action)
        if not (np.abs(executed) <= 1 + _ROUNDING).all():
            shown = " ".join(f"{number:g}" for number in action.ravel())
            raise self._fault(
                f"info['{key}'] is [{shown:.60}], and should be clipped to the action space, in "
                "the units that step() takes"
            )
        return np.clip(executed, -1, 1)

    def _number(self, name: str, value: float | str, low: float, high: float) -> float:
        if isinstance(value, str) or not low <= value <= high:
            raise self._fault(f"{name} is {value}, not a number from {low:g} to {high:g}")
        return value

    def _check_ranges(self, observation: Observation) -> None:
        while self._unchecked_ranges:
            name, (low, high) = self._unchecked_ranges.popitem()
            if observation[name].min() == 255 or observation[name].max() == 0:
                _log.warning(
                    f"The first image of {name} is blank in the range {low:g} to {high:g}. "
                    "Give --env.as_images a range in the environment's own units."
                )

    def _check_scale(self, observation: Observation) -> None:
        self._scales_to_check -= 1
        for name in observation.keys() - set(self.spec.images):
            low, high = np.transpose(self.spec.vector_bounds.get(name, [(-1, 1)]))
            scaled = (2 * observation[name] - low - high) / (high - low)
            if (largest := np.abs(scaled).max()) > _LARGE_INPUT:
                self._scales_to_check = 0
                _log.warning(
                    f"The observation's {name} reaches {largest:.4g}, and inputs that large can "
                    "saturate the policy. Use --env.normalize=running."
                )
                return

    def _fault(self, what: str) -> TaskError:
        when = f"step {self._frames} of an episode" if self._frames else "a reset"
        return TaskError(f"The environment's {what}, at {when}.")
