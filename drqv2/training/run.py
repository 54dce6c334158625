"""A training run: the loop, and the logs, evaluations and checkpoints that fall due around it."""

import contextlib
import dataclasses
import logging
import re
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

from drqv2.config.files import write_config
from drqv2.config.schema import Config
from drqv2.errors import (
    ActorsError,
    DivergedError,
    EvaluatorError,
    Preempted,
    TaskError,
    UserError,
    WorkerError,
)
from drqv2.experiment import preflight
from drqv2.experiment.build import make_evaluator, make_loop
from drqv2.experiment.resolve import checked
from drqv2.reporting import wandb_logger
from drqv2.reporting.logs import Logs
from drqv2.reporting.progress import ProgressBar, show_messages
from drqv2.runs.checkpoints import Checkpoints, Saved
from drqv2.runs.folder import RunFolder
from drqv2.runs.initial_weights import read_initial_weights, with_weights
from drqv2.runs.provenance import continued
from drqv2.runs.schedule import Schedule
from drqv2.system.device import blame_memory
from drqv2.system.preemption import StopRequest
from drqv2.system.streams import outliving_readers
from drqv2.training.base_loop import OUT_OF_MEMORY, BaseLoop
from drqv2.training.scorekeeper import Scorekeeper
from drqv2.training.sources.collector import Episode

_log = logging.getLogger(__name__)


