"""What training needs of an environment beyond dm_env."""

import abc
from typing import Any, NamedTuple

import dm_env
import numpy as np
from numpy.typing import NDArray


class Traits(NamedTuple):
    """What an environment says of itself."""

    time_limit: int = 0  # In frames. 0 if it declares none.
    action_repeat: int = 1  # That it is meant for.
    takes_camera: bool = True
    flaw: str = ""  # Why no new run may train on it.
    has_privileged: bool = False  # Such keys, whoever gets them.


class Environment(dm_env.Environment):  # type: ignore[misc]
    @abc.abstractmethod
    def seed(self, seed: int) -> None:
        """Makes the next episode depend on `seed` and its own actions alone."""

    @abc.abstractmethod
    def render(self, size: int) -> NDArray[np.uint8]:
        """The present scene as RGB [size, size, 3]."""

    @abc.abstractmethod
    def seconds_per_step(self) -> float:
        """Simulated time, which sets a video's speed."""

    @abc.abstractmethod
    def describe_renderer(self) -> str:
        """What draws the pictures, for the run's record."""

    def episode_values(self) -> dict[str, float]:
        """Figures of the episode so far that are for the logs, and never for the agent."""
        return {}

    def traits(self) -> Traits:
        return Traits()


class Wrapper(Environment):
    """Passes everything through."""

    def __init__(self, inner: Environment) -> None:
        self._inner = inner

    def reset(self) -> dm_env.TimeStep:
        return self._inner.reset()

    def step(self, action: NDArray[Any]) -> dm_env.TimeStep:
        return self._inner.step(action)

    def observation_spec(self) -> Any:
        return self._inner.observation_spec()

    def action_spec(self) -> Any:
        return self._inner.action_spec()

    def seed(self, seed: int) -> None:
        self._inner.seed(seed)

    def render(self, size: int) -> NDArray[np.uint8]:
        return self._inner.render(size)

    def seconds_per_step(self) -> float:
        return self._inner.seconds_per_step()

    def describe_renderer(self) -> str:
        return self._inner.describe_renderer()

    def episode_values(self) -> dict[str, float]:
        return self._inner.episode_values()

    def traits(self) -> Traits:
        return self._inner.traits()

    def close(self) -> None:
        self._inner.close()
