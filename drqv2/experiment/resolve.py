"""From the settings that a user gave to a whole, consistent config."""

import math
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from drqv2.agents.custom import own_defaults
from drqv2.agents.registry import find_agent
from drqv2.config.files import ConfigFile, dotted_settings, read_config
from drqv2.config.flags import flag_name
from drqv2.config.presets import FAST, FAST_PIXELS
from drqv2.config.schema import Config
from drqv2.data.datasets import Dataset, absolute
from drqv2.envs import tasks
from drqv2.errors import UserError
from drqv2.experiment.rules import (
    check_observation,
    refuse_idle_re3_settings,
    refuse_other_agents_settings,
)
from drqv2.runs.folder import RunFolder
from drqv2.system.user_code import modules_named
from drqv2.training import evaluation_mode
from drqv2.training.remote_settings import check_actors, check_reverb

_CHOICES = ("agent.name", "task", "preset", "observation")  # They choose the other defaults.
_ALSO_CHOOSING = ("dataset", "eval_in_training_env")
_ONLINE_ONLY = (
    "frames",
    "seed_frames",
    "updates_per_step",
    "first_updates",
    "stagger_frames",
    "eval_in_training_env",
    "replay.capacity",
    "replay.lag",
)
_OFFLINE_EVALUATIONS = 10  # In a run of the preset's length.


def make_config(
    settings: Mapping[str, Any] | None = None, file: str | os.PathLike[str] | None = None
) -> Config:
    """Later wins: defaults, the preset for the agent and task, `file`, `settings`.

    Settings may be nested or dotted. If `run_dir` holds a run, its settings take the preset's
    place.
    """
    return resolve_config(settings or {}, read_config(Path(file)) if file else None)


def resolve_config(settings: Mapping[str, Any], file: ConfigFile | None) -> Config:
    given = _gather(settings, file)
    if given.get("replay.address"):
        given.setdefault("replay.backend", "reverb")
    config = _defaults(given)
    if not _holds_run(given.get("run_dir")):
        if path := _chosen(config, given).dataset:
            given = Dataset("dataset", path).settings(given) | given
        config = _with_preset(_chosen(config, given))
    usual = {setting.name: setting.value for setting in config.walk()}
    config = checked(config.updated(given))
    # A run's config.json has every setting, whether it has an effect or not.
    chosen = [*dotted_settings(settings), *(file.settings if file and not file.provenance else ())]
    refuse_idle_re3_settings(config, chosen)
    # A program may hand back every setting of a config, and so these at their usual values.
    _refuse_the_other_loops_settings(config, [n for n in chosen if given.get(n) != usual.get(n)])
    return config


def _chosen(config: Config, given: Mapping[str, Any]) -> Config:
    return config.updated(
        {name: given[name] for name in _CHOICES + _ALSO_CHOOSING if name in given}
    )


def _refuse_the_other_loops_settings(config: Config, names: list[str]) -> None:
    for name in names:
        if config.dataset and name in _ONLINE_ONLY:
            raise UserError(
                f"{name} has no effect with --dataset, which plays no frames and draws from all of "
                "the data. Leave it out: --updates is the run's length."
            )
        if name == "updates" and not config.dataset:
            raise UserError(
                "updates is the length of a run on a --dataset. Add one, or use --frames."
            )
        if name.startswith("distributed.") and not config.distributed.actors:
            raise UserError(f"{name} has no effect without actors. Add --distributed.actors=N.")
        if name == "demo_share" and not config.demos:
            raise UserError("demo_share has no effect alone. Name a dataset with --demos.")


def idle_settings(config: Config) -> dict[str, str]:
    """Those that were changed and that the run ignores, each with the flag that it needs."""
    values, changed = {s.name: s.value for s in config.walk()}, changed_settings(config)
    return {
        name: "--{}={}".format(*rule.needs)
        for name, _, _, rule in config.walk()
        if name in changed and rule.needs and values[rule.needs[0]] != rule.needs[1]
    }


