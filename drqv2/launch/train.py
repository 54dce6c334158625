"""From a config to a finished run."""

import contextlib
import logging
import math
import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from drqv2.agents.parts.vision import pinned_weights
from drqv2.config.files import write_config
from drqv2.config.schema import Config
from drqv2.config.settings import values_of
from drqv2.datasets.dataset import return_to
from drqv2.envs.success import pinned_classifier
from drqv2.errors import Preempted, TaskError, UserError, WorkerError
from drqv2.launch import preflight
from drqv2.launch.assembly import OUT_OF_MEMORY, Parts, assemble, make_learner, make_loop
from drqv2.launch.hosts import team_of
from drqv2.launch.offline_phase import offline_config
from drqv2.launch.rules import checked
from drqv2.reporting import wandb_logger
from drqv2.reporting.callbacks import Callback, Callbacks
from drqv2.reporting.progress import ProgressBar, show_messages
from drqv2.runs.checkpoints import Checkpoints, Saved
from drqv2.runs.code import keep_copy, open_to_changes
from drqv2.runs.folder import RunFolder
from drqv2.runs.initial_weights import read_initial_weights, with_weights
from drqv2.runs.provenance import continued, report_changed_sources
from drqv2.runs.trust import trust
from drqv2.system.device import blame_memory
from drqv2.system.module_values import offer_values
from drqv2.system.preemption import StopRequest
from drqv2.system.secrets import pass_on
from drqv2.system.streams import outliving_readers
from drqv2.training.places.single import Place
from drqv2.training.run import Run, train_runs

_log = logging.getLogger(__name__)


def train(config: Config, callbacks: Iterable[Callback] = ()) -> Path:
    """Trains an agent as `drqv2 train` does, or continues the run in `config.run_dir`.

        run_dir = drqv2.train(drqv2.make_config({"preset": "quick", "run_dir": "runs/mine"}))

    Its messages go through the logger named "drqv2".

    Args:
        config: The settings, from `make_config`. If `run_dir` is empty, the run gets a new folder
            under runs/.
        callbacks: Functions that are called with an `Event` for each row of the logs. They may add
            values to it, or stop the run. If one raises an exception, the run is saved first.

    Returns:
        The run's folder, which holds its logs and checkpoints. `load_policy` takes it.

    Raises:
        UserError: Something that you can fix stopped the run. The message says how.
        Preempted: A signal, such as Ctrl-C, stopped the run. It can continue from its checkpoint.
    """
    if not isinstance(config, Config):
        raise UserError("train takes a Config. Make one with drqv2.make_config(settings).")
    with contextlib.ExitStack() as stack:
        stack.enter_context(outliving_readers())
        stop = stack.enter_context(StopRequest())
        team = stack.enter_context(team_of(config, stop))
        if team and not team.leads:
            return team.follow()
        bar = stack.enter_context(contextlib.closing(ProgressBar()))
        with stop.interrupting("the run before its start"):  # It may download an encoder.
            config = prepared(config)
        listeners, parts = Callbacks(callbacks), assemble(config, stack)
        place = team.lead(parts) if team else None
        with opened(parts, stop, bar, place, listeners) as (folder, run):
            if run:
                train_runs({config.seed: run}, stop, _raise_if_failed)
        if team:
            team.folder = folder
    if listeners.failure:
        raise listeners.failure
    return folder


def _raise_if_failed(seed: int, error: Exception | None) -> None:
    if error:
        raise error


def prepared(config: Config) -> Config:
    """Refuses what can be refused before anything is started."""
    show_messages()
    config = checked(config)
    trust(values_of(config))
    config = config.updated(pinned_weights(config.agent))
    if not config.steps_from:  # Those have their rewards already.
        config = config.updated(pinned_classifier(config.env))
    if config.wandb_project:
        wandb_logger.check_installed()
    if config.run_dir:
        preflight.check_folder(folder := RunFolder(config.run_dir), config)
        if folder.holds_run():
            with folder.locked():  # Before an environment is opened: it may be that run's robot.
                pass
    offer_values(open_to_changes(config))
    pass_on(repr(config))
    return config


def folder_name(config: Config, ending: str) -> str:
    return re.sub(r"[^\w.-]", "-", f"{config.task or 'offline'}_{config.agent.name}_{ending}")


