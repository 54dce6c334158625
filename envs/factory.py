"""Builds a task's environment, with all its wrappers."""

from contextlib import nullcontext

from drqv2.config.schema import EnvConfig
from drqv2.envs import tasks
from drqv2.envs.base import Environment
from drqv2.envs.control import DmControl
from drqv2.envs.counting import Counting
from drqv2.envs.wrappers import ActionRepeat, FrameStack, Pixels, ScaledActions, Stopwatch


def make_environment(
    task: str, config: EnvConfig, renderer: str, rendering_stopwatch: Stopwatch = nullcontext
) -> FrameStack:
    env: Environment
    env = Counting() if task == tasks.COUNTING else DmControl(task, renderer, config.camera)
    env = ActionRepeat(env, config.action_repeat)
    env = ScaledActions(env)
    env = Pixels(env, config.image_size, rendering_stopwatch)  # Once a step, not once a frame.
    return FrameStack(env, config.frame_stack, config.action_repeat)
