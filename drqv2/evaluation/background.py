"""Evaluates saved policies in a process of its own, while training goes on."""

import collections
import contextlib
import os
import queue
import time
import traceback
from collections.abc import Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import jax

from drqv2.agents.parts.base import Params
from drqv2.config.schema import Config, code_of_run
from drqv2.envs.tasks import is_custom_task
from drqv2.errors import EvaluatorError, UserError
from drqv2.evaluation.episodes import open_evaluation_envs
from drqv2.evaluation.eval_tasks import open_tests
from drqv2.evaluation.evaluators import Evaluation, InlineEvaluator
from drqv2.evaluation.policy import SideBySide, restore_policy
from drqv2.reporting.progress import show_messages
from drqv2.runs.checkpoints import Checkpoints
from drqv2.specs import Spec
from drqv2.system.child import FIRST_CALL_SECONDS, Child
from drqv2.system.device import blame_memory, start_jax, takes_several_processes, usable_cores
from drqv2.system.preemption import Interruptible
from drqv2.system.processes import follow_parent, shrug_off_signals
from drqv2.system.user_code import only_here

_BEAT_SECONDS = 0.5  # The process gives a sign of life this often, as long as its episodes move.
_CORES_FOR_AN_ENV = 8  # The others are left to the run, and to other seeds.
_GRACE_SECONDS = 5  # Lets the process tell of a worker that hangs, and shut its simulators.
_OR_INLINE = "--eval_mode=inline needs no second process."


def obstacle_to_background(config: Config) -> str:
    """Why evaluation cannot run there, or ""."""
    if config.eval_in_training_env:
        return "eval_in_training_env leaves no environment for it"
    return only_here(code_of_run(config))


def no_background(why: str) -> UserError:
    return UserError(f"Evaluation cannot run in the background: {why}. Use --eval_mode=inline.")


def evaluates_in_background(config: Config) -> bool:
    """Call it once JAX has started."""
    if config.eval_mode == "inline" or not config.eval_episodes:
        return False
    on_gpu = jax.default_backend() != "cpu"
    has_room = not on_gpu or takes_several_processes()
    if config.eval_mode == "auto":
        # A CPU has no idle cores. A user's two environments may not be safe to move at once.
        hindered = is_custom_task(config.task) or obstacle_to_background(config)
        return on_gpu and has_room and not hindered
    if not has_room:
        raise no_background("the GPU is set to serve one process alone")
    return True


