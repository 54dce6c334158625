"""Holds the critic's values against the returns that an evaluation really got."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from drqv2.agents.parts.base import Observations, reads_reward
from drqv2.agents.parts.wrapper import method_of
from drqv2.config.schema import Config
from drqv2.evaluation.trails import Followed
from drqv2.kernels.library import xla_only
from drqv2.specs import Spec
from drqv2.system.compilation import compile_ahead, inputs_read
from drqv2.training.health import leaving_out

Weights = dict[str, NDArray[Any]]  # The arrays that the critic reads, by their place in the state.
_AT_ONCE = 32


class Critic:
    """Its weights are set aside with each policy, since a score may come after they have moved."""

    def __init__(self, config: Config, agent: Any, spec: Spec, state: Any) -> None:
        def values(state: Any, observations: Observations, actions: jax.Array) -> Any:
            critic = method_of(agent, "critic_values", state, observations)
            found = critic(actions) if critic and reads_reward(agent) else None
            return found if found is None else found.reshape(_AT_ONCE)

        actions = np.zeros((_AT_ONCE, spec.action_size), np.float32)
        self._config, self._inputs = config, (spec.blank_observations(_AT_ONCE), actions)
        self._program: Any = None
        self._read: list[int] = []
        with leaving_out("q_bias is"), xla_only(config.xla_only):
            program = jax.make_jaxpr(values)(state, *self._inputs)
            if program.out_avals and hasattr(config.agent, "discount"):
                self._read = sorted(inputs_read(program) & set(range(len(jax.tree.leaves(state)))))
                self._program = program

    def weights_in(self, state: Any) -> Weights:
        leaves = jax.tree.leaves(state)
        return {str(place): np.array(leaves[place]) for place in self._read}

    def columns(self, weights: Weights, steps: Followed | None) -> dict[str, float | None]:
        """For eval.csv. An agent with no critic has none."""
        if self._program is None:
            return {}
        if steps is None or weights.keys() != set(map(str, self._read)):
            return {"q_value": None, "q_bias": None}
        count, on_device, values = len(steps.returns), jax.device_put(weights), []
        for first in range(0, count, _AT_ONCE):
            rows = np.arange(first, first + _AT_ONCE) % count
            seen = {name: array[rows] for name, array in steps.observations.items()}
            values.append(self._values(on_device, seen, steps.actions[rows]))
        value = float(np.concatenate(values)[:count].mean())
        return {"q_value": value, "q_bias": value - float(steps.returns.mean())}

    @functools.cached_property
    def _values(self) -> Callable[..., Any]:
        program, count = self._program, len(jax.tree.leaves(self._inputs))
        shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in program.in_avals[:-count]]

        def values(weights: Weights, *inputs: Any) -> Any:
            state = [weights.get(str(place), 0) for place in range(len(shapes))]  # Unread: 0.
            arrays = *state, *jax.tree.leaves(inputs)
            return jax.core.eval_jaxpr(program.jaxpr, program.consts, *arrays)[0]

        examples = {str(place): shapes[place] for place in self._read}, *self._inputs
        return compile_ahead(
            values, *examples, deterministic=self._config.deterministic, seldom=True
        )