@contextlib.contextmanager
def opened(
    parts: Parts,
    stop: StopRequest,
    bar: ProgressBar,
    place: Place | None,
    callbacks: Callbacks,
    at_most: float = math.inf,
) -> Iterator[tuple[Path, Run | None]]:
    """The folder and its run, which is None if it has finished. Errors gain their remedies.

    It goes on from the newest checkpoint whose frame is `at_most` that.
    """
    mode, clock, weights = parts.mode, parts.source.clock, _initial_weights(parts)
    config = mode.config
    name = folder_name(config, f"seed{config.seed}")
    folder = RunFolder(config.run_dir) if config.run_dir else RunFolder.new(name)
    mode.stack.enter_context(folder.locked())
    preflight.check_folder(folder, config)  # Again, now that no other process can change it.
    try:
        saved = preflight.find_checkpoint(folder, at_most)
        if saved:
            for flag, datasets in mode.datasets.items():
                return_to(datasets, saved.header[flag])
        if saved and preflight.is_finished(saved.header, config):
            preflight.relabel(config)
            report_changed_sources(folder.recorded_provenance(), config)
            _log.info(
                f"The run in {folder.path} is finished, at {clock.at(saved.frame)}. "
                f"A larger --{clock.unit}s extends it."
            )
            yield folder.path, None
        else:
            preflight.record_and_announce(folder, parts, saved)
            keep_copy(config, folder.code)
            if config.offline_updates and not saved:
                weights = _after_the_offline_phase(parts, folder, stop)
            with blame_memory(OUT_OF_MEMORY):
                yield (
                    folder.path,
                    _run(parts, folder, saved, weights, stop, bar, place, callbacks),
                )
    except TaskError as error:
        raise UserError(
            f"{error} The run was at {clock.at(parts.source.frame)}, and has not stored "
            f"that.\nMend the environment, then continue with --run_dir={folder.path}."
        ) from error
    except WorkerError as error:
        raise UserError(
            f"{error}\nContinue from the last checkpoint with --run_dir={folder.path}."
        ) from error
    except OSError as error:
        raise UserError(
            f"The run stopped on {error.filename or folder.path}: {error.strerror or error}.\n"
            f"Free space or mend the disk, then continue it with --run_dir={folder.path}."
        ) from error


def _initial_weights(parts: Parts) -> dict[str, Any]:
    """A run that has a checkpoint no longer needs the one that it started from."""
    config = parts.mode.config
    begun = config.run_dir and Checkpoints(RunFolder(config.run_dir).checkpoints).frames("state")
    if begun or not config.init_from:
        return {}
    return read_initial_weights(config.updated({"offline_updates": 0}), parts.agent, parts.spec)


def _after_the_offline_phase(parts: Parts, folder: RunFolder, stop: StopRequest) -> dict[str, Any]:
    """Trains or continues it, and returns its weights."""
    config = parts.mode.config
    try:
        with contextlib.ExitStack() as stack:
            bar = stack.enter_context(contextlib.closing(ProgressBar()))
            offline = assemble(offline_config(config, folder.offline), stack)
            with opened(offline, stop, bar, None, Callbacks()) as (_, run):
                if run:
                    train_runs({config.seed: run}, stop, _raise_if_failed)
    except (UserError, Preempted) as error:  # It is the whole run that should be continued.
        inner, whole = (f"--run_dir={path}" for path in (folder.offline, folder.path))
        error.args = (str(error).replace(inner, whole),)
        raise
    start = config.updated({"init_from": str(folder.offline), "init_weights": "all"})
    return read_initial_weights(start, parts.agent, parts.spec)


def _run(
    parts: Parts,
    folder: RunFolder,
    saved: Saved | None,
    weights: dict[str, Any],
    stop: StopRequest,
    bar: ProgressBar,
    place: Place | None,
    callbacks: Callbacks,
) -> Run:
    began, checkpoints = time.monotonic(), Checkpoints(folder.checkpoints)
    mode, config, evaluator = parts.mode, parts.mode.config, None
    _log.info("Compiling the agent. The first time on a machine takes the longest.")
    learner = make_learner(parts, place)
    if weights:
        learner.state = with_weights(learner.agent, learner.state, weights)
    preflight.warn_of_small_disk(folder, mode, learner)
    if config.eval_episodes:
        evaluator = mode.evaluator(learner, checkpoints, stop, parts.tests)
        mode.stack.callback(evaluator.close)
    with contextlib.ExitStack() as resuming:
        if saved:
            what = f"the run while it went back to {parts.source.clock.at(saved.frame)}"
            resuming.enter_context(stop.interrupting(what))
        loop = make_loop(parts, learner, folder.replay, saved)
        cut = loop.start(saved)
    if saved:  # Only now that the checkpoint has proved usable is anything newer given up.
        checkpoints.discard_after(saved.frame)
        write_config(folder.config, config, continued(folder.recorded_provenance(), config))
    files = folder, checkpoints, saved
    return Run(
        loop, evaluator, *files, stop, began, mode.stack, cut, bar, callbacks, parts.examiner
    )