def changed_settings(config: Config) -> list[str]:
    """Those whose values are not what the defaults and the preset give this agent and task."""
    values = {setting.name: setting.value for setting in config.walk()}
    usual = _with_preset(_chosen(_defaults({"agent.name": config.agent.name}), values))
    return [name for name, _, value, _ in usual.walk() if values[name] != value]


def default_config(settings: Mapping[str, Any], file: ConfigFile | None) -> Config:
    """What the agent that these sources name is run with, if nothing else is given."""
    return _with_preset(_defaults(_gather(settings, file)))


def _defaults(given: Mapping[str, Any]) -> Config:
    name = str(given.get("agent.name", Config().agent.name))
    agent = find_agent(name)
    refuse_other_agents_settings(name, given)
    return Config(agent=agent.config_class(name=name), observation=agent.observes[0])


def _with_preset(config: Config) -> Config:
    task = tasks.canonical_task(config.task)
    agent = find_agent(config.agent.name)
    kept = own_defaults(agent)
    name = "paper" if config.preset == "fast" else config.preset  # An agent knows only two.
    preset = agent.preset(name, task)
    # Only beside the preset that it was written for, and not on top of a subclass's own.
    author: Any = next((kind for kind in agent.__mro__ if "preset" in vars(kind)), agent)
    if config.observation == "pixels" and "pixel_preset" in vars(author):
        preset = preset | author.pixel_preset(name, task)
    if config.preset == "fast":
        preset = preset | _fast(config, task)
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
    return config.updated(preset)


def _fast(config: Config, task: str) -> dict[str, Any]:
    """Leaves out what has no effect on this run, or would stop it."""
    fast: dict[str, Any] = FAST | (FAST_PIXELS if config.observation == "pixels" else {})
    if config.dataset or not tasks.is_dm_control(task):  # A dataset's images are drawn already.
        fast.pop("env.shadow_size", None)
    if config.dataset:
        del fast["stagger_frames"]
    if evaluation_mode.obstacle(config):
        del fast["eval_mode"]
    if modules_named([task]) == ["__main__"]:  # No worker could import it.
        del fast["num_envs"]
    return fast


def differences_from_paper(config: Config) -> list[tuple[str, tuple[Any, Any]]]:
    """What `fast` changes and the run keeps, each with the paper's value and the run's."""
    values = {setting.name: setting.value for setting in config.walk()}
    chosen = _chosen(_defaults({"agent.name": config.agent.name}), values | {"preset": "paper"})
    fast = _fast(config, config.task)
    return [
        (name, (value, values[name]))
        for name, _, value, _ in _with_preset(chosen).walk()
        if name in fast and fast[name] == values[name] != value
    ]


def _gather(settings: Mapping[str, Any], file: ConfigFile | None) -> dict[str, Any]:
    given = (file.settings if file else {}) | dotted_settings(settings)
    if file and file.provenance:
        for name, value in ({"observation": Config.observation} | file.settings).items():
            if name in _CHOICES and given.get(name, value) != value:
                raise UserError(
                    f"{file.path} has every setting for {flag_name(name)} {value}, and would "
                    f"override those for {given[name]}.\n"
                    "Put only the settings that you change in a file of your own."
                )
    given = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in given.items()}
    run_dir = given.get("run_dir")
    if not _holds_run(run_dir):
        return given
    if given.get("renderer") == "auto":
        del given["renderer"]
    recorded = RunFolder(given["run_dir"]).recorded_settings()
    if "agent.name" in given and given["agent.name"] != (agent := recorded.get("agent.name")):
        raise _cannot_change(run_dir, [f"agent from {agent!r} to {given['agent.name']!r}"])
    return recorded | given


def _holds_run(run_dir: object) -> bool:
    return isinstance(run_dir, str) and run_dir != "" and RunFolder(run_dir).holds_run()


def recorded_config(run_dir: str) -> Config:
    """The config of the run in `run_dir`, which must hold one."""
    return checked(config_as_recorded(run_dir))


