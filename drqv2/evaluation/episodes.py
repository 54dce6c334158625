"""Plays a policy, to score it or to record it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import dm_env
import numpy as np
from numpy.typing import NDArray

from drqv2.agents.parts.base import Params
from drqv2.config.schema import Config
from drqv2.envs.batch_pool import make_pool
from drqv2.envs.pool import EnvironmentPool
from drqv2.errors import PhysicsError, UserError
from drqv2.evaluation.policy import Policy
from drqv2.seeds import Purpose, derive_seed
from drqv2.specs import Observation

# Called between steps, with environment 0's new observation if it has one.
Watch = Callable[[Observation | None], None]
# Called with an environment's number, its action (None at a reset), and what came of that.
Keep = Callable[[int, NDArray[np.float32] | None, dm_env.TimeStep], None]


class Outcome(NamedTuple):
    reward: float
    frames: int
    physics_error: bool
    values: Mapping[str, float] = {}


def mean_values(outcomes: Sequence[Outcome]) -> dict[str, float]:
    """An episode that never gave one counts as 0."""
    names = {name: None for outcome in outcomes for name in outcome.values}
    return {name: sum(o.values.get(name, 0) for o in outcomes) / len(outcomes) for name in names}


def play_episodes(
    envs: EnvironmentPool,
    policy: Policy,
    params: Params,
    config: Config,
    numbers: Sequence[int],
    watch: Watch = lambda _: None,
    keep: Keep = lambda *_: None,
) -> list[Outcome]:
    """As many at a time as there are environments. A number always gives the same start."""
    seeds = [derive_seed(config.seed, Purpose.EVALUATION_EPISODES, number) for number in numbers]
    outcomes, limit = [], config.eval_max_frames
    for first in range(0, len(seeds), len(envs)):
        together = seeds[first : first + len(envs)]
        outcomes += _play_together(envs, policy, params, together, limit, watch, keep)
    return outcomes


def _play_together(
    envs: EnvironmentPool,
    policy: Policy,
    params: Params,
    seeds: list[int],
    limit: int,
    watch: Watch,
    keep: Keep,
) -> list[Outcome]:
    outcomes, step = [Outcome(0.0, 0, False)] * len(seeds), 0
    timesteps = envs.reset(dict(enumerate(seeds)))
    for env, timestep in timesteps.items():
        keep(env, None, timestep)
    while True:
        for env, timestep in timesteps.items():
            policy.observe(env, timestep)
        watch(timesteps[0].observation if 0 in timesteps else None)
        going = [env for env, timestep in timesteps.items() if not timestep.last()]
        if not going or step * envs.spec.action_repeat >= limit:
            return [o._replace(values=envs.episode_values(env)) for env, o in enumerate(outcomes)]
        actions = policy.act(params, step)
        envs.begin_step({env: actions[env] for env in going})
        timesteps, step = {}, step + 1
        for env, result in envs.end_step():
            if isinstance(result, PhysicsError):
                outcomes[env] = outcomes[env]._replace(physics_error=True)
            else:
                keep(env, actions[env], result)
                timesteps[env], frames = result, step * envs.spec.action_repeat
                outcomes[env] = Outcome(outcomes[env].reward + result.reward, frames, False)


def open_evaluation_envs(
    config: Config, may_reset: bool, beside_training: bool = False
) -> EnvironmentPool:
    """With `may_reset`, it spends a few resets on checking that the task follows its seed."""
    count = min(config.num_envs, config.eval_episodes)
    envs = make_pool(config, count, beside_training=beside_training)
    try:
        if may_reset:
            envs.check_seeding(derive_seed(config.seed, Purpose.EVALUATION_EPISODES, 0))
    except BaseException:
        envs.close()
        raise
    return envs


def check_policy_fits(trained: Mapping[str, Any], played: Mapping[str, Any], task: str) -> None:
    def sizes(spec: Mapping[str, Any]) -> str:
        shapes = {name: "x".join(map(str, a["shape"])) for name, a in spec["observation"].items()}
        return ", ".join(f"{k} {v}" for k, v in (shapes | {"action": spec["action_size"]}).items())

    if sizes(trained) != sizes(played):
        raise UserError(
            f"The policy ({sizes(trained)}) does not fit {task} ({sizes(played)}). "
            "Choose a task of the same sizes."
        )
