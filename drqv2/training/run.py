"""A training run: the loop, and the logs, evaluations and checkpoints that fall due around it."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from drqv2.errors import ActorsError, ControllerError, DivergedError, EvaluatorError, Preempted
from drqv2.evaluation.evaluators import Evaluator
from drqv2.reporting import wandb_logger
from drqv2.reporting.callbacks import Callbacks
from drqv2.reporting.logs import Logs
from drqv2.reporting.progress import ProgressBar
from drqv2.runs.checkpoints import Checkpoints, Saved
from drqv2.runs.folder import RunFolder
from drqv2.runs.schedule import Schedule
from drqv2.system.preemption import StopRequest
from drqv2.training.health import Examiner, Health
from drqv2.training.loop import Loop
from drqv2.training.scorekeeper import Scorekeeper
from drqv2.training.short_episodes import ShortEpisodes
from drqv2.training.source import Episode

_log = logging.getLogger(__name__)


class Run:
    """For a loop that has started. `began` is when its making began, by `time.monotonic`.

    `cut` are the episodes that a resume could not continue. Runs may share a `bar`.
    """

    def __init__(
        self,
        loop: Loop,
        evaluator: Evaluator | None,
        folder: RunFolder,
        checkpoints: Checkpoints,
        saved: Saved | None,
        stop: StopRequest,
        began: float,
        stack: contextlib.ExitStack,
        cut: Sequence[Episode],
        bar: ProgressBar,
        callbacks: Callbacks,
        examiner: Examiner,
    ) -> None:
        self._callbacks = callbacks
        callbacks.learner = loop.learner
        self.loop, self._folder, self._checkpoints, self._stop = loop, folder, checkpoints, stop
        stop.listeners.append(loop.source.on_signal)
        self._config, self._clock = loop.source.config, loop.source.clock
        self._last = Schedule.of(saved.header) if saved else Schedule()
        c = self._config
        self._intervals = [
            x for x in (c.log_every, c.eval_every, c.checkpoint_every, c.keep_every) if x
        ]
        self._finite_at = -1
        self._began = began - self._last.seconds
        mirror = wandb_logger.start(self._config, folder.path, stack)
        self._logs = Logs(
            folder.path, saved.header["logs"] if saved else {}, mirror, loop.frame, callbacks
        )
        self._scorekeeper: Scorekeeper | None = None
        if evaluator:
            parts = loop, folder, self._checkpoints, self._logs, self._last, self._seconds
            self._scorekeeper = Scorekeeper(evaluator, *parts, saved)
        elif self._last.pending:  # It was continued with no evaluations.
            self._last.pending, self._last.score = [], None
        self._health = Health(
            examiner, loop.learner, saved.header.get("health", {}) if saved else {}
        )
        self._health.prepare(loop.source.updates_by(self._clock.length // self._clock.per_step))
        self._short_episodes = ShortEpisodes(loop.learner.agent, self._config.task)
        self._bar = bar
        bar.open(loop.frame, self._clock.length)
        self._prune()
        self._lap_frame = loop.frame
        loop.timer.lap()
        self._log_episodes(cut)

    def turns(self) -> Generator[None, object, None]:
        """The whole run, for `train_runs`. Each round, it is told whether a signal has come."""
        try:
            ended: Sequence[Episode] = ()
            while True:
                self.attend(ended)
                if (yield):  # It may have come after this run's turn. All stop together.
                    self.attend()
                if self.finished or self._callbacks.want_to_stop:
                    return self._conclude()
                ended = yield from self.loop.turns(self._room())
        except (ActorsError, ControllerError, EvaluatorError):  # They leave the learner unharmed.
            self._log_episodes(self.loop.source.halt())
            self._save(with_state=True)
            raise
        except DivergedError:
            if self._last.logged != self.loop.frame:
                self._write_metrics()  # For `doctor`. A resume drops the row.
            raise

    def attend(self, ended: Sequence[Episode] = ()) -> None:
        """Logs the episodes, and does whatever else has fallen due."""
        with self.loop.timer.stage("logging"):
            self._log_episodes(ended)
            self._short_episodes.check(ended)
            self._bar.advance_to(self.loop.frame, steady=self.loop.learner.updates > 0)
            self._do_what_is_due()

    def _room(self) -> int:
        """Until the next duty."""
        frame = self.loop.frame
        return min(
            self._clock.length - frame, *[every - frame % every for every in self._intervals]
        )

    def _conclude(self) -> None:
        self._bar.close()
        score = "" if self._score is None else f" with an evaluation return of {self._score:.1f}"
        score += self._scorekeeper.caveat if score and self._scorekeeper else ""
        end = self._clock.at(self.loop.frame)
        verb = "Finished" if self.finished else "A callback stopped it"
        _log.info(f"{verb} at {end}{score}. The run is in {self._folder.path}")

    @property
    def finished(self) -> bool:
        return self.loop.frame >= self._clock.length

    @property
    def _score(self) -> float | None:
        last = self._last
        return last.score if last.evaluated == self.loop.frame and not last.pending else None

    def _is_due(self, last: int, every: int) -> bool:
        """At each multiple of `every`, or the first step past it, and at the end."""
        return self._has_passed(last, every) or (self.finished and self.loop.frame > last)

    def _has_passed(self, last: int, every: int) -> bool:
        return self.loop.frame // every > last // every

    def _do_what_is_due(self) -> None:
        config, last, loop = self._config, self._last, self.loop
        if self._is_due(last.logged, config.log_every):
            self._log_metrics()
        best = self._evaluate(self._scorekeeper) if self._scorekeeper else False
        keep = config.keep_every and self._has_passed(last.kept, config.keep_every)
        if keep:
            last.kept = loop.frame
        stopping = bool(self._stop.signal_name)
        ending = self.finished or stopping or self._callbacks.want_to_stop
        if ending:
            self._log_episodes(loop.source.halt())
        checkpoint = ending or self._is_due(last.checkpointed, config.checkpoint_every)
        if best or keep or checkpoint:
            with loop.timer.stage("checkpointing"):
                self._save(with_state=checkpoint)
        if stopping and not self._is_complete:
            raise Preempted(
                f"{self._stop.signal_name} stopped the run at {self._clock.at(loop.frame)}. "
                f"Continue it with --run_dir={self._folder.path}"
            )

    @property
    def _is_complete(self) -> bool:
        return self.finished and (self._scorekeeper is None or self._score is not None)

    def _log_episodes(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            row = {
                "frame": episode.last_frame or self.loop.frame,
                "env": episode.env,
                "episode_reward": episode.reward,
                "episode_length": episode.steps * self._config.env.action_repeat,
            }
            self._logs.write("train", row, episode.values)
            self._bar.show("train", episode.reward)

    def _log_metrics(self) -> None:
        self.loop.learner.check_metrics(self._clock.at(self.loop.frame))
        self._write_metrics()

    def _write_metrics(self) -> None:
        loop, learner = self.loop, self.loop.learner
        means = learner.metric_means()
        wall, stages = loop.timer.lap()
        rate = (loop.frame - self._lap_frame) / wall
        row = {
            "frame": loop.frame,
            "step": loop.source.step,
            "updates": learner.updates,
            **{name: means.get(name) for name in learner.metric_names},
            **self._health.row(),
            "physics_errors": loop.source.physics_errors,
            self._clock.rate_column: round(rate, 2),
            **loop.source.lap(wall, stages).figures,
            "total_time": self._seconds(),
            **{f"time_{name}": round(seconds, 4) for name, seconds in stages.items()},
        }
        self._logs.write("metrics", row)
        self._bar.show(self._clock.rate_title, rate)
        learner.reset_metrics()
        self._last.logged = self._lap_frame = loop.frame

    def _evaluate(self, scorekeeper: Scorekeeper) -> bool:
        """Returns whether the present weights have just scored the best so far."""
        last = self._last
        due = self._is_due(last.evaluated, self._config.eval_every)
        if not (due or last.pending):
            scorekeeper.note_videos(wait=False)
            return False
        with self.loop.timer.stage("evaluating"), self._bar.busy("evaluating" * due):
            if due:
                self._check_finite()
            before = last.score
            best = scorekeeper.attend(due, final=self.finished)
        if last.score is not None and (due or last.score != before):
            self._bar.show("eval", last.score)
        return best

    def _save(self, with_state: bool) -> None:
        loop, last = self.loop, self._last
        self._check_finite()
        params, keep = loop.learner.policy_params, last.kept == loop.frame
        self._checkpoints.save_policy(loop.frame, params, loop.learner.spec, self._score, keep)
        if with_state:  # Written last: its appearance commits the replay and the logs too.
            if self._scorekeeper:
                self._scorekeeper.note_videos(wait=True)
            last.checkpointed, last.seconds = loop.frame, self._seconds()
            progress, trees = loop.snapshot()
            progress["schedule"], progress["logs"] = dataclasses.asdict(last), self._logs.commit()
            progress["finished"], progress["health"] = self._is_complete, self._health.snapshot()
            progress["in_pack"] = loop.learner.place.in_pack
            trees["critics"] = self._scorekeeper.critics if self._scorekeeper else {}
            self._checkpoints.save("state", loop.frame, progress, trees)
        self._prune()

    def _prune(self) -> None:
        self._checkpoints.prune(self._last.pending_frames)
        self.loop.retain(self._checkpoints.headers("state").values())

    def _check_finite(self) -> None:
        if self._finite_at == self.loop.frame:  # It fetches the whole state from the device.
            return
        when = self._clock.at(self.loop.frame)
        self.loop.learner.check_metrics(when)
        leaves = jax.tree.leaves(self.loop.learner.state)
        floats = (leaf for leaf in leaves if jax.numpy.issubdtype(leaf.dtype, jax.numpy.inexact))
        if not all(np.isfinite(np.asarray(leaf)).all() for leaf in floats):
            raise DivergedError("a weight", when)
        self._finite_at = self.loop.frame

    def _seconds(self) -> float:
        return round(time.monotonic() - self._began, 3)


def train_runs(
    runs: Mapping[int, Run], stop: StopRequest, on_leaving: Callable[[int, Exception | None], None]
) -> None:
    """Lets the runs, by their seeds, take turns, so that their learners can share each update.

    One that fails or stops leaves alone. `on_leaving` hears of that, and of each that finishes.
    """
    going = {seed: run.turns() for seed, run in runs.items()}
    signalled: Any = None  # A generator is started with None.
    while going:
        for seed, turns in list(going.items()):
            try:
                turns.send(signalled)
            except Exception as ending:
                del going[seed]
                on_leaving(seed, None if isinstance(ending, StopIteration) else ending)
        signalled = stop.signal_name