def _envs_at_once(config: Config) -> int:
    """With one, the evaluations could take longer than the training between them."""
    if config.num_envs > 1 or is_custom_task(config.task):
        return config.num_envs
    return max(min(config.eval_episodes, usable_cores() // _CORES_FOR_AN_ENV), 1)


class BackgroundEvaluator:
    """A policy reaches the process as a checkpoint, so it outlasts a kill of either side."""

    def __init__(
        self,
        config: Config,
        spec: Spec,
        checkpoints: Checkpoints,
        stop: Interruptible,
        may_reset: bool,
        tests: Mapping[str, Config],
    ) -> None:
        self._spec, self._checkpoints, self._stop = spec, checkpoints, stop
        self._timeout = config.env.timeout + _GRACE_SECONDS
        self._patience = max(self._timeout, FIRST_CALL_SECONDS)
        self._silence, self._listened = 0.0, time.monotonic()
        self._pending: dict[int, Path | None] = {}
        self._videos: list[tuple[int, Path]] = []
        shares_the_card = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        self._child = Child(__name__, os.environ | shares_the_card)
        self._messages = self._child.listen()
        # The same device and arithmetic as here, or the scores would differ.
        device = "cpu" if jax.default_backend() == "cpu" else "gpu"
        options = {k: v for k, v in jax.config.values.items() if type(v) in (bool, int, float, str)}
        self._child.send(
            (config, _envs_at_once(config), device, options, checkpoints, may_reset, tests)
        )

    def submit(self, frame: int, params: Params, video: Path | None) -> None:
        if frame not in self._checkpoints.frames("policy"):
            self._checkpoints.save_policy(frame, params, self._spec)
        self._pending[frame] = video
        self._child.send((frame, video))

    def results(self, wait: bool) -> list[Evaluation]:
        results: list[Evaluation] = []
        while self._pending:
            waiting = wait and not results
            if waiting:
                self._stop.check()
            try:
                message = self._messages.get(waiting, _BEAT_SECONDS)
            except queue.Empty:
                self._bear_silence()
                if waiting:
                    continue
                break
            self._silence = 0.0
            if isinstance(message, Evaluation):
                results.append(message)
                self._patience = self._timeout
                if video := self._pending.pop(message.frame):
                    self._videos.append((message.frame, video))
            elif message is EOFError:
                self._messages.put(EOFError)
                frame, death = min(self._pending), self._child.death()
                raise EvaluatorError(f"The background evaluator of frame {frame} {death}")
            elif message is not None:
                raise self._failure(message)
        return results

    def videos(self, wait: bool) -> list[tuple[int, Path]]:
        videos, self._videos = self._videos, []
        return videos

    def close(self) -> None:
        self._child.send(None)
        self._child.close(_GRACE_SECONDS)

    def _bear_silence(self) -> None:
        now, frame = time.monotonic(), min(self._pending)
        # A second at a time, so that a job that was suspended is not taken for one that hangs.
        self._silence, self._listened = self._silence + min(now - self._listened, 1), now
        if self._silence > self._patience:
            self._child.process.kill()
            raise EvaluatorError(
                f"The background evaluator of frame {frame} gave no sign of life in "
                f"{self._patience} s. If it is only slow, raise --env.timeout. {_OR_INLINE}"
            )

    def _failure(self, cause: str) -> EvaluatorError:
        frame = min(self._pending)
        return EvaluatorError(f"The background evaluator of frame {frame} failed. {cause}")


class _RunEnded(BaseException):
    """It has said so, or closed its end of the pipe."""


class _Link:
    """The process's end of the pipe."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe, self.reply = pipe, pipe.send
        self._waiting: collections.deque[Any] = collections.deque()
        self._last_beat = 0.0

    def next_request(self) -> Any:
        return self._waiting.popleft() if self._waiting else self._receive()

    def check(self) -> None:
        if time.monotonic() > self._last_beat + _BEAT_SECONDS:
            self._last_beat = time.monotonic()
            self.reply(None)
            while self._pipe.poll():
                self._waiting.append(self._receive())

    def _receive(self) -> Any:
        with contextlib.suppress(EOFError, ConnectionError):
            if (request := self._pipe.recv()) is not None:
                return request
        raise _RunEnded


def _serve(link: _Link) -> None:
    config, count, device, options, checkpoints, may_reset, configs = link.next_request()
    for name, value in options.items():
        if jax.config.values.get(name, value) != value:
            jax.config.update(name, value)
    show_messages()
    start_jax(device)
    with contextlib.ExitStack() as stack:
        envs = open_evaluation_envs(config.updated({"num_envs": count}), may_reset)
        stack.callback(envs.close)
        evaluator, tests = None, open_tests(configs, config, envs.spec, stack)
        while True:
            frame, video = link.next_request()
            saved = checkpoints.load("policy", frame)
            if evaluator is None:
                policy, params = restore_policy(config, envs.spec, saved)
                policy = SideBySide(policy, count) if count > config.num_envs else policy
                evaluator = InlineEvaluator(config, policy, envs, link, tests)
                stack.callback(evaluator.close)
            params = jax.device_put(saved.tree("policy", params))
            evaluator.submit(frame, params, video)
            evaluator.videos(wait=True)
            link.reply(*evaluator.results(wait=True))


def _main() -> None:
    [pipe] = map(int, follow_parent())
    shrug_off_signals()
    os.set_inheritable(pipe, False)  # Or a simulator's own child would hide our death.
    link = _Link(Connection(pipe))
    try:
        with blame_memory(_OR_INLINE):
            _serve(link)
    except _RunEnded:
        pass
    except UserError as error:
        link.reply(str(error))
    except Exception:
        link.reply(traceback.format_exc())


if __name__ == "__main__":
    _main()
