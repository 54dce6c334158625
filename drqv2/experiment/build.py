"""Chooses a run's loop and its evaluator."""

import contextlib

from drqv2.config.schema import Config
from drqv2.runs.checkpoints import Checkpoints
from drqv2.system.preemption import StopRequest
from drqv2.training.background_evaluator import BackgroundEvaluator
from drqv2.training.base_loop import BaseLoop
from drqv2.training.evaluation import open_evaluation_envs
from drqv2.training.evaluators import Evaluator, InlineEvaluator
from drqv2.training.loop import Loop
from drqv2.training.sources.offline import OfflineLoop
from drqv2.training.sources.ray.source import DistributedLoop


def make_loop(config: Config) -> BaseLoop:
    if config.dataset:
        return OfflineLoop(config)
    return DistributedLoop(config) if config.distributed.actors else Loop(config)


def make_evaluator(
    loop: BaseLoop, checkpoints: Checkpoints, stop: StopRequest, stack: contextlib.ExitStack
) -> Evaluator | None:
    """For a loop that has compiled. `stack` closes what this opens."""
    config = loop.config
    if not config.eval_episodes:
        return None
    evaluator: Evaluator
    if loop.evaluates_in_background:
        evaluator = BackgroundEvaluator(config, loop.spec, checkpoints, stop)
    else:
        policy, envs = loop.make_policy(explore=False), loop.evaluation_envs
        if envs is None:
            envs = open_evaluation_envs(config, beside_training=True)
            stack.callback(envs.close)
        evaluator = InlineEvaluator(config, policy, envs, stop)
    stack.callback(evaluator.close)
    return evaluator
