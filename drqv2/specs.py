"""The shapes that environments, the replay and agents agree on."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

T = TypeVar("T")
Observation = dict[str, NDArray[Any]]
Bounds = tuple[tuple[float, float], ...]  # Each number's lowest and highest.
OBJECTIVES = "reward.objectives"  # Among a step's extras. No name that an agent records has a dot.
CORRECTED = "action.corrected"  # Among them too: whether a person chose the action.
PRIVILEGED = "privileged.state"  # The vector of an observation that only a critic sees.
MOST_OBJECTIVES = 32
LARGEST_BOUND = 1e9  # Some environments write "unbounded" as a huge number.
_LATER_FIELDS = ("objectives", "part_sizes")  # Of a `Spec`. They are stored only if they are set.


def unprivileged(arrays: Mapping[str, T]) -> dict[str, T]:
    return {name: x for name, x in arrays.items() if name != PRIVILEGED}


def is_privileged(key: str) -> bool:
    """Of an environment or a dataset. Nested keys have been joined by `_`."""
    return re.search("(^|(?<!non)(?<!not)_)privileged", key.lower()) is not None


class ArraySpec(NamedTuple):
    """The shape and type of one array in an observation, before frames are stacked.

    An image is `ArraySpec((height, width, channels), "uint8")`, and a vector is
    `ArraySpec((size,), "float32")`.
    """

    shape: tuple[int, ...]
    dtype: str

    @property
    def is_image(self) -> bool:
        """Images are uint8 [height, width, channels]. Everything else is a float32 vector."""
        return self.dtype == "uint8" and len(self.shape) == 3


class Part(NamedTuple):
    """Where one of the environment's own vectors lies in an observation. `Spec.parts` has each.

    Attributes:
        array: The name of the observation's array that holds it.
        numbers: Its slice of that array's last axis.
    """

    array: str
    numbers: slice

    def of(self, observation: Mapping[str, Any]) -> Any:
        """Returns its numbers, from an observation or a batch's `frames`, with any leading axes."""
        return observation[self.array][..., self.numbers]