def config_as_recorded(run_dir: str) -> Config:
    """Without looking its task up."""
    if not _holds_run(run_dir):
        raise UserError(
            f"{run_dir} holds no run: it has no config.json. "
            "Give a folder that `drqv2 train` wrote, or one of those inside a sweep's."
        )
    given = _gather({"run_dir": run_dir}, None)
    return _defaults(given).updated(given)


def checked(config: Config) -> Config:
    """Checks each setting and how they combine, and resolves the task's name and the renderer."""
    config = config.updated({setting.name: setting.value for setting in config.walk()})
    check_observation(config.agent.name, config.observation)
    check_reverb(config.replay)
    check_actors(config)
    if config.replay.backend == "local" and config.replay.prefetch_depth > config.replay.lag:
        raise UserError(
            f"replay.prefetch_depth ({config.replay.prefetch_depth}) is more than replay.lag "
            f"({config.replay.lag}), the number of batches known ahead. Lower the depth."
        )
    if config.eval_mode == "background" and (why := evaluation_mode.obstacle(config)):
        raise evaluation_mode.refusal(why)
    if config.dataset and config.replay.backend != "local":
        raise UserError("A --dataset is read where it lies. Leave out --replay.backend.")
    if config.dataset and config.exploration != "none":
        raise UserError("A run on a --dataset cannot explore. Leave out --exploration.")
    if not (config.task or config.dataset):
        raise UserError("task is empty, which only a run on a --dataset allows. Name one.")
    if config.frames < config.seed_frames and not config.dataset:
        raise UserError(
            f"frames ({config.frames}) is less than seed_frames ({config.seed_frames}), so the run "
            "would end before it learns. Raise --frames or lower --seed_frames."
        )
    task = tasks.canonical_task(config.task)
    if not tasks.is_custom_task(task):
        _refuse_own_tasks_settings(config, task or "a dataset")
    if config.init_weights != "all" and not config.init_from:
        raise UserError("init_weights has no effect alone. Name a run with --init_from.")
    renderer = tasks.choose_renderer(config.renderer, task, prefer_warp=config.preset == "quick")
    # The usual camera has one spelling, which stays right when a policy is scored on another task.
    camera = "" if config.env.camera == tasks.usual_camera(task) else config.env.camera
    resolved = {"task": task, "renderer": renderer, "env.camera": camera}
    paths = {"dataset": absolute(config.dataset), "demos": absolute(config.demos)}
    paths["env.python"] = absolute(shutil.which(config.env.python) or config.env.python)
    return config.updated(resolved | paths | ({} if task else {"eval_episodes": 0}))


def _refuse_own_tasks_settings(config: Config, task: str) -> None:
    for name in ("arguments", "as_images", "python"):
        if getattr(config.env, name):
            raise UserError(f"env.{name} is for a task of your own, and {task} takes none.")
    if config.env.normalize == "bounds":
        raise UserError(f"{task} declares no bounds for its states. Use --env.normalize=running.")


def refuse_changes(recorded: Config, config: Config) -> None:
    before = {setting.name: setting.value for setting in recorded.walk()}
    changes = [
        f"{setting.name} from {before.get(setting.name)!r} to {setting.value!r}"
        for setting in config.walk()
        if setting.rule.defines_run and setting.value != before.get(setting.name)
    ]
    after = {setting.name: setting.value for setting in config.walk()}
    changes += [  # Actors may come and go, and data may move: it is compared when it is opened.
        f"{name} from {before[name]!r} to {after[name]!r}"
        for name in ("dataset", "demos", "distributed.actors")
        if bool(before[name]) != bool(after[name])
    ]
    if changes:
        raise _cannot_change(config.run_dir, changes)


def _cannot_change(run_dir: object, changes: list[str]) -> UserError:
    return UserError(
        f"{run_dir} holds a run, and continuing it cannot change {', '.join(changes)}.\n"
        "Leave that as it was, or choose another --run_dir."
    )
