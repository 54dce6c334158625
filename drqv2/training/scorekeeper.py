"""Hands a run's policies to its evaluator, and records what comes back."""

import contextlib
import logging
from collections.abc import Callable
from pathlib import Path

from drqv2.errors import DamagedFileError, Preempted
from drqv2.evaluation.evaluators import Evaluation, Evaluator
from drqv2.evaluation.outcomes import caveat_of, figures_of, mean_values
from drqv2.evaluation.pictures import compile_pictures
from drqv2.kernels.library import xla_only
from drqv2.reporting.logs import Logs
from drqv2.runs.checkpoints import Checkpoints, Saved
from drqv2.runs.folder import RunFolder
from drqv2.runs.schedule import Pending, Schedule
from drqv2.training.loop import Loop
from drqv2.training.q_bias import Critic, Weights

_log = logging.getLogger(__name__)
MOST_PENDING = 3  # Past this, training waits.


class Scorekeeper:
    """All that it must remember is in `last` and `critics`, and so in each checkpoint."""

    def __init__(
        self,
        evaluator: Evaluator,
        loop: Loop,
        folder: RunFolder,
        checkpoints: Checkpoints,
        logs: Logs,
        last: Schedule,
        seconds: Callable[[], float],
        saved: Saved | None,
    ) -> None:
        self._evaluator, self._loop, self._logs, self._last = evaluator, loop, logs, last
        self._folder, self._checkpoints = folder, checkpoints
        self._config, self._seconds = loop.source.config, seconds
        self._inherited = list(last.pending)  # From before a resume.
        self._is_best, self._warned_of = False, set[str]()
        self.caveat = ""  # Of the last score.
        parts = loop.learner.agent, loop.learner.spec, loop.learner.state
        with xla_only(self._config.xla_only):
            self._draw = compile_pictures(*parts)
        self._critic = Critic(self._config, *parts)
        self.critics: dict[str, Weights] = {  # At each frame whose evaluation is pending.
            str(frame): saved.under(f"critics/{frame}") for frame in last.pending_frames if saved
        }

    def attend(self, due: bool, final: bool) -> bool:
        """Returns whether the present weights have just scored the best so far."""
        last, self._is_best = self._last, False
        with contextlib.suppress(Preempted):  # What is cut short is still due on resume.
            while self._inherited:
                self._submit_again(self._inherited.pop(0))
            if due:
                while len(last.pending) >= MOST_PENDING:
                    self._collect(wait=True)
                self._submit(final)
            self._collect(wait=False)
            while final and last.pending:
                self._collect(wait=True)
        return self._is_best

    def note_videos(self, wait: bool) -> None:
        for frame, path in self._evaluator.videos(wait):
            self._logs.note_video(frame, path)

    def _submit(self, final: bool) -> None:
        loop, last, every = self._loop, self._last, self._config.video_every
        filmed = final or not every or loop.frame // every > last.evaluated // every
        video = self._video(loop.frame, filmed)
        self._evaluator.submit(loop.frame, loop.learner.policy_params, video)
        self.critics[str(loop.frame)] = self._critic.weights_in(loop.learner.state)
        loop.source.after_evaluation()
        last.evaluated = loop.frame
        counts = loop.frame, loop.source.step, loop.source.episodes_ended
        last.pending.append(Pending(*counts, self._seconds(), filmed))

    def _submit_again(self, pending: Pending) -> None:
        loop, params = self._loop, self._loop.learner.policy_params
        try:
            params = self._checkpoints.load("policy", pending.frame).tree("policy", params)
        except DamagedFileError as error:
            if pending.frame != loop.frame:
                _log.warning(f"{error} Its evaluation is left out.")
                self._last.pending.remove(pending)
                del self.critics[str(pending.frame)]
                return
            self._checkpoints.save_policy(loop.frame, params, loop.learner.spec)
        self._evaluator.submit(pending.frame, params, self._video(pending.frame, pending.filmed))

    def _video(self, frame: int, filmed: bool) -> Path | None:
        wanted = filmed and self._config.video_size
        return self._folder.videos / f"{frame:010d}.mp4" if wanted else None

    def _collect(self, wait: bool) -> None:
        for evaluation in self._evaluator.results(wait):
            self._record(self._last.pending[0], evaluation)
        self.note_videos(wait=False)

    def _record(self, pending: Pending, evaluation: Evaluation) -> None:
        loop, last, outcomes = self._loop, self._last, evaluation.outcomes
        # Only the policy is kept from that frame, so these show, and are named for, the present.
        for name, image in self._draw(loop.learner.state, evaluation.glimpses).items():
            self._logs.write_image(name, loop.frame, image)
        figures = figures_of(outcomes)
        score = figures["episode_reward"]
        row: dict[str, float | None] = {  # These come in the official code's order.
            "episode": pending.episode,
            "episode_length": figures["episode_length"],
            "episode_reward": score,
            "frame": pending.frame,
            "step": pending.step,
            "total_time": pending.total_time,
            **figures,
        }
        row |= dict.fromkeys(loop.source.clock.columns, pending.frame)
        row |= self._critic.columns(self.critics.pop(str(pending.frame)), evaluation.followed)
        for test, played in evaluation.tests.items():
            columns = mean_values(played) | figures_of(played)
            row |= {f"{name}/{test}": x for name, x in columns.items()}
        for test, played in {"": outcomes, **evaluation.tests}.items():
            if (caveat := caveat_of(played)) and test not in self._warned_of:
                self._warned_of.add(test)
                which = f"The score of {test}" if test else "The score"
                when = loop.source.clock.at(pending.frame)
                _log.warning(f"{which} at {when} is not a plain one{caveat}.")
        self.caveat = caveat_of(outcomes)
        self._logs.write("eval", row, mean_values(outcomes))
        last.pending.remove(pending)
        last.score = score
        if last.best_score is None or score >= last.best_score:
            last.best_score, self._is_best = score, pending.frame == loop.frame
        if pending.frame in self._checkpoints.frames("policy"):
            self._checkpoints.set_score(pending.frame, score)
            self._checkpoints.prune(last.pending_frames)
