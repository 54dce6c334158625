"""Builds a task's environment, with all its wrappers."""

import dataclasses
from contextlib import nullcontext

import numpy as np

from drqv2.config.schema import Config, EnvConfig
from drqv2.envs import tasks
from drqv2.envs.base import Environment
from drqv2.envs.control import DmControl
from drqv2.envs.custom.environment import CustomEnvironment
from drqv2.envs.rendering.shifts import Shifts
from drqv2.envs.success import Judged
from drqv2.envs.wrappers import (
    SCENE,
    ActionRepeat,
    Observed,
    Pixels,
    PixelsAndState,
    ScaledActions,
    Scenes,
    States,
    Stopwatch,
    Task,
)
from drqv2.errors import UserError
from drqv2.matching import Layout, MisfitError, match
from drqv2.observations import sizes_of
from drqv2.specs import PRIVILEGED, ArraySpec, Spec


def make_environment(
    task: str,
    config: EnvConfig,
    renderer: str,
    observation: str = "pixels",
    rendering_stopwatch: Stopwatch = nullcontext,
) -> Task:
    """As an agent meets it, with actions in [-1, 1]."""
    env = _with_its_own_actions(task, config, renderer, observation, rendering_stopwatch)
    return Task(ScaledActions(env, env.spec), env.spec)


def environment_of(config: Config) -> Task:
    """Makes the environment that a run with `config` would step. Close it when you are done.

        policy = drqv2.load_policy("runs/mine")
        env = drqv2.environment_of(policy.config)
        timestep = env.reset_with_seed(0)
        while not timestep.last():
            timestep = env.step(policy(timestep.observation))
        env.close()

    It repeats each action itself, and gives a dict of unstacked observations. It takes actions in
    the task's own range, as a loaded policy gives them. For an agent's action, which is in [-1, 1],
    call `env.spec.scale_action(action)` first.

    Args:
        config: The settings, from `make_config` or a loaded policy.

    Returns:
        A `dm_env.Environment` that also has a `spec` and `reset_with_seed(seed)`.

    Raises:
        UserError: The config names no task, or its task cannot be made.
    """
    return _with_its_own_actions(
        config.task, config.env, config.renderer, config.observation, nullcontext
    )


def _with_its_own_actions(
    task: str, config: EnvConfig, renderer: str, observation: str, rendering_stopwatch: Stopwatch
) -> Task:
    if not task:
        raise UserError("The run has no task. Name one with --task.")
    if tasks.is_custom_task(task):
        own = CustomEnvironment(task, config, observation, rendering_stopwatch)
        seen: Environment = Observed(ActionRepeat(own, config.action_repeat, own.spec), own.observe)
        if config.success_classifier:
            try:
                seen = Judged(seen, config, own.spec)
            except BaseException:
                own.close()
                raise
        return _in_order(Task(seen, own.spec), task, config.state_order)
    env: Environment
    fake = tasks.FAKE_TASKS.get(task)
    looks = config.color_shift, config.camera_shift, config.backgrounds
    view = config.camera, config.shadow_size, Shifts(*looks) if any(looks) else None
    env = simulator = fake() if fake else DmControl(task, renderer, *view)
    with_state = config.privileged == "state"
    if isinstance(env, DmControl) and observation != "state" and not with_state:
        env.stop_observing()
    actions = env.action_spec()
    bounds = np.broadcast_to(np.stack([actions.minimum, actions.maximum], -1), (*actions.shape, 2))
    env = ActionRepeat(env, config.action_repeat)
    parts = sizes_of(env.observation_spec()) if observation == "state" or with_state else {}
    # Outside the repeat, so that it draws once a step and not once a frame.
    if observation == "state":
        env = States(env)
    elif observation == SCENE:
        assert isinstance(simulator, DmControl)
        env = Scenes(env, simulator.scene)
    else:
        env = (PixelsAndState if with_state else Pixels)(
            env, config.image_size, rendering_stopwatch
        )
    spec = Spec(
        observation={
            k: ArraySpec(a.shape, a.dtype.name) for k, a in env.observation_spec().items()
        },
        action_size=len(bounds),
        frame_stack=config.frame_stack,
        action_repeat=config.action_repeat,
        action_bounds=tuple(map(tuple, bounds.tolist())),
        sources={PRIVILEGED if with_state else "state": tuple(parts)} if parts else {},
        part_sizes=parts if len(parts) > 1 else {},
    )
    return _in_order(Task(env, spec), task, config.state_order)


def _in_order(env: Task, task: str, order: str) -> Task:
    spec = env.spec
    try:
        change = match(Layout.of(spec), Layout.ordered(spec, order))
    except MisfitError as error:
        env.close()
        raise UserError(
            f"The policy does not fit {task}, which {error}.\nChoose a task with those parts. If "
            "they only have other names, import the policy's data again with --keys=OLD=NEW."
        ) from None
    if change is None:
        return env
    numbers = change.numbers
    bounds, sources = dict(spec.vector_bounds), {**spec.sources, "state": tuple(change.parts)}
    if bounds:
        bounds["state"] = tuple(bounds["state"][i] for i in numbers)
    spec = dataclasses.replace(spec, sources=sources, vector_bounds=bounds)
    return Task(Observed(env, lambda seen: seen | {"state": seen["state"][numbers]}), spec)
