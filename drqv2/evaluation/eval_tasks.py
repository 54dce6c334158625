"""The tests of --eval_tasks: further environments, in which each evaluation scores the policy."""

import contextlib
from collections.abc import Mapping

from drqv2.agents.parts.base import Params
from drqv2.config.schema import Config
from drqv2.envs.pool import EnvironmentPool
from drqv2.errors import UserError
from drqv2.evaluation.episodes import open_for_policy, play_episodes, seeds_of
from drqv2.evaluation.outcomes import Outcome
from drqv2.evaluation.policy import Policy
from drqv2.specs import Spec
from drqv2.system.preemption import Interruptible

Tests = Mapping[str, tuple[Config, EnvironmentPool]]


def open_tests(
    configs: Mapping[str, Config], run: Config, spec: Spec, stack: contextlib.ExitStack
) -> Tests:
    tests = {}
    for name, config in configs.items():
        try:
            count = min(config.num_envs, config.eval_episodes)
            envs = open_for_policy(config, run, spec, count, beside_training=True)
            stack.callback(envs.close)
        except UserError as error:
            raise UserError(f"For {name} in eval_tasks: {error}") from error
        tests[name] = config, envs
    return tests


def play_tests(
    tests: Tests, policy: Policy, params: Params, stop: Interruptible
) -> dict[str, list[Outcome]]:
    """From the starts of the run's own evaluation, so that only the change tells them apart."""
    return {
        name: play_episodes(
            envs,
            policy,
            params,
            config,
            seeds_of(config, range(config.eval_episodes)),
            lambda _: stop.check(),
        )
        for name, (config, envs) in tests.items()
    }
