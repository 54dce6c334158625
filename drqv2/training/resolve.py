"""From the settings that a user gave to a whole, consistent config."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from drqv2.agents import find_agent
from drqv2.config.files import ConfigFile, dotted_settings, read_config
from drqv2.config.schema import Config
from drqv2.envs import tasks
from drqv2.errors import UserError
from drqv2.training.run_folder import RunFolder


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
    config = _defaults(given)
    if not _holds_run(given.get("run_dir")):
        first = config.updated({name: given[name] for name in ("preset", "task") if name in given})
        task = tasks.canonical_task(first.task)
        preset = find_agent(config.agent.name).preset(first.preset, task)
        if task == tasks.COUNTING:  # A preset's action repeat is for dm_control's time steps.
            preset.pop("env.action_repeat", None)
        config = config.updated(preset)
    return checked(config.updated(given))


def default_config(settings: Mapping[str, Any], file: ConfigFile | None) -> Config:
    """What the agent that these sources name is run with, if nothing else is given."""
    config = _defaults(_gather(settings, file))
    return config.updated(find_agent(config.agent.name).preset(config.preset, config.task))


def _defaults(given: Mapping[str, Any]) -> Config:
    name = str(given.get("agent.name", Config().agent.name))
    return Config(agent=find_agent(name).config_class(name=name))


def _gather(settings: Mapping[str, Any], file: ConfigFile | None) -> dict[str, Any]:
    given = (file.settings if file else {}) | dotted_settings(settings)
    for name in ("task", "preset") if file and file.provenance else ():
        if file and name in file.settings and given[name] != file.settings[name]:
            raise UserError(
                f"{file.path} has every setting for {name} {file.settings[name]}, and would "
                f"override those for {given[name]}.\n"
                "Put only the settings that you change in a file of your own."
            )
    run_dir = given.get("run_dir")
    if isinstance(run_dir, os.PathLike):
        run_dir = given["run_dir"] = os.fspath(run_dir)
    if not _holds_run(run_dir):
        return given
    if given.get("renderer") == "auto":
        del given["renderer"]
    return RunFolder(given["run_dir"]).recorded_settings() | given


def _holds_run(run_dir: object) -> bool:
    return isinstance(run_dir, str) and run_dir != "" and RunFolder(run_dir).holds_run()


def recorded_config(run_dir: str) -> Config:
    """The config of the run in `run_dir`, which must hold one."""
    if not _holds_run(run_dir):
        raise UserError(
            f"{run_dir} holds no run: it has no config.json. "
            "Give --run_dir a folder that `drqv2 train` wrote."
        )
    return make_config({"run_dir": run_dir})


def checked(config: Config) -> Config:
    """Checks each setting and how they combine, and resolves the task's name and the renderer."""
    config = config.updated({setting.name: setting.value for setting in config.walk()})
    if config.replay.prefetch_depth > config.replay.lag:
        raise UserError(
            f"replay.prefetch_depth ({config.replay.prefetch_depth}) is more than replay.lag "
            f"({config.replay.lag}), the number of batches known ahead. Lower the depth."
        )
    if config.frames < config.seed_frames:
        raise UserError(
            f"frames ({config.frames}) is less than seed_frames ({config.seed_frames}), so the run "
            "would end before it learns. Raise --frames or lower --seed_frames."
        )
    task = tasks.canonical_task(config.task)
    renderer = tasks.choose_renderer(config.renderer, task, prefer_warp=config.preset == "quick")
    # The usual camera has one spelling, which stays right when a policy is scored on another task.
    camera = "" if config.env.camera == tasks.usual_camera(task) else config.env.camera
    return config.updated({"task": task, "renderer": renderer, "env.camera": camera})


def refuse_changes(recorded: Config, config: Config) -> None:
    before = {setting.name: setting.value for setting in recorded.walk()}
    changes = [
        f"{setting.name} from {before.get(setting.name)!r} to {setting.value!r}"
        for setting in config.walk()
        if setting.rule.defines_run and setting.value != before.get(setting.name)
    ]
    if changes:
        raise UserError(
            f"{config.run_dir} holds a run, and continuing it cannot change {', '.join(changes)}.\n"
            "Leave that as it was, or choose another --run_dir."
        )
