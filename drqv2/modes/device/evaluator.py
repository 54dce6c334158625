"""Plays all of an evaluation's episodes at once, on the device."""

import functools
import math
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from drqv2.agents.parts.base import Agent, Params
from drqv2.config.schema import Config
from drqv2.envs.custom.values import EpisodeValues
from drqv2.envs.device.worlds import State, Worlds, followed_by, no_values, step, where
from drqv2.evaluation.episodes import seeds_of
from drqv2.evaluation.eval_tasks import Tests, play_tests
from drqv2.evaluation.evaluators import Evaluation, WhileTrainingWaits
from drqv2.evaluation.outcomes import Outcome, most_frames
from drqv2.evaluation.pictures import Glimpses
from drqv2.evaluation.policy import Policy, stacked
from drqv2.evaluation.trails import MOST_TRAILS, Trail, followed
from drqv2.kernels.library import xla_only
from drqv2.modes.device.players import Players, acted, begun, moved
from drqv2.reporting.video import Film
from drqv2.seeds import Purpose, derive_key
from drqv2.system.compilation import compile_ahead
from drqv2.system.preemption import Interruptible

_STEPS_IN_A_CALL = 25  # Between calls, the host looks for the episodes' end and for signals.


class Tally(NamedTuple):
    """For each episode."""

    reward: jax.Array
    steps: jax.Array
    going: jax.Array
    broken: jax.Array
    cut: jax.Array
    values: Any


class Steps(NamedTuple):
    """Of one call: what was seen at its start, and then [steps, worlds, ...]."""

    seen: Any
    action: Any
    reward: Any
    discount: Any
    counts: Any  # Whether the episode was still going.


class Match:
    """The compiled parts, which seeds share."""

    def __init__(self, config: Config, agent: Agent, worlds: Worlds, params: Params) -> None:
        self.worlds, self._agent, self._config = worlds, agent, config
        self._limit = math.ceil(most_frames(config, worlds.time_limit) / config.env.action_repeat)
        key = jax.random.PRNGKey(0)
        state = jax.eval_shape(worlds.reset, jax.random.split(key, config.eval_episodes))
        self.start = compile_ahead(self._start, state)
        with xla_only(config.xla_only):
            examples = params, jax.eval_shape(self._start, state), key, np.int32(0)
            self.play = compile_ahead(self._play, *examples, deterministic=config.deterministic)
        self.film = jax.jit(functools.partial(worlds.picture, size=config.video_size))

    def _start(self, state: State) -> tuple[Players, Tally]:
        count = self._config.eval_episodes
        zeros = jnp.zeros(count)
        tally = Tally(
            zeros,
            zeros.astype(jnp.int32),
            zeros == 0,
            zeros != 0,
            zeros != 0,
            no_values(self.worlds, count),
        )
        return begun(self._agent, self.worlds, state, count), tally

    def _play(
        self, params: Params, before: tuple[Players, Tally], key: jax.Array, first: jax.Array
    ) -> Any:
        """Also returns the first world's state before each step, and the first worlds' `Steps`."""

        def once(before: tuple[Players, Tally], index: jax.Array) -> Any:
            players, tally = before
            actions, after = acted(self._agent, params, players, key, index, explore=False)
            state, result = step(self.worlds, players.state, actions)
            counts = tally.going & ~result.broken
            goes_on, values = counts & ~result.last, tally.values
            if self.worlds.logged:
                values = where(counts, followed_by(values, result.values), values)
            tally = Tally(
                tally.reward + jnp.where(counts, result.reward, 0),
                tally.steps + counts,
                goes_on & (index + 1 < self._limit),
                tally.broken | (tally.going & result.broken),
                tally.cut | (goes_on & (index + 1 >= self._limit)),
                values,
            )
            state = where(counts, state, players.state)
            after = moved(self.worlds, after, state, jnp.zeros_like(counts))
            steps = [x[:MOST_TRAILS] for x in (actions, result.reward, result.discount, counts)]
            return (after, tally), (jax.tree.map(lambda x: x[0], players.state), steps)

        seen = stacked(jax.tree.map(lambda x: x[:MOST_TRAILS], before[0].frames))
        after, (states, steps) = jax.lax.scan(once, before, first + jnp.arange(_STEPS_IN_A_CALL))
        return after, states, Steps(seen, *steps)


class DeviceEvaluator(WhileTrainingWaits):
    def __init__(
        self, config: Config, match: Match, stop: Interruptible, tests: Tests, policy: Policy | None
    ) -> None:
        """The `policy` plays the `tests`, on the host."""
        super().__init__()
        self._tests, self._policy = tests, policy
        self._config, self._match, self._stop = config, match, stop
        self._starts = match.worlds.starts(seeds_of(config, range(config.eval_episodes)))

    def submit(self, frame: int, params: Params, video: Path | None) -> None:
        config, glimpses = self._config, Glimpses()
        seconds = self._match.worlds.seconds_per_frame * config.env.action_repeat
        trails = [Trail() for _ in range(min(config.eval_episodes, MOST_TRAILS))]
        with self._filming(frame, video, 1 / seconds, config.video_size) as film:
            tally = self._play(params, glimpses, trails, film)
        outcomes = [
            self._outcome(jax.tree.map(lambda x, world=world: x[world], tally))
            for world in range(config.eval_episodes)
        ]
        tests = play_tests(self._tests, self._policy, params, self._stop) if self._policy else {}
        judged = followed(trails, config)
        self._results.append(Evaluation(frame, outcomes, glimpses.batch(), judged, tests))

    def _outcome(self, one: Tally) -> Outcome:
        values = EpisodeValues().of_figures(self._match.worlds.logged, one.values)
        frames = int(one.steps) * self._config.env.action_repeat
        return Outcome(float(one.reward), frames, bool(one.broken), values, bool(one.cut))

    def _play(
        self, params: Params, glimpses: Glimpses, trails: list[Trail], film: Film | None
    ) -> Tally:
        seed, match, first = self._config.seed, self._match, 0
        now = match.start(self._starts)
        noise = derive_key(seed, Purpose.ACTION_NOISE)
        while True:
            self._stop.check()
            now, states, steps = match.play(params, now, noise, np.int32(first))
            _follow(jax.device_get(steps), glimpses, trails)
            tally: Tally = jax.device_get(now[1])
            if film and film.is_rolling and tally.steps[0] >= first:
                for picture in np.asarray(match.film(states))[: tally.steps[0] + 1 - first]:
                    film.add(picture)
            if not tally.going.any():
                return tally
            first += _STEPS_IN_A_CALL


def _follow(steps: Steps, glimpses: Glimpses, trails: list[Trail]) -> None:
    glimpses.offer(lambda: steps.seen)
    for world, trail in enumerate(trails):
        if steps.counts[0, world]:
            trail.glimpse(lambda: steps.seen, world, steps.action[0, world])
        for index in np.flatnonzero(steps.counts[:, world]):
            trail.add(steps.reward[index, world], steps.discount[index, world])
