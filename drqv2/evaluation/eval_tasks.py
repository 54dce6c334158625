"""The tests of --eval_tasks: further environments, in which each evaluation scores the policy."""

import contextlib
from collections.abc import Mapping

from drqv2.agents.parts.base import Params
from drqv2.config.schema import Config
from drqv2.envs.pool import EnvironmentPool
from drqv2.errors import UserError
from drqv2.evaluation.episodes import (
    Outcome,
    check_policy_fits,
    open_evaluation_envs,
    play_episodes,
)
from drqv2.evaluation.policy import Policy
from drqv2.specs import Spec
from drqv2.system.preemption import Interruptible

Tests = Mapping[str, tuple[Config, EnvironmentPool]]


def open_tests(configs: Mapping[str, Config], spec: Spec, stack: contextlib.ExitStack) -> Tests:
    tests = {}
    for name, config in configs.items():
        try:
            envs = open_evaluation_envs(config, may_reset=False, beside_training=True)
            stack.callback(envs.close)
            check_policy_fits(spec.to_json(), envs.spec.to_json(), config.task)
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
            envs, policy, params, config, range(config.eval_episodes), lambda _: stop.check()
        )
        for name, (config, envs) in tests.items()
    }
