"""MO-MPO: Abdolmaleki et al., 2020 (arXiv 2005.07513), as in Acme."""

import math

import jax
import jax.numpy as jnp

from drqv2.agents.online.mpo import MPO, State
from drqv2.agents.parts import presets
from drqv2.agents.parts.base import Metrics, Preset
from drqv2.agents.parts.settings import agent_settings
from drqv2.agents.parts.steps import transition_of
from drqv2.config.schema import AgentConfig
from drqv2.config.settings import setting
from drqv2.errors import UserError
from drqv2.sampling.draws import Draw, Priorities, Samples
from drqv2.specs import OBJECTIVES, Spec


@agent_settings
class MOMPOConfig(AgentConfig):
    """The settings of MO-MPO. Each is a flag: --agent.NAME."""

    batch_size: int = 512
    n_step: int = 5
    discount: float = 0.99
    learning_rate: float = 1e-4
    target_rate: float = 1.0
    target_every: int = 200
    hidden_size: int = 256
    layers: int = 3
    max_gradient: float = 40.0
    sampled_actions: int = 20
    first_std: float = 0.5
    weights_bound: float = 0.1
    mean_bound: float = 1e-3
    std_bound: float = 1e-6
    first_dual: float = 1.0
    first_std_dual: float = 10.0
    dual_learning_rate: float = 0.01
    objective_bounds: str = setting(
        "",
        "The preferences: a KL bound for each objective, joined with +. A larger bound gives more "
        "influence, and 0 none. Empty for weights_bound on all.",
    )
    effort_bound: float = setting(
        0.0, "The bound of one more objective, which is to keep actions small.", minimum=0
    )
    # These are not in the paper.
    reward_per_frame: bool = False


def _bounds_in(text: str, objectives: int) -> list[float]:
    try:
        bounds = [float(part) for part in text.split("+")]
    except ValueError:
        bounds = []
    if len(bounds) != objectives or not all(0 <= x < math.inf for x in bounds):
        raise UserError(
            f"agent.objective_bounds is {text!r:.60}, and the task has {objectives} "
            f"objective{'s' * (objectives > 1)}. Give a bound of 0 or more for each, as in "
            f"{'+'.join(['0.1'] * objectives)}."
        )
    return bounds


class MOMPO(MPO):
    """MPO with a Q and a temperature for each objective, so that their scales do not matter."""

    config_class = MOMPOConfig
    config: MOMPOConfig

    @staticmethod
    def preset(preset: str, task: str) -> Preset:
        if preset == "quick":
            return MPO.preset(preset, task) | {"agent.mean_bound": 0.005}
        return presets.PAPER_STATES | {"seed_frames": 1000, "updates_per_step": 1 / 32}

    def __init__(self, config: MOMPOConfig, spec: Spec) -> None:
        rewards = max(spec.objectives, 1)
        super().__init__(config, spec, outputs=rewards)
        self.draws = {"batch": Draw(config.batch_size, config.n_step, objectives=spec.objectives)}
        given = config.objective_bounds
        bounds = _bounds_in(given, rewards) if given else [config.weights_bound] * rewards
        bounds.append(config.effort_bound)
        self._counted = [k for k, bound in enumerate(bounds) if bound]
        self.bounds = [bounds[k] for k in self._counted]
        self._reads_reward = not spec.objectives
        if not self.bounds:
            raise UserError("With every bound at 0, nothing is learned. Raise one of them.")

    def learn(
        self, state: State, samples: Samples, key: jax.Array, step: jax.Array
    ) -> tuple[State, Metrics, Priorities]:
        batch, extras = samples["batch"].batch, samples["batch"].extras

        def summed(reward: jax.Array) -> jax.Array:  # [B, T] -> [B]
            return transition_of(batch._replace(reward=reward), self.config, self.spec).reward

        rewards = jax.vmap(summed, -1, -1)(extras.get(OBJECTIVES, batch.reward[..., None]))
        transition = transition_of(batch, self.config, self.spec)._replace(reward=rewards)
        return *self.improve(state, transition, key), {}

    def scores(self, q: jax.Array, actions: jax.Array) -> jax.Array:
        """[K, N, B]. Each gets a softmax of its own, and only then are they added."""
        scores = [*jnp.moveaxis(q, -1, 0), -jnp.square(actions).sum(axis=-1)]
        return jnp.stack([scores[k] for k in self._counted])
