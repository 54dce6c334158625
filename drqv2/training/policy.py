"""An agent's compiled `act`, for one environment."""

from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from drqv2.agents.protocol import Agent, Params
from drqv2.specs import Observation, Spec
from drqv2.training.compilation import compile_ahead
from drqv2.training.seeds import Purpose, derive_seed


class Policy:
    def __init__(
        self,
        agent: Agent,
        spec: Spec,
        params: Params,
        seed: int,
        explore: bool,
        deterministic: bool = False,
    ) -> None:
        self._key = jax.random.PRNGKey(np.uint32(derive_seed(seed, Purpose.ACTION_NOISE)))
        self._initial_carry = self.carry = agent.initial_carry(1)

        def act(params: Params, carry: Any, key: Any, observations: Any, step: Any) -> Any:
            key = jax.random.fold_in(key, step)
            return agent.act(params, carry, key, observations, step, explore)

        examples = (params, self.carry, self._key, spec.blank_observations(1), np.int32(0))
        self._act = compile_ahead(act, *examples, deterministic=deterministic)

    def start_episode(self) -> None:
        self.carry = self._initial_carry

    def act(self, params: Params, observation: Observation, step: int) -> NDArray[np.float32]:
        observations = {name: value[None] for name, value in observation.items()}
        actions, self.carry = self._act(params, self.carry, self._key, observations, np.int32(step))
        action: NDArray[np.float32] = np.array(actions)[0]
        return action
