"""An actor: it steps environments as a run does, and sends the steps on in rollout batches."""

import contextlib
import dataclasses
import os
import pickle
import time
import traceback
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from drqv2.agents.registry import find_agent, make_agent
from drqv2.config.schema import Config
from drqv2.envs.batch_pool import make_pool
from drqv2.errors import TaskError, UserError, WorkerError
from drqv2.evaluation.policy import Policy, training_actions
from drqv2.modes.actors.messages import (
    Failure,
    Greeting,
    Order,
    Recipe,
    Rollout,
    Round,
    Row,
    encode,
)
from drqv2.modes.collector import Collector
from drqv2.replay.base import Extras
from drqv2.reporting.timer import StageTimer
from drqv2.seeds import Purpose, derive_seed
from drqv2.system.device import start_jax
from drqv2.training.source import Episode

_LONGEST_ROLLOUT_SECONDS = 1.0  # So that a slow simulator's steps neither go stale nor get lost.


class Actor:
    """`start` and `collect` take a pickled message, and return an encoded one or a Failure."""

    def __init__(self) -> None:
        self._closing = contextlib.ExitStack()
        self._rows: list[Row] = []
        self._step, self._version = 0, -1

    def start(self, recipe: bytes) -> bytes:
        return self._answer(lambda: self._start(pickle.loads(recipe)))

    def collect(self, order: bytes, fetch_params: Callable[[], bytes]) -> bytes:
        return self._answer(lambda: self._collect(pickle.loads(order), fetch_params))

    def add(
        self, stream: int, action: NDArray[np.float32] | None, timestep: Any, extras: Extras
    ) -> None:
        """The collector's replay. Copies the observation, whose buffer the next step reuses."""
        observation = {name: array.copy() for name, array in timestep.observation.items()}
        self._rows.append(
            (self._first_env + stream, action, timestep._replace(observation=observation), extras)
        )

    def close(self) -> None:
        self._closing.close()

    def _start(self, recipe: Recipe) -> bytes:
        os.environ.update(recipe.variables)
        start_jax("cpu")
        self._config = config = _config_of(recipe)
        self._first_env = recipe.number * config.num_envs
        self._timer = timer = StageTimer(config.num_envs > 1, ("fetching", "sending"))
        envs = make_pool(config, config.num_envs, lambda: timer.stage("rendering"))
        self._closing.callback(envs.close)
        agent, self._spec = make_agent(config, envs.spec), envs.spec
        key = jax.random.PRNGKey(0)
        self._params = jax.eval_shape(lambda: agent.policy_params(agent.init(key)))
        self._policy = Policy(agent, envs.spec, self._params, config, explore=True)
        self._collector = collector = Collector(envs, self, self._policy, config, timer)
        collector.replays = False
        collector.episodes = [Episode(env, first - 1) for env, first in enumerate(recipe.episodes)]
        collector.next_episodes(range(config.num_envs))
        timer.lap()
        return encode(Greeting(envs.spec, envs.renderer_description))

    def _collect(self, order: Order, fetch_params: Callable[[], bytes]) -> bytes:
        between, before = self._timer.lap()
        gap = {"sending": before["sending"], "waiting_for_learner": between - before["sending"]}
        if order.version != self._version:
            with self._timer.stage("fetching"):
                leaves = jax.device_put(pickle.loads(fetch_params()))
                self._params = jax.tree.unflatten(jax.tree.structure(self._params), leaves)
        # It only grows, so no two of this actor's steps share their noise.
        self._step, self._version = max(self._step, order.step), order.version
        deadline, rounds = time.monotonic() + _LONGEST_ROLLOUT_SECONDS, [self._round()]
        while len(rounds) < self._config.distributed.send_every and time.monotonic() < deadline:
            rounds.append(self._round())
        wall, stages = self._timer.lap()
        with self._timer.stage("sending"):  # The next rollout reports it.
            return encode(Rollout(rounds, order.version, between + wall, stages | gap))

    def _round(self) -> Round:
        collector = self._collector
        with self._timer.stage("acting"):
            actions = training_actions(
                self._policy, self._params, self._step, self._config, self._spec
            )
        collector.begin_step(actions)
        ended, errors = collector.end_step()
        ended = [dataclasses.replace(e, env=self._first_env + e.env) for e in ended]
        self._step += self._config.num_envs
        rows, self._rows = self._rows, []
        return Round(rows, ended, errors)

    def _answer(self, work: Callable[[], bytes]) -> bytes:
        try:
            return work()
        except WorkerError as error:
            failure = Failure(str(error))
        except UserError as error:
            failure = Failure(str(error), TaskError if isinstance(error, TaskError) else UserError)
        except Exception as error:  # As text, since not every exception survives pickling.
            failure = Failure(_describe(error))
        with contextlib.suppress(Exception):
            self.close()
        return encode(failure)


def _describe(error: Exception) -> str:
    """With its traceback from the user's code on, or all of it if that is not involved."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith("drqv2."):
        frames = frames.tb_next
    lines = traceback.format_exception(type(error), error, frames or error.__traceback__)
    return f"It raised {type(error).__name__}.\n{''.join(lines).rstrip()}"


def _config_of(recipe: Recipe) -> Config:
    """The run's, with a seed of the actor's own for its episodes and its noise."""
    name = recipe.settings["agent.name"]
    config = Config(agent=find_agent(name).config_class(name=name)).updated(recipe.settings)
    seed = derive_seed(config.seed, Purpose.ACTORS, recipe.number)
    return dataclasses.replace(config, seed=seed, device="cpu")  # Ray has given it no GPU.