def train(config: Config) -> Path:
    """Trains, or continues the run in `config.run_dir`, and returns the run's folder.

    Raises UserError for what the user can mend, and Preempted after a signal.
    """
    show_messages()
    config = checked(config)
    if config.wandb_project:
        wandb_logger.check_installed()
    if config.run_dir:
        preflight.check_folder(RunFolder(config.run_dir), config)
    with contextlib.ExitStack() as stack:
        stack.enter_context(outliving_readers())
        stop = stack.enter_context(StopRequest())
        loop = make_loop(config)
        stack.callback(loop.close)
        weights = _initial_weights(loop)
        name = re.sub(
            r"[^\w.-]", "-", f"{config.task or 'offline'}_{config.agent.name}_seed{config.seed}"
        )
        folder = RunFolder(config.run_dir) if config.run_dir else RunFolder.new(name)
        stack.enter_context(folder.locked())
        preflight.check_folder(folder, config)  # Again, now that no other process can change it.
        try:
            saved = preflight.find_checkpoint(folder)
            if saved:
                for flag, dataset in loop.datasets.items():
                    dataset.return_to(saved.header[flag])
            if saved and preflight.is_finished(saved.header, config):
                preflight.relabel(config)
                _log.info(
                    f"The run in {folder.path} is finished, at {config.at(saved.frame)}. "
                    f"A larger --{config.unit}s extends it."
                )
            else:
                preflight.record_and_announce(folder, loop, saved)
                with blame_memory(OUT_OF_MEMORY):
                    Run(loop, folder, saved, weights, stop, stack).train()
        except TaskError as error:
            raise UserError(
                f"{error} The run was at {config.at(loop.frame)}, and has not stored that.\n"
                f"Mend the environment, then continue with --run_dir={folder.path}."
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
    return folder.path


def _initial_weights(loop: BaseLoop) -> dict[str, Any]:
    """A run that has a checkpoint no longer needs the one that it started from."""
    config = loop.config
    begun = config.run_dir and Checkpoints(RunFolder(config.run_dir).checkpoints).frames("state")
    return read_initial_weights(config, loop.agent) if config.init_from and not begun else {}


class Run:
    def __init__(
        self,
        loop: BaseLoop,
        folder: RunFolder,
        saved: Saved | None,
        initial_weights: dict[str, Any],
        stop: StopRequest,
        stack: contextlib.ExitStack,
    ) -> None:
        self._loop, self._config, self._folder, self._stop = loop, loop.config, folder, stop
        self._checkpoints = Checkpoints(folder.checkpoints)
        self._last = Schedule.of(saved.header) if saved else Schedule()
        self._finite_at = -1
        self._began = time.monotonic() - self._last.seconds
        loop.compile()
        if initial_weights:
            loop.learner.state = with_weights(loop.learner.state, initial_weights)
        preflight.warn_of_small_disk(folder, loop)
        evaluator = make_evaluator(loop, self._checkpoints, stop, stack)

        cut = []
        if saved:
            with stop.interrupting(f"the run while it went back to {self._config.at(saved.frame)}"):
                cut = loop.restore(folder.replay, saved)
            # Only now that the checkpoint has proved usable is anything newer given up.
            self._checkpoints.discard_after(saved.frame)
            recorded = continued(folder.recorded_provenance(), self._config)
            write_config(folder.config, self._config, recorded)
        else:
            loop.start(folder.replay)
        mirror = wandb_logger.start(self._config, folder.path, stack)
        self._logs = Logs(folder.path, saved.header["logs"] if saved else {}, mirror, loop.frame)
        self._scorekeeper: Scorekeeper | None = None
        if evaluator:
            parts = loop, folder, self._checkpoints, self._logs, self._last, self._seconds
            self._scorekeeper = Scorekeeper(evaluator, *parts)
        elif self._last.pending:  # It was continued with no evaluations.
            self._last.pending, self._last.score = [], None
        self._bar = ProgressBar(loop.frame, self._config.length, self._config.unit)
        stack.callback(self._bar.close)
        self._log_episodes(cut)
        self._prune()
        self._lap_frame = loop.frame
        loop.timer.lap()

    def train(self) -> None:
        loop = self._loop
        try:
            self._attend()
            while not self._finished:
                ended = loop.tick()
                with loop.timer.stage("logging"):
                    self._log_episodes(ended)
                    self._bar.advance_to(loop.frame)
                    self._attend()
        except (ActorsError, EvaluatorError):
            self._save(with_state=True)
            raise
        self._bar.close()
        score = "" if self._score is None else f" with an evaluation return of {self._score:.1f}"
        end = self._config.at(loop.frame)
        _log.info(f"Finished at {end}{score}. The run is in {self._folder.path}")

    @property
    def _finished(self) -> bool:
        return self._loop.frame >= self._config.length

    @property
    def _score(self) -> float | None:
        last = self._last
        return last.score if last.evaluated == self._loop.frame and not last.pending else None

    def _is_due(self, last: int, every: int) -> bool:
        """At each multiple of `every`, or the first step past it, and at the end."""
        return self._has_passed(last, every) or (self._finished and self._loop.frame > last)

    def _has_passed(self, last: int, every: int) -> bool:
        return self._loop.frame // every > last // every

    def _attend(self) -> None:
        config, last, loop = self._config, self._last, self._loop
        if self._is_due(last.logged, config.log_every):
            self._log_metrics()
        best = self._evaluate(self._scorekeeper) if self._scorekeeper else False
        keep = config.keep_every and self._has_passed(last.kept, config.keep_every)
        if keep:
            last.kept = loop.frame
        stopping = bool(self._stop.signal_name)
        ending = self._finished or stopping
        checkpoint = ending or self._is_due(last.checkpointed, config.checkpoint_every)
        if best or keep or checkpoint:
            with loop.timer.stage("checkpointing"):
                self._save(with_state=checkpoint)
        if stopping and not self._is_complete:
            raise Preempted(
                f"{self._stop.signal_name} stopped the run at {config.at(loop.frame)}. "
                f"Continue it with --run_dir={self._folder.path}"
            )

    @property
    def _is_complete(self) -> bool:
        return self._finished and (self._scorekeeper is None or self._score is not None)

    def _log_episodes(self, episodes: list[Episode]) -> None:
        for episode in episodes:
            row = {
                "frame": self._loop.frame,
                "env": episode.env,
                "episode_reward": episode.reward,
                "episode_length": episode.steps * self._config.env.action_repeat,
            }
            self._logs.write("train", row, episode.values)
            self._bar.show("train return", episode.reward)

    def _log_metrics(self) -> None:
        loop, learner = self._loop, self._loop.learner
        loop.check_metrics()
        means = learner.metric_means()
        wall, stages = loop.timer.lap()
        rate = (loop.frame - self._lap_frame) / wall
        row = {
            "frame": loop.frame,
            "step": loop.step,
            "updates": learner.updates,
            **{name: means.get(name) for name in learner.metric_names},
            "physics_errors": loop.physics_errors,
            "updates_per_second" if self._config.dataset else "fps": round(rate, 2),
            **loop.actors_lap(wall, stages).figures,
            "total_time": self._seconds(),
            **{f"time_{name}": round(seconds, 4) for name, seconds in stages.items()},
        }
        self._logs.write("metrics", row)
        self._bar.show("updates a second" if self._config.dataset else "FPS", rate)
        learner.reset_metrics()
        self._last.logged = self._lap_frame = loop.frame

    def _evaluate(self, scorekeeper: Scorekeeper) -> bool:
        """Returns whether the present weights have just scored the best so far."""
        last = self._last
        due = self._is_due(last.evaluated, self._config.eval_every)
        if not (due or last.pending):
            scorekeeper.note_videos(wait=False)
            return False
        with self._loop.timer.stage("evaluating"):
            if due:
                self._check_finite()
            before = last.score
            best = scorekeeper.attend(due, final=self._finished)
        if last.score is not None and (due or last.score != before):
            self._bar.show("eval return", last.score)
        return best

    def _save(self, with_state: bool) -> None:
        loop, last = self._loop, self._last
        self._check_finite()
        params, keep = loop.learner.policy_params, last.kept == loop.frame
        self._checkpoints.save_policy(loop.frame, params, loop.spec, self._score, keep)
        if with_state:  # Written last: its appearance commits the replay and the logs too.
            if self._scorekeeper:
                self._scorekeeper.note_videos(wait=True)
            last.checkpointed, last.seconds = loop.frame, self._seconds()
            progress, trees = loop.snapshot()
            progress["schedule"], progress["logs"] = dataclasses.asdict(last), self._logs.commit()
            progress["finished"] = self._is_complete
            self._checkpoints.save("state", loop.frame, progress, trees)
        self._prune()

    def _prune(self) -> None:
        self._checkpoints.prune(self._last.pending_frames)
        self._loop.retain(h["replay"] for h in self._checkpoints.headers("state").values())

    def _check_finite(self) -> None:
        if self._finite_at == self._loop.frame:  # It fetches the whole state from the device.
            return
        self._loop.check_metrics()
        leaves = jax.tree.leaves(self._loop.learner.state)
        floats = (leaf for leaf in leaves if jax.numpy.issubdtype(leaf.dtype, jax.numpy.inexact))
        if not all(np.isfinite(np.asarray(leaf)).all() for leaf in floats):
            raise DivergedError("a weight", self._config.at(self._loop.frame))
        self._finite_at = self._loop.frame

    def _seconds(self) -> float:
        return round(time.monotonic() - self._began, 3)
