"""The flags of the commands that take a run's settings, or a saved run."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from absl import flags

from drqv2.config.files import ConfigFile, read_config
from drqv2.config.flags import define_argument_flags, define_flags, given_arguments, given_settings
from drqv2.config.schema import Config
from drqv2.errors import UserError
from drqv2.launch.playback import Playback
from drqv2.launch.resolve import default_config, resolve_config
from drqv2.launch.rules import choices_with, refuse_other_agents_settings
from drqv2.scripts.command import parse, parse_known
from drqv2.system.preemption import signals_as_ctrl_c

_GROUPS = {
    "The usual flags": "task agent preset observation frames seed seeds run_dir config label",
    "The agent": "agent.* seed_frames random_start updates_per_step first_updates policy_average",
    "The task": "env.* renderer",
    "Evaluation and videos": "eval_* video_*",
    "Logs and checkpoints": "log_every checkpoint_every keep_every wandb_project",
    "Datasets, demonstrations and fine-tuning": "dataset updates demos demo_share offline_updates "
    "init_*",
    "A real robot": "control_rate stall_seconds steps_from",
    "Exploration": "exploration re3.*",
    "The replay": "replay.*",
    "Speed and hardware": "device devices kernels deterministic num_envs stagger_frames simulator "
    "updates_per_dispatch",
    "Actors and several machines": "distributed.* hosts host coordinator",
}


def parse_config(
    values: flags.FlagValues,
    arguments: list[str],
    usage: str | None,
    file: ConfigFile | None = None,
) -> Config:
    """Adds a flag for every setting to `values`. The agent comes first, as it brings its own.

    `file` is that of --config, if it has been read already.
    """
    early = flags.FlagValues()
    for name in ("agent", "config", "run_dir"):
        flags.DEFINE_string(name, None, "", early)
    parse_known(early, arguments, known_only=True)
    named = {name: early[name].value for name in ("agent", "run_dir") if early[name].value}
    if early.config and not file:  # Once: it may be a pipe.
        file = read_config(Path(early.config))
    defaults = default_config(named, file)

    dotted = re.findall(r"^--?(?:no)?(agent\.\w+)", "\n".join(arguments), re.MULTILINE)
    refuse_other_agents_settings(defaults.agent.name, dotted)

    flags.DEFINE_string(
        "config", None, "A JSON or YAML file of settings. Flags override it.", values
    )
    define_flags(defaults, values, choices_with(defaults.agent.name))
    define_argument_flags(values, arguments)
    parse(values, arguments, usage, groups=_GROUPS)
    return resolve_config(given_settings(defaults, values), file)


def define_playback_flags(values: flags.FlagValues, arguments: list[str]) -> None:
    define_argument_flags(values, arguments)
    flags.DEFINE_string("run_dir", None, "The run's folder.", values)
    flags.DEFINE_string("checkpoint", "latest", "latest (the default), best, or a frame.", values)
    flags.DEFINE_string("task", None, "Another task, with the same sizes.", values)
    flags.DEFINE_string("env.camera", None, "Another camera.", values)
    for name in ("color", "camera"):
        flags.DEFINE_float(
            f"env.{name}_shift", None, f"Changes the {name} at random: 0 to 1.", flag_values=values
        )
    flags.DEFINE_string(
        "env.backgrounds", None, "A folder of images or videos, for behind the scene.", values
    )
    flags.DEFINE_string("env.python", None, "Where the task's own Python now lies.", values)
    flags.DEFINE_integer("env.action_repeat", None, "Another action repeat.", flag_values=values)
    flags.DEFINE_string(
        "renderer", None, "gl, warp or warp_batch, instead of the run's own.", values
    )
    flags.DEFINE_float("control_rate", None, "Another rate. 0 never waits.", flag_values=values)
    classifier = "Another learned reward, or empty for the task's own."
    flags.DEFINE_string("env.success_classifier", None, classifier, values)
    flags.DEFINE_bool("explore", False, "Act with training's noise, not the mean action.", values)
    flags.DEFINE_integer("seed", None, "Other episodes than the run's own.", flag_values=values)


@contextlib.contextmanager
def open_playback(
    values: flags.FlagValues, most_envs: int, to_record: bool = False
) -> Iterator[Playback]:
    if not values.run_dir:
        raise UserError("Which run? Give its folder with --run_dir.")
    of_env = ["camera", "python", "action_repeat", "color_shift", "camera_shift", "backgrounds"]
    of_env += ["success_classifier"]
    names = ("task", "renderer", "seed", "control_rate", *(f"env.{name}" for name in of_env))
    changes = {name: values[name].value for name in names}
    given = {name: value for name, value in changes.items() if value not in (None, "auto")}
    given |= given_arguments(values)
    given |= {"env.success_sha256": ""} if "env.success_classifier" in given else {}
    how = values.run_dir, values.checkpoint, given, most_envs, values.explore, to_record
    with signals_as_ctrl_c(), contextlib.closing(Playback(*how)) as playback:
        yield playback
