"""The settings that a run has where the user gives none: defaults, then the agent's preset."""

import math
from collections.abc import Mapping
from typing import Any

from drqv2.agents.custom import own_defaults
from drqv2.agents.registry import find_agent
from drqv2.config.schema import Config
from drqv2.config.settings import values_of
from drqv2.envs import tasks
from drqv2.launch.rules import obstacle_to_background, refuse_other_agents_settings
from drqv2.system.user_code import modules_named

CHOICES = ("agent.name", "task", "preset", "observation")  # They choose the other defaults.
_ALSO_CHOOSING = ("dataset", "eval_in_training_env", "simulator")
_OFFLINE_EVALUATIONS = 10  # In a run of the preset's length.
# `fast` is an agent's `paper` with these. The published curves have a point every 20,000 frames.
FAST = {
    "num_envs": 16,
    "stagger_frames": 1000,  # An episode of the suite. Or a start is seen once in 16,000 frames.
    "eval_mode": "background",
    "eval_every": 20_000,
    "checkpoint_every": 100_000,
}
FAST_PIXELS = {"agent.precision": "bfloat16", "env.shadow_size": 512, "video_every": 100_000}
_WORLDS, _STRETCH = 64, 4


def with_choices(config: Config, given: Mapping[str, Any]) -> Config:
    return config.updated({name: given[name] for name in CHOICES + _ALSO_CHOOSING if name in given})


def defaults(given: Mapping[str, Any]) -> Config:
    name = str(given.get("agent.name", Config().agent.name))
    agent = find_agent(name)
    refuse_other_agents_settings(name, given)
    return Config(agent=agent.config_class(name=name), observation=agent.observes[0])


def with_preset(config: Config, retuned: bool = True) -> Config:
    """Unless `retuned`, the preset is as it was released, without `_retuned_for_pixels`."""
    task = tasks.canonical_task(config.task)
    agent = find_agent(config.agent.name)
    kept = own_defaults(agent)
    name = "paper" if config.preset == "fast" else config.preset  # An agent knows only two.
    preset = agent.preset(name, task)
    # Only beside the preset that it was written for, and not on top of a subclass's own.
    author: Any = next((kind for kind in agent.__mro__ if "preset" in vars(kind)), agent)
    if config.observation == "pixels" and "pixel_preset" in vars(author):
        preset = preset | author.pixel_preset(name, task)
    if retuned and (config.preset, config.observation) == ("quick", "pixels"):
        # Not inherited: a user's subclass may depend on the values that it was written for.
        preset = preset | vars(agent).get("_retuned_for_pixels", {})
    if config.preset == "fast":
        paper = config.updated({name: x for name, x in preset.items() if name not in kept})
        preset = preset | _fast(paper, task)
    preset = {name: value for name, value in preset.items() if name not in kept}
    if config.dataset:
        usual = config.updated(preset)  # An online agent makes as many updates as it would online.
        online = math.ceil(usual.frames / usual.env.action_repeat * usual.updates_per_step)
        every = math.ceil(preset.setdefault("updates", online) / _OFFLINE_EVALUATIONS)
        preset |= {"eval_every": every, "checkpoint_every": every}
    if not tasks.is_dm_control(task):  # A preset's action repeat is for dm_control's time steps.
        repeat = preset.pop("env.action_repeat", 1)
        # As many steps, and so as quick.
        if config.preset == "quick" and tasks.is_custom_task(task) and not config.dataset:
            for name in ("frames", "seed_frames", "eval_every", "checkpoint_every"):
                preset[name] = preset.get(name, getattr(config, name)) // repeat
    if config.observation == "state":  # So that it needs no renderer.
        preset["video_size"] = 0
    config = config.updated(preset)
    return config.updated(config.agent._implied(config))


def for_many_worlds(config: Config) -> dict[str, Any]:
    """As many updates, spread over more frames, since each world plays only a few episodes."""
    values = values_of(config)
    lengths = "frames", "eval_every", "checkpoint_every", "video_every", "agent.noise_steps"
    return {
        "num_envs": _WORLDS,
        "stagger_frames": FAST["stagger_frames"],
        "updates_per_step": config.updates_per_step / _STRETCH,
        **{name: values[name] * _STRETCH for name in lengths if values.get(name)},
    }


def _fast(config: Config, task: str) -> dict[str, Any]:
    """For the `paper` config. Leaves out what has no effect on this run, or would stop it."""
    fast: dict[str, Any] = FAST | (FAST_PIXELS if config.observation == "pixels" else {})
    if config.dataset or not tasks.is_dm_control(task):  # A dataset's images are drawn already.
        fast.pop("env.shadow_size", None)
    if config.dataset:
        del fast["stagger_frames"]
    if obstacle_to_background(config) or config.simulator == "device":
        del fast["eval_mode"]
    if config.simulator == "device":
        fast.pop("env.shadow_size", None)
        fast |= for_many_worlds(config.updated(fast))
    elif modules_named([task]) == ["__main__"]:  # No worker could import it.
        del fast["num_envs"]
    return fast


def differences_from_paper(config: Config) -> list[tuple[str, tuple[Any, Any]]]:
    """What `fast` changes and the run keeps, each with the paper's value and the run's."""
    values = values_of(config)
    chosen = with_choices(defaults({"agent.name": config.agent.name}), values | {"preset": "paper"})
    paper = with_preset(chosen)
    fast = _fast(paper, config.task)
    return [
        (name, (value, values[name]))
        for name, _, value, _ in paper.walk()
        if name in fast and fast[name] == values[name] != value
    ]


def idle_settings(config: Config) -> dict[str, str]:
    """Those that were changed and that the run ignores, each with the flag that it needs."""
    values, changed = values_of(config), changed_settings(config)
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
