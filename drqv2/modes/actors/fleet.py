"""The learner's view of its actors: it orders rollouts from them, and replaces those that fail."""

import collections
import dataclasses
import logging
import pickle
import time
from typing import Any

import jax

from drqv2.config.schema import Config
from drqv2.config.settings import values_of
from drqv2.errors import ActorsError, UserError
from drqv2.modes.actors.cluster import Cluster
from drqv2.modes.actors.messages import Failure, Greeting, Order, Recipe, Rollout, decode
from drqv2.specs import Spec
from drqv2.system.child import FIRST_CALL_SECONDS
from drqv2.system.processes import for_children

_log = logging.getLogger(__name__)
_ORDERS_AHEAD = 2  # One to work on, and one so that the actor need not wait for the next.
_MOST_FAILURES = 3
_PLACING_SECONDS = 60  # After which the run says that it goes on without an actor.
_FORGIVEN_MINUTES = 10  # An actor that has worked so long starts with a clean record.


@dataclasses.dataclass
class _Life:
    """One process in an actor's place."""

    actor: int
    predecessors: int
    failures: int  # Of those, the ones that count against it.
    began: float  # By the fleet's clock.
    heard: float
    placed: bool = False  # Until then it waits for CPUs, which is no fault of its own.
    missed: bool = False
    rollouts: int = 0
    unread: int = 0

    @property
    def name(self) -> tuple[int, int]:
        return self.actor, self.predecessors


class Fleet:
    """An actor collects only what was ordered, and an order goes out only when a rollout is opened.

    That bounds every queue, and holds the actors to the learner's pace.
    """

    def __init__(self, cluster: Cluster, config: Config, spec: Spec, renderer: str) -> None:
        self._cluster, self._config, self._spec = cluster, config, spec
        # For each environment. The caller keeps it up to date.
        self.episodes_begun = [0] * config.num_envs * config.distributed.actors
        self._renderers = {renderer}
        self._lives: dict[int, _Life] = {}
        self._unread: collections.deque[tuple[_Life, bytes | str | None]] = collections.deque()
        self._clock, self._looked = 0.0, time.monotonic()
        self.version = 0  # Of the policy that orders name.
        self.replaced = 0

    @property
    def has_started(self) -> bool:
        return all(life.rollouts or life.missed for life in self._lives.values())

    @property
    def working(self) -> int:
        return sum(life.rollouts > 0 for life in self._lives.values())

    def start(self) -> None:
        for number in range(self._config.distributed.actors):
            self._launch(number)

    def publish(self, params: Any, version: int) -> None:
        leaves = jax.device_get(jax.tree.leaves(params))
        self._cluster.send("publish", pickle.dumps(leaves, pickle.HIGHEST_PROTOCOL))
        self.version = version

    def wait(self, seconds: float) -> None:
        """Until there is something to open, or for so long."""
        while message := self._cluster.receive(0 if self._unread else seconds):
            name, answer = message
            if (life := self._lives[name[0]]).name == name:
                life.unread += 1
                self._unread.append((life, answer))

    def next_rollout(self, step: int) -> Rollout | None:
        """Deals with the oldest message, and returns it if it is a rollout. `step` is the run's."""
        self._watch()
        if not self._unread:
            return None
        life, answer = self._unread.popleft()
        if life is not self._lives[life.actor]:
            return None
        life.unread -= 1
        if answer is None:
            life.placed, life.began, life.heard = True, self._clock, self._clock
            return None
        message = Failure(answer) if isinstance(answer, str) else decode(answer)
        if isinstance(message, Failure):
            self._replace(life, message)
            return None
        life.heard = self._clock
        if isinstance(message, Greeting):
            self._check(life.actor, message)
            for _ in range(_ORDERS_AHEAD):
                self._order(life, step)
            return None
        life.rollouts += 1
        self._order(life, step)
        return message

    def _launch(self, number: int, predecessors: int = 0, failures: int = 0) -> None:
        """It begins with a reset, which tells the replay that any episode before was truncated."""
        config, now = self._config, self._clock
        self._lives[number] = life = _Life(number, predecessors, failures, began=now, heard=now)
        episodes = self.episodes_begun[number * config.num_envs :][: config.num_envs]
        settings = values_of(config)
        recipe = pickle.dumps(Recipe(number, settings, episodes, for_children))
        self._cluster.send("start", life.name, recipe, self._cluster.actors_variables)

    def _order(self, life: _Life, step: int) -> None:
        self._cluster.send("collect", life.name, pickle.dumps(Order(step, self.version)))

    def _check(self, number: int, greeting: Greeting) -> None:
        ours, theirs = vars(self._spec), vars(greeting.spec)
        if name := next((name for name in ours if ours[name] != theirs[name]), None):
            raise UserError(
                f"The environment of actor {number} has the {name} {theirs[name]}, and the "
                f"learner's has {ours[name]}.\nGive every node the same packages and files."
            )
        if self._spec.images and greeting.renderer not in self._renderers:
            self._renderers.add(greeting.renderer)
            _log.warning(
                f"Actor {number} renders with '{greeting.renderer}', unlike the learner. Its "
                "images may differ from those of the evaluations, and so may its returns."
            )

    def _watch(self) -> None:
        """For actors that hang, and for those that the cluster has no room for."""
        timeout, now = self._config.env.timeout, time.monotonic()
        starting = max(timeout, FIRST_CALL_SECONDS)
        # A second at most, so that a job that was suspended is not taken for one that hangs.
        self._clock, self._looked = self._clock + min(now - self._looked, 1), now
        quiet = [(life, self._clock - life.heard) for life in self._lives.values()]
        if all(not life.placed and seconds > starting for life, seconds in quiet):
            raise ActorsError(
                f"No actor has found {self._config.num_envs} free CPUs on a node in {starting} s. "
                "Add nodes, or raise --env.timeout to wait longer."
            )
        for life, seconds in quiet:
            patience = timeout + 1 if life.rollouts else starting
            if life.placed and not life.unread and seconds > patience:
                cause = f"It sent nothing in {patience} s. If it is only slow, raise --env.timeout."
                self._replace(life, Failure(cause))
            elif not (life.placed or life.unread or life.missed) and seconds > _PLACING_SECONDS:
                life.missed = True
                _log.warning(f"Actor {life.actor} is still waiting for CPUs. The run goes on.")

    def _replace(self, life: _Life, failure: Failure) -> None:
        number, cause = life.actor, failure.cause
        if failure.fatal:
            raise failure.fatal(f"In actor {number}: {cause}")
        forgiven = life.heard - life.began >= 60 * _FORGIVEN_MINUTES
        failures = 1 if forgiven else life.failures + 1
        if failures == _MOST_FAILURES:
            if self._config.distributed.address and "NotFoundError" in cause:
                cause += "\nNodes get no hidden file, and nothing from outside your code's folder."
            raise ActorsError(
                f"Actor {number} has failed {failures} times, with no {_FORGIVEN_MINUTES} minutes "
                f"of work between. {cause}"
            )
        _log.warning(f"Actor {number} failed, and is being replaced. {cause}")
        self._cluster.send("kill", life.name)
        self.replaced += 1
        self._launch(number, life.predecessors + 1, failures)
