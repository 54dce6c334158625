"""Finds the goals for --agent.hindsight, or says why a run cannot have it."""

import contextlib

import numpy as np

from drqv2.config.schema import Config
from drqv2.envs.custom.environment import open_simulator
from drqv2.envs.custom.goals import GOAL_KEYS
from drqv2.envs.tasks import is_custom_task
from drqv2.errors import UserError
from drqv2.sampling.draws import Draws
from drqv2.sampling.goals import Goals
from drqv2.sampling.queue import queues_of
from drqv2.specs import Spec

_SHARE = 0.8  # The paper's four other goals for each real one.


def open_goals(
    config: Config, spec: Spec, draws: Draws, stack: contextlib.ExitStack
) -> Goals | None:
    """They are judged by an environment of their own, which is never reset or stepped."""
    if not config.agent.hindsight:
        return None
    if not config.task:
        raise UserError("agent.hindsight asks the task for its rewards. Name that with --task.")
    if not (is_custom_task(config.task) and spec.parts.keys() >= set(GOAL_KEYS)):
        raise UserError(
            "agent.hindsight needs a --task whose agent sees the vectors achieved_goal and "
            f"desired_goal, and this one sees {', '.join([*spec.images, *spec.parts]):.200}.\n"
            "Choose such a task, with --observation=state if it has no camera, or leave it out."
        )
    for why, applies in _obstacles(config, spec, draws).items():
        if applies:
            raise UserError(f"agent.hindsight does not go with {why}. Leave one out.")
    achieved, desired = (spec.parts[key] for key in GOAL_KEYS)
    blank = [part.of(spec.blank_observations(2)) for part in (achieved, desired)]
    if np.shape(blank[0]) != np.shape(blank[1]):
        raise UserError("achieved_goal and desired_goal differ in size. Give them the same.")
    judge = stack.enter_context(contextlib.closing(open_simulator(config.task, config.env)))
    judge.judge_goals(*blank)
    return Goals(achieved, desired, judge.judge_goals, _SHARE)


def _obstacles(config: Config, spec: Spec, draws: Draws) -> dict[str, object]:
    second = "since it opens a second environment"
    return {
        f"{config.agent.name}, which learns only from its own goals": queues_of(draws),
        "an action repeat, whose rewards compute_reward cannot give": spec.action_repeat > 1,
        "a vector of rewards": spec.objectives,
        "a learned reward": config.env.success_classifier,
        "Reverb, which keeps no episodes": config.replay.backend != "local",
        f"--control_rate, {second}": config.control_rate,
        f"--eval_in_training_env, {second}": config.eval_in_training_env,
    }
