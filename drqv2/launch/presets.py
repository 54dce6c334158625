"""The settings that a run has where the user gives none: defaults, then the agent's preset."""

from collections.abc import Collection, Mapping
from typing import Any

from drqv2.agents.registry import declared_after, find_agent, is_asymmetric, preset_of
from drqv2.config.schema import Config
from drqv2.config.settings import values_of
from drqv2.envs import tasks
from drqv2.evaluation.background import obstacle_to_background
from drqv2.modes import mode_of
from drqv2.runs.recorded import defaults
from drqv2.system.user_code import only_here

CHOICES = ("agent.name", "task", "preset", "observation")  # They choose the other defaults.
_ALSO_CHOOSING = ("dataset", "demos", "eval_in_training_env", "simulator", "control_rate")
# `fast` is an agent's `paper` with these. The published curves have a point every 20,000 frames.
FAST = {
    "num_envs": 16,
    "stagger_frames": 1000,  # An episode of the suite. Or a start is seen once in 16,000 frames.
    "eval_mode": "background",
    "eval_every": 20_000,
    "checkpoint_every": 100_000,
}
FAST_PIXELS = {"agent.precision": "bfloat16", "env.shadow_size": 512, "video_every": 100_000}


def with_choices(config: Config, given: Mapping[str, Any]) -> Config:
    return config.updated({name: given[name] for name in CHOICES + _ALSO_CHOOSING if name in given})


def with_preset(config: Config) -> Config:
    task, agent = tasks.canonical_task(config.task), find_agent(config.agent.name)
    name = "paper" if config.preset == "fast" else config.preset  # An agent knows only two.
    preset = preset_of(agent, name, task)
    if config.observation == "pixels":
        preset |= preset_of(agent, name, task, "pixel_preset")
    if config.preset == "fast":
        declared = declared_after(agent, "preset")
        preset |= {k: x for k, x in _fast(config.updated(preset)).items() if k not in declared}
    preset = mode_of(config).defaults(config, preset)
    if not tasks.is_dm_control(task):  # A preset's action repeat is for dm_control's time steps.
        preset.pop("env.action_repeat", None)
        if not is_asymmetric(agent):
            preset["env.privileged"] = "none"
    if config.observation == "state":  # So that it needs no renderer.
        preset["video_size"] = 0
    config = config.updated(preset)
    return config.updated(config.agent.implied_settings(config))


def _fast(paper: Config) -> dict[str, Any]:
    """Leaves out what has no effect on this run, or would stop it."""
    fast: dict[str, Any] = FAST | (FAST_PIXELS if paper.observation == "pixels" else {})
    if not tasks.is_dm_control(tasks.canonical_task(paper.task)):
        fast.pop("env.shadow_size", None)
    if obstacle_to_background(paper):
        del fast["eval_mode"]
    if only_here([paper.task]):  # No worker could make it.
        del fast["num_envs"]
    return mode_of(paper).fast(paper, fast)


def differences_from_paper(config: Config) -> list[tuple[str, tuple[Any, Any]]]:
    """What `fast` changes and the run keeps, each with the paper's value and the run's."""
    values = values_of(config)
    chosen = with_choices(defaults({"agent.name": config.agent.name}), values | {"preset": "paper"})
    paper = with_preset(chosen)
    fast = _fast(paper)
    return [
        (name, (value, values[name]))
        for name, _, value, _ in paper.walk()
        if name in fast and fast[name] == values[name] != value
    ]


def idle_settings(config: Config, changed: Collection[str]) -> dict[str, str]:
    """Those that were changed and that the run ignores, each with the flag that it needs."""
    values = values_of(config)
    return {
        name: "--{}={}".format(*rule.needs)
        for name, _, _, rule in config.walk()
        if name in changed and rule.needs and values[rule.needs[0]] != rule.needs[1]
    }


def changed_settings(config: Config) -> list[str]:
    """Those whose values are not what the defaults and the preset give this agent and task."""
    values = values_of(config)
    usual = with_preset(with_choices(defaults({"agent.name": config.agent.name}), values))
    return [name for name, _, value, _ in usual.walk() if values[name] != value]
