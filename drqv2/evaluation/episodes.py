"""Plays a policy, to score it or to record it."""

from collections.abc import Callable, Sequence

import dm_env
import numpy as np
from numpy.typing import NDArray

from drqv2.agents.parts.base import Params
from drqv2.config.schema import Config
from drqv2.envs.batch_pool import make_pool
from drqv2.envs.corrections import executed_in
from drqv2.envs.pool import EnvironmentPool
from drqv2.errors import PhysicsError, UserError
from drqv2.evaluation.outcomes import Outcome, most_frames
from drqv2.evaluation.policy import Policy
from drqv2.matching import check_fits, order_for
from drqv2.seeds import Purpose, derive_seed
from drqv2.specs import Observation, Spec

# Called between steps, with environment 0's new observation if it has one.
Watch = Callable[[Observation | None], None]
# Called with an environment's number, its action (None at a reset), and what came of that.
Keep = Callable[[int, NDArray[np.float32] | None, dm_env.TimeStep], None]


def seeds_of(
    config: Config, numbers: Sequence[int], purpose: Purpose = Purpose.EVALUATION_EPISODES
) -> list[int]:
    """A number always gives the same start."""
    return [derive_seed(config.seed, purpose, number) for number in numbers]


def play_episodes(
    envs: EnvironmentPool,
    policy: Policy,
    params: Params,
    config: Config,
    seeds: list[int],
    watch: Watch = lambda _: None,
    keep: Keep = lambda *_: None,
) -> list[Outcome]:
    """As many at a time as there are environments."""
    outcomes, limit = [], most_frames(config, envs.traits.time_limit)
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
    policy.begin_episodes(seeds)
    for env, timestep in timesteps.items():
        keep(env, None, timestep)
    while True:
        for env, timestep in timesteps.items():
            policy.observe(env, timestep)
        watch(timesteps[0].observation if 0 in timesteps else None)
        going = [env for env, timestep in timesteps.items() if not timestep.last()]
        if not going or step * envs.spec.action_repeat >= limit:
            return [
                outcome._replace(values=envs.episode_values(env), cut=env in going)
                for env, outcome in enumerate(outcomes)
            ]
        actions = policy.act(params, step)
        envs.begin_step({env: actions[env] for env in going})
        timesteps, step = {}, step + 1
        for env, result in envs.end_step():
            if isinstance(result, PhysicsError):
                outcomes[env] = outcomes[env]._replace(physics_error=True)
            else:
                keep(env, executed_in(result, actions[env]), result)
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
            envs.check_seeding(*seeds_of(config, [0]))
    except BaseException:
        envs.close()
        raise
    return envs


def open_for_policy(
    config: Config, trained: Config, spec: Spec, count: int, beside_training: bool = False
) -> EnvironmentPool:
    """For a policy of that `spec`, under other settings than it was `trained` with."""
    envs = make_pool(config.updated(order_for(spec)), count, beside_training=beside_training)
    try:
        check_fits(spec, envs.spec, config.task, own_units=not trained.task)
        if config.env.camera != trained.env.camera and not envs.traits.takes_camera:
            raise UserError(
                f"{config.task} chooses its own camera, so env.camera would change nothing. "
                "Gymnasium's MuJoCo tasks take env.arguments.camera_name."
            )
    except BaseException:
        envs.close()
        raise
    return envs
