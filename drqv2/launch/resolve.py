"""From the settings that a user gave to a whole, consistent config."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from drqv2.config.files import ConfigFile, dotted_settings, read_config
from drqv2.config.flags import flag_name
from drqv2.config.schema import Config
from drqv2.config.settings import values_of
from drqv2.errors import UserError
from drqv2.launch.presets import CHOICES, with_choices, with_preset
from drqv2.launch.rules import (
    checked,
    eval_task_configs,
    refuse_idle_settings,
    refuse_other_agents_settings,
)
from drqv2.modes import mode_of
from drqv2.runs.folder import RunFolder
from drqv2.runs.initial_weights import inherited_order
from drqv2.runs.provenance import changed_sources
from drqv2.runs.recorded import cannot_change, config_as_recorded, defaults, migrated
from drqv2.runs.trust import TO_ACT, TO_TRAIN, check_trusted, trust

_log = logging.getLogger(__name__)


def make_config(
    settings: Mapping[str, Any] | None = None, file: str | os.PathLike[str] | None = None
) -> Config:
    """Returns the checked `Config` of a run, ready for `train`.

        config = drqv2.make_config({"task": "walker_walk", "agent.batch_size": 128})

    As on the command line, each of these overrides those before it: the defaults, the preset for
    the agent and task, `file`, and `settings`. If the setting `run_dir` names an existing run, that
    run's settings take the preset's place.

    Args:
        settings: Values by their flags' names, either dotted, as above, or nested, as in
            `{"agent": {"batch_size": 128}}`. `{"agent": "sac"}` chooses an agent.
        file: The path of a JSON or YAML file of such settings.

    Raises:
        UserError: A name is unknown, a value is not allowed, or the file cannot be read.
    """
    return resolve_config(settings or {}, read_config(Path(file)) if file else None)


def resolve_config(settings: Mapping[str, Any], file: ConfigFile | None) -> Config:
    given = _gather(settings, file, TO_TRAIN)
    if given.get("replay.address"):
        given.setdefault("replay.backend", "reverb")
    refuse_other_agents_settings((config := defaults(given)).agent.name, given)
    if not _holds_run(given.get("run_dir")):
        chosen_so_far = with_choices(config, given)
        given = mode_of(chosen_so_far).given(chosen_so_far, given)
        given = inherited_order(given) | given
        config = with_preset(with_choices(config, given))
    usual = values_of(config)
    config = checked(config.updated(given))
    # A run's config.json has every setting, whether it has an effect or not.
    chosen = [*dotted_settings(settings), *(file.settings if file and not file.provenance else ())]
    # A program may hand back every setting of a config, and so these at their usual values.
    implied = config.agent.implied_settings(config)
    changed = [
        n for n in chosen if given.get(n) not in (usual.get(n), implied.get(n, usual.get(n)))
    ]
    refuse_idle_settings(config, chosen, changed)
    if _holds_run(config.run_dir):  # Its config is read again, and the user has named its code.
        trust({name: value for name, value in values_of(config).items() if name in chosen})
    if "eval_tasks" in chosen:
        eval_task_configs(config)
    if file and not _holds_run(config.run_dir):
        for module in changed_sources(file.provenance, config):
            _log.warning(
                f"The source of {module} is not that which {file.path} trained with, so this run "
                "is another experiment. The user's files of that one are in code/ beside it."
            )
    return config


def default_config(settings: Mapping[str, Any], file: ConfigFile | None) -> Config:
    """What the agent that these sources name is run with, if nothing else is given."""
    return with_preset(defaults(_gather(settings, file, TO_ACT)))


def _gather(
    settings: Mapping[str, Any], file: ConfigFile | None, use: tuple[str, ...]
) -> dict[str, Any]:
    own = dotted_settings(settings)
    if file and (file.provenance or file.path.with_name("checkpoints").is_dir()):
        check_trusted(file, use, given=own)
    stored = (migrated(file.settings) if file.provenance else file.settings) if file else {}
    given = stored | own
    if file and file.provenance:
        for name, value in stored.items():
            if name in CHOICES and given.get(name, value) != value:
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
        raise cannot_change(run_dir, [f"agent from {agent!r} to {given['agent.name']!r}"])
    check_trusted(RunFolder(given["run_dir"]).recorded(), use, given)
    return migrated(recorded) | given


def _holds_run(run_dir: object) -> bool:
    return isinstance(run_dir, str) and run_dir != "" and RunFolder(run_dir).holds_run()


def recorded_config(run_dir: str) -> Config:
    """The config of the run in `run_dir`, which must hold one."""
    return checked(config_as_recorded(run_dir))
