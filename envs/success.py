"""A learned reward: a classifier that tells from the cameras whether the task is done.

It runs on NumPy, so that a worker needs no JAX. Its training runs the same function on JAX.
"""

import hashlib
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import dm_env
import numpy as np
from numpy.typing import NDArray

from drqv2.config.schema import EnvConfig
from drqv2.envs.base import Environment, Wrapper
from drqv2.errors import UserError
from drqv2.specs import Spec
from drqv2.storage.archive import open_archive, write_archive

THRESHOLD, STEPS_RUNNING = 0.85, 2  # The probability must pass the first so many times in a row.
SMALLEST_IMAGE = 15
_STRIDES, _SIDE, _CHANNELS, _HIDDEN = (2, 2, 1), 3, 16, 50
_LARGEST_FILE = 2**28

Shapes = Mapping[str, tuple[int, ...]]


def weight_shapes(cameras: Shapes) -> dict[str, tuple[int, ...]]:
    """Each layer has a matrix, whose last row is its bias."""
    shapes, features = {}, 0
    for name, (height, width, channels) in cameras.items():
        for layer, stride in enumerate(_STRIDES):
            shapes[f"{name}/conv{layer}"] = _SIDE * _SIDE * channels + 1, _CHANNELS
            height, width = (height - _SIDE) // stride + 1, (width - _SIDE) // stride + 1
            channels = _CHANNELS
        features += height * width * channels
    return {**shapes, "hidden": (features + 1, _HIDDEN), "logit": (_HIDDEN + 1, 1)}


def logits_of(weights: Mapping[str, Any], images: Mapping[str, Any], xp: Any = np) -> Any:
    """uint8 [B, H, W, C] for each camera -> [B]"""

    def linear(x: Any, name: str) -> Any:
        return x @ weights[name][:-1] + weights[name][-1]

    features = []
    for name in sorted(images):
        x = images[name].astype("float32") / 255 - 0.5
        for layer, stride in enumerate(_STRIDES):
            height, width = x.shape[1] - _SIDE + 1, x.shape[2] - _SIDE + 1
            corners = itertools.product(range(_SIDE), repeat=2)
            patches = [x[:, i : i + height : stride, j : j + width : stride] for i, j in corners]
            x = xp.maximum(linear(xp.concatenate(patches, -1), f"{name}/conv{layer}"), 0)
        features.append(x.reshape(len(x), -1))
    return linear(xp.maximum(linear(xp.concatenate(features, -1), "hidden"), 0), "logit")[:, 0]


class Classifier(NamedTuple):
    cameras: Shapes
    weights: Mapping[str, NDArray[np.float32]]

    def probabilities(self, images: Mapping[str, NDArray[np.uint8]]) -> NDArray[np.float32]:
        logits = logits_of(self.weights, {name: images[name] for name in self.cameras})
        probabilities: NDArray[np.float32] = (1 + np.tanh(logits / 2)) / 2
        return probabilities

    def write(self, path: Path) -> None:
        write_archive(path, {"cameras": dict(self.cameras)}, self.weights)

    @classmethod
    def read(cls, path: Path) -> "Classifier":
        with open_archive(path) as archive:
            if "cameras" not in archive.header:
                raise UserError(f"{path} is no classifier. `drqv2 reward` writes one.")
            cameras = {name: tuple(shape) for name, shape in archive.header["cameras"].items()}
            shapes = weight_shapes(cameras).items()
            return cls(cameras, {name: archive.array(name, x, "float32") for name, x in shapes})


def pinned_classifier(config: EnvConfig) -> dict[str, str]:
    """The setting by which a run records its classifier, if it has one."""
    if not config.success_classifier:
        return {}
    path = Path(config.success_classifier)
    if not path.is_file() or path.stat().st_size > _LARGEST_FILE:
        raise UserError(
            f"There is no classifier, of at most {_LARGEST_FILE >> 20} MB, at {path}. Give "
            "--env.success_classifier the file that `drqv2 reward` wrote."
        )
    found = hashlib.sha256(path.read_bytes()).hexdigest()
    if config.success_sha256 not in ("", found):
        raise UserError(
            f"{path} is not the classifier that the run began with. "
            "Give --env.success_classifier that one, or start a new run."
        )
    return {"env.success_sha256": found}


class Judged(Wrapper):
    """Its reward is 1 when the classifier sees success, which ends the episode, and otherwise 0."""

    def __init__(self, inner: Environment, config: EnvConfig, spec: Spec) -> None:
        super().__init__(inner)
        pinned_classifier(config)
        self._classifier = Classifier.read(Path(config.success_classifier))
        wanted = self._classifier.cameras
        found = {name: spec.observation[name].shape for name in spec.images}
        if any(found.get(name) != shape for name, shape in wanted.items()):
            raise UserError(
                f"{config.success_classifier} reads the images {dict(wanted)}, and the agent sees "
                f"{found or 'none'}. Train it on episodes of this task, with the same flags."
            )
        self._running = 0

    def reset(self) -> dm_env.TimeStep:
        self._running = 0
        return self._inner.reset()

    def step(self, action: NDArray[Any]) -> dm_env.TimeStep:
        if self._running == STEPS_RUNNING:
            return self.reset()
        if (timestep := self._inner.step(action)).first():
            self._running = 0
            return timestep
        images = {name: image[None] for name, image in timestep.observation.items()}
        is_likely = self._classifier.probabilities(images)[0] > THRESHOLD
        self._running = self._running + 1 if is_likely else 0
        is_last_look = is_likely and timestep.discount == 0  # The task has ended itself.
        if self._running == STEPS_RUNNING or is_last_look:
            return timestep._replace(step_type=dm_env.StepType.LAST, reward=1.0, discount=0.0)
        return timestep._replace(reward=0.0)
