"""The images that an agent draws of what it saw in an evaluation."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from drqv2.agents.parts.base import Agent, pictures_of
from drqv2.evaluation.trails import Thinned, row_of
from drqv2.reporting.video import Image
from drqv2.specs import Observation, Spec
from drqv2.system.compilation import compile_ahead

_GLIMPSES = 8


class Glimpses:
    """Keeps a few observations, evenly spaced, of however many it is offered."""

    def __init__(self) -> None:
        self._seen = Thinned[Observation](_GLIMPSES)

    def offer(self, observations: Callable[[], Observation]) -> None:
        """Takes the first of a batch."""
        self._seen.offer(lambda: row_of(observations(), 0))

    def batch(self) -> Observation:
        kept = self._seen.kept
        chosen = [kept[i * len(kept) // _GLIMPSES] for i in range(_GLIMPSES)]
        return {name: np.stack([each[name] for each in chosen]) for name in chosen[0]}


def compile_pictures(
    agent: Agent, spec: Spec, state: Any
) -> Callable[[Any, Observation], dict[str, Image]]:
    examples = state, spec.blank_observations(_GLIMPSES)
    draw = compile_ahead(functools.partial(pictures_of, agent), *examples)
    return lambda state, glimpses: jax.device_get(draw(state, glimpses))
