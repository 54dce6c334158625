"""The images that an agent draws of what it saw in an evaluation."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from drqv2.agents.base import Agent, pictures_of
from drqv2.reporting.video import Image
from drqv2.specs import Observation, Spec
from drqv2.system.compilation import compile_ahead

_GLIMPSES = 8


class Glimpses:
    """Keeps a few observations, evenly spaced, of however many it is offered."""

    def __init__(self) -> None:
        self._kept: list[Observation] = []
        self._offered, self._stride = 0, 1

    def offer(self, observations: Callable[[], Observation]) -> None:
        """Takes the first of a batch."""
        if self._offered % self._stride == 0:
            self._kept.append({name: x[0].copy() for name, x in observations().items()})
        if len(self._kept) == 2 * _GLIMPSES:
            self._kept, self._stride = self._kept[::2], 2 * self._stride
        self._offered += 1

    def batch(self) -> Observation:
        chosen = [self._kept[i * len(self._kept) // _GLIMPSES] for i in range(_GLIMPSES)]
        return {name: np.stack([each[name] for each in chosen]) for name in chosen[0]}


def compile_pictures(
    agent: Agent, spec: Spec, state: Any
) -> Callable[[Any, Observation], dict[str, Image]]:
    examples = state, spec.blank_observations(_GLIMPSES)
    draw = compile_ahead(functools.partial(pictures_of, agent), *examples)
    return lambda state, glimpses: jax.device_get(draw(state, glimpses))