@dataclass(frozen=True)
class Spec:
    """The shapes of what an agent sees and does. An agent's actions are float32 in [-1, 1].

    Environments, policies and readers each have one as `spec`. Make your own for a `ReplayBuffer`:

        spec = Spec({"pixels": ArraySpec((84, 84, 3), "uint8")}, action_size=6, frame_stack=3)

    Attributes:
        observation: An `ArraySpec` for each name in the observation, before stacking.
        action_size: How many numbers an action has.
        frame_stack: How many of the latest images the agent sees. Vectors are not stacked.
        action_repeat: For how many frames of the simulator each action is held.

    drqv2 fills in the other fields when it makes an environment.

    Raises:
        ValueError: An array is neither a uint8 image [H, W, C] nor a float32 vector.
    """

    observation: Mapping[str, ArraySpec]  # Before stacking.
    action_size: int
    frame_stack: int = 1
    action_repeat: int = 1
    action_bounds: Bounds = ()  # What -1 and 1 mean in the environment.
    action_layout: ArraySpec | None = None  # In the environment. None for a float64 vector.
    # The environment's keys that make up each array, or none if it is a user's render().
    sources: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # What 0 and 255 mean, for an image that the environment gives in other units.
    image_ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    vector_bounds: Mapping[str, Bounds] = field(default_factory=dict)  # For env.normalize=bounds.
    # The length of the environment's reward, or 0 if that is one number.
    objectives: int = field(default=0, compare=False)
    part_sizes: Mapping[str, int] = field(default_factory=dict, compare=False)  # In joined ones.

    def __post_init__(self) -> None:
        for name, array in self.observation.items():
            if not array.is_image and (array.dtype, len(array.shape)) != ("float32", 1):
                raise ValueError(
                    f'{name} is neither a "uint8" image [H, W, C] nor a "float32" vector: {array}.'
                )

    def to_json(self) -> dict[str, Any]:
        arrays = {name: array._asdict() for name, array in self.observation.items()}
        fields = {name: x for name, x in vars(self).items() if x or name not in _LATER_FIELDS}
        return fields | {"observation": arrays}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Spec":
        arrays, layout = data["observation"].items(), data.get("action_layout")
        return cls(
            {name: ArraySpec(tuple(array["shape"]), array["dtype"]) for name, array in arrays},
            data["action_size"],
            data["frame_stack"],
            data["action_repeat"],
            tuple(map(tuple, data["action_bounds"])),
            ArraySpec(tuple(layout[0]), layout[1]) if layout else None,
            {name: tuple(keys) for name, keys in data.get("sources", {}).items()},
            {name: tuple(ends) for name, ends in data.get("image_ranges", {}).items()},
            {name: tuple(map(tuple, b)) for name, b in data.get("vector_bounds", {}).items()},
            data.get("objectives", 0),
            data.get("part_sizes", {}),
        )

    def scale_action(self, action: ArrayLike) -> NDArray[Any]:
        """Converts one action from an agent's [-1, 1] to what the environment takes.

        The result has the environment's range, shape and type. Use the spec of an environment or of
        a policy, since only those know the range.
        """
        low, high = np.transpose(self.action_bounds)
        scaled = low + (high - low) / 2 * (np.asarray(action, np.float64) + 1)
        shape, dtype = self.action_layout or (low.shape, "float64")
        return np.asarray(np.clip(scaled, low, high), dtype).reshape(shape)

    def unscale_action(self, action: ArrayLike) -> NDArray[np.float32]:
        """Converts one action from the environment's range to a float32 vector in [-1, 1]."""
        low, high = np.transpose(self.action_bounds)
        width = np.where(high > low, high - low, 1)
        return np.asarray(2 * (np.ravel(action) - low) / width - 1, np.float32)

    def may_be_unscaled(self, lowest: ArrayLike, highest: ArrayLike) -> bool:
        """Whether actions of this range could be the environment's own, and mean something else."""
        low, high = np.transpose(self.action_bounds or [(-1, 1)])
        inside = np.all(low - 1e-5 <= lowest) and np.all(highest <= high + 1e-5)
        return bool(inside and not (np.allclose(low, -1) and np.allclose(high, 1)))

    @property
    def images(self) -> tuple[str, ...]:
        """The names of the observation's images."""
        return tuple(name for name, array in self.observation.items() if array.is_image)

    @property
    def parts(self) -> dict[str, Part]:
        """The environment's own vectors by name, as in `spec.parts["velocity"].of(observation)`."""
        parts = {}
        for name, array in self.observation.items():
            keys, start = self.sources.get(name) or (name,), 0
            if not all(key in self.part_sizes for key in keys) and len(keys) > 1:
                keys = (name,)
            for key in () if array.is_image else keys:
                size = self.part_sizes[key] if len(keys) > 1 else array.shape[0]
                parts[key or name], start = Part(name, slice(start, start + size)), start + size
        return parts

    def for_the_actor(self) -> "Spec":
        """Returns it without the privileged vector, which only a critic sees."""
        return replace(
            self, observation=unprivileged(self.observation), sources=unprivileged(self.sources)
        )

    def depth(self, name: str) -> int:
        """How many consecutive values of `name` an agent sees: only images are stacked."""
        return self.frame_stack if self.observation[name].is_image else 1

    def blank_observations(self, count: int) -> Observation:
        """Returns a batch of `count` stacked observations, all zeros, as arrays by name.

        Use it as the example input when you initialize a network.
        """
        return {
            name: np.zeros((count, *shape[:-1], shape[-1] * self.depth(name)), dtype)
            for name, (shape, dtype) in self.observation.items()
        }


class BatchSpec(NamedTuple):
    """The batches that an agent asks for: `size` windows of `steps` consecutive steps each.

    An agent that learns from 256 three-step returns sets `batch_spec = BatchSpec(256, 3)`.
    """

    size: int
    steps: int
