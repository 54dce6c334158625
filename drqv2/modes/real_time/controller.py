"""The process that owns the robot. Its main thread only acts and steps, and waits for nobody."""

import contextlib
import gc
import itertools
import math
import os
import queue
import statistics
import sys
import threading
import time
import traceback
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import jax
import numpy as np

from drqv2.agents.registry import make_agent
from drqv2.config.schema import Config
from drqv2.envs.batch_pool import make_pool
from drqv2.envs.corrections import executed_in
from drqv2.envs.pool import EnvironmentPool
from drqv2.errors import PhysicsError, UserError
from drqv2.evaluation.policy import Policy, training_actions
from drqv2.modes.real_time.journal import JournalWriter, Layout, Row
from drqv2.modes.real_time.messages import Failure, Greeting, News, Start
from drqv2.reporting.progress import show_messages
from drqv2.seeds import Purpose, derive_seed
from drqv2.specs import ArraySpec
from drqv2.system.device import start_jax
from drqv2.system.processes import follow_parent, shrug_off_signals

MOST_SECONDS_BEHIND = 60
_ACTING_SHARE = 0.5  # Of a period. The rest is for the environment.
_TRIALS = 15
_WATCH_SECONDS = 0.05


class Controller:
    """Three more threads hear the learner, write the journal, and watch for a call that hangs."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe, self._cause = pipe, ""
        self._envs: EnvironmentPool | None = None
        self._stopping, self._ending = threading.Event(), threading.Lock()
        self._starts: queue.SimpleQueue[Start | None] = queue.SimpleQueue()
        self._records: queue.SimpleQueue[tuple[bytes, bool] | None] = queue.SimpleQueue()
        self._scribe: threading.Thread | None = None
        self._stepping_since = self._stopping_since = math.inf

    def serve(self) -> NoReturn:
        try:
            self._prepare(self._pipe.recv())
            if start := self._starts.get():
                self._play(start)
        except UserError as error:
            self._stop(str(error))
        except BaseException:  # The user's code may even call sys.exit.
            self._stop(f"The controller failed.\n{traceback.format_exc().rstrip()}")
        self._end()

    def _prepare(self, config: Config) -> None:
        self._config = config
        start_jax("cpu")
        self._envs = envs = make_pool(config, 1)
        agent = make_agent(config, envs.spec)
        shapes = jax.eval_shape(lambda: agent.policy_params(agent.init(jax.random.PRNGKey(0))))
        blank = jax.device_put(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes))
        self._policy = Policy(agent, envs.spec, blank, config, explore=True)
        recorded = self._policy.recorded
        arrays = {name: ArraySpec(x.shape[1:], x.dtype.name) for name, x in recorded.items()}
        self._layout, self._structure = Layout(envs.spec, arrays), jax.tree.structure(blank)
        self._check_rate(blank)
        self._policy.recorded = recorded
        gc.freeze()  # A full collection of all that JAX has traced takes several periods.
        for work in (self._listen, self._watch):
            threading.Thread(target=work, daemon=True).start()
        self._pipe.send(Greeting(envs.spec, envs.renderer_description, envs.traits))

    def _check_rate(self, params: Any) -> None:
        def seconds() -> float:
            began = time.monotonic()
            self._policy.act(params, 0)
            return time.monotonic() - began

        usual, rate = (
            statistics.median(seconds() for _ in range(_TRIALS)),
            self._config.control_rate,
        )
        if usual > _ACTING_SHARE / rate:
            raise UserError(
                f"The policy takes {1000 * usual:.3g} ms to act, which is over half of the "
                f"{1000 / rate:.3g} ms between steps. The robot has not moved.\nUse a smaller "
                f"agent or images, or a --control_rate of at most {_ACTING_SHARE / usual:.2g}."
            )

    def _play(self, start: Start) -> None:
        assert self._envs
        config, envs, broken = self._config, self._envs, False
        try:
            journal = JournalWriter(start.journal, self._layout, start.row)
        except OSError as error:
            return self._stop(_about_disk(start, error))
        self._scribe = threading.Thread(target=self._write, args=(journal, start), daemon=True)
        self._scribe.start()
        self._step = start.step
        for episode in itertools.count(start.episode):
            if not self._may_go_on():
                return None
            seed = derive_seed(config.seed, Purpose.TRAINING_EPISODES, 0, episode)
            timestep = envs.reset({0: seed})[0]
            self._keep(Row(episode, timestep.observation, after_physics_error=broken))
            broken = False
            while not (broken or timestep.last()) and self._may_go_on():
                timestep = self._take_step(envs, episode, timestep)
                broken = isinstance(timestep, PhysicsError)

    def _may_go_on(self) -> bool:
        config = self._config
        if self._step - self._stored > max(MOST_SECONDS_BEHIND * config.control_rate, 1):
            self._stop(
                f"The learner fell {MOST_SECONDS_BEHIND} s behind the robot. Give it more cores, "
                "or a faster disk."
            )
        frame = self._step * config.env.action_repeat
        return frame < config.frames and not self._stopping.is_set()

    def _take_step(self, envs: EnvironmentPool, episode: int, timestep: Any) -> Any:
        began, (params, newest_at) = time.monotonic(), self._weights
        self._policy.observe(0, timestep)
        (action,) = training_actions(self._policy, params, self._step, self._config, envs.spec)
        act_seconds = time.monotonic() - began
        envs.begin_step({0: action})  # It waits until the step is due.
        self._stepping_since = time.monotonic()
        ((_, result),) = envs.end_step()
        self._stepping_since = math.inf
        if isinstance(result, PhysicsError):
            return result
        self._step += 1
        row = Row(
            episode,
            result.observation,
            executed_in(result, action),
            {name: array[0] for name, array in self._policy.recorded.items()},
            reward=np.asarray(getattr(result.reward, "objectives", result.reward)).tolist(),
            discount=result.discount,
            last=bool(result.last()),
            corrected=executed_in(result) is not None,
            late=envs.metronome.was_late,
            act_seconds=act_seconds,
            policy_age=began - newest_at,
            values=envs.episode_values(0) if result.last() else {},
        )
        self._keep(row)
        return result

    def _keep(self, row: Row) -> None:
        self._records.put((self._layout.encoded(row), row.last))

    def _write(self, journal: JournalWriter, start: Start) -> None:
        for record, ends_episode in iter(self._records.get, None):
            try:
                journal.write(record)
                if ends_episode:
                    journal.sync()
            except OSError as error:
                self._stop(_about_disk(start, error))
        with contextlib.suppress(OSError):
            journal.close()

    def _listen(self) -> None:
        """The learner says None to stop it, and says nothing more if it dies."""
        with contextlib.suppress(EOFError, OSError):
            while message := self._pipe.recv():
                if isinstance(message, News):
                    self._hear(message)
                else:
                    self._starts.put(message)
        self._stop()
        self._starts.put(None)

    def _hear(self, news: News) -> None:
        if news.weights is None:
            params = self._weights[0]
        else:
            params = jax.tree.unflatten(self._structure, jax.device_put(news.weights))
        self._weights: tuple[Any, float] = params, news.newest_at
        self._stored = news.stored

    def _watch(self) -> None:
        """A reset may take any time, unless the run is to stop."""
        limit = self._config.stall_seconds
        while time.monotonic() - self._stopping_since < limit:
            if time.monotonic() - self._stepping_since >= limit:
                self._stop(
                    f"The environment's step has not returned in {limit:g} s, as when a camera "
                    "stalls. If it is only slow, raise --stall_seconds."
                )
                break
            time.sleep(_WATCH_SECONDS)
        self._end()

    def _stop(self, cause: str = "") -> None:
        self._cause = self._cause or cause
        self._stopping_since = min(self._stopping_since, time.monotonic())
        self._stopping.set()

    def _end(self) -> NoReturn:
        """From whichever thread comes first. The other waits here for the process to end."""
        self._ending.acquire()
        try:
            if self._envs:
                self._envs.close()
        except BaseException:
            self._cause += f"\nClosing the environment failed.\n{traceback.format_exc().rstrip()}"
        if self._scribe:
            self._records.put(None)
            self._scribe.join()
        with contextlib.suppress(OSError):
            if self._cause:
                self._pipe.send(Failure(self._cause.strip()))
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        os._exit(0)


def _about_disk(start: Start, error: OSError) -> str:
    return f"Cannot write in {start.journal}: {error.strerror}. Free space or mend the disk."


def _main() -> None:
    [pipe] = map(int, follow_parent(killed_with_it=False))  # It must close the robot first.
    shrug_off_signals()
    os.set_inheritable(pipe, False)  # Or a driver's own child would hide our death.
    show_messages()
    Controller(Connection(pipe)).serve()


if __name__ == "__main__":
    _main()
