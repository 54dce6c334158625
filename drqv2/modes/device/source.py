"""The host's side of a run on the device: it starts the loop, and keeps what that leaves."""

import functools
import logging
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from drqv2.config.schema import Config
from drqv2.envs.custom.values import EpisodeValues
from drqv2.envs.device.worlds import followed_by, no_values
from drqv2.errors import EmptyReplayError, UserError
from drqv2.kernels.library import xla_only
from drqv2.modes.device.program import MOST_TICKS, Faults, Keys, Program, Ticks
from drqv2.replay.base import Replay
from drqv2.replay.mirror import HostRows, Mirror
from drqv2.replay.ring import Masses
from drqv2.replay.store.chunk import FIRST, LAST
from drqv2.reporting.timer import StageTimer
from drqv2.runs.checkpoints import Saved
from drqv2.sampling.report import bad_priority
from drqv2.seeds import Purpose, derive_key
from drqv2.training.clock import Clock
from drqv2.training.learner import Learner
from drqv2.training.source import CUT_TOO_LATE, Episode, Source

_log = logging.getLogger(__name__)
_ROWS_IN_A_TRANSFER = 512
_PURPOSES = Purpose.ACTION_NOISE, Purpose.RANDOM_ACTIONS, Purpose.TRAINING_EPISODES, Purpose.BATCHES


def steady_updates(config: Config) -> int | None:
    """Those in each tick after seeding, if they are a whole number and worth a second program.

    XLA would dissolve a loop of one turn, which is what keeps it from copying the ring.
    """
    each = Fraction(str(config.updates_per_step)) * config.num_envs
    is_fixed = each.denominator == 1 and each > 1
    return int(each) if is_fixed and jax.default_backend() != "cpu" else None


class DeviceWorlds(Source):
    """A call of the program goes on until a log, an evaluation or a checkpoint is due.

    It makes the updates too. `step` counts the steps alone. The agent's schedules go by the ticks,
    which all the seeds of a pack share, and in which a world takes either a step or a reset.
    """

    def __init__(self, config: Config, clock: Clock, timer: StageTimer, program: Program) -> None:
        super().__init__(config, clock, timer)
        self._program, self._ring, self._tick = program, program.ring, 0
        # Of each world's episode: its number, its return, and its steps.
        self._episodes = np.zeros((3, config.num_envs))
        self._values = np.array(no_values(program.worlds, config.num_envs), float)
        self._warned_of_cuts = False

    @property
    def episodes_ended(self) -> int:
        return int(self._episodes[0].sum())

    def attach(self, learner: Learner, saved: Saved | None) -> None:
        super().attach(learner, saved)
        place, keys = learner.place, Keys(*(derive_key(self.config.seed, x) for x in _PURPOSES))
        playing, self._first_rows = self._program.start(keys.episodes)
        if saved:
            playing = jax.tree.map(jnp.array, saved.tree("playing", playing))
            self._episodes = saved.tree("episodes", self._episodes).copy()
            self._values = saved.arrays.get("values", self._values).copy()
            self._tick = saved.header.get("ticks", self.step // self._ring.worlds)
        place.allocate("ring", self._ring.columns())
        place.put("masses", self._ring.no_masses())
        place.put("playing", playing)
        place.put("keys", keys)
        place.put("faults", Faults(jnp.zeros((), bool), jnp.zeros(())))
        self._steady = steady_updates(self.config)
        with xla_only(self.config.xla_only):
            self._runs = {
                each: place.compile(
                    functools.partial(self._program.run, learner, each), (), self._ticks(0)
                )
                for each in dict.fromkeys([None, self._steady])
            }

    def start(self, replay: Replay, saved: Saved | None) -> list[Episode]:
        assert isinstance(replay, Mirror)
        self._mirror, place = replay, self._learner.place
        if saved is None:
            rows = {name: np.asarray(x)[None] for name, x in self._first_rows.items()}
            place.write("ring", np.zeros(1, np.int32), rows)
            replay.add_rows(rows)
            return []
        ring, ticks = self._ring, self._held_ticks()
        kinds = np.zeros((ring.slots, ring.worlds), np.uint8)
        for block, _ in self._in_blocks(ticks):
            rows = replay.rows_of(block)
            place.write("ring", (block % ring.slots).astype(np.int32), rows)
            kinds[block % ring.slots] = rows["kind"]
        whole = jax.vmap(ring.starts_a_window, (None, 0))(
            jnp.array(kinds), ticks
        )  # If not dropped.
        like = {name: self._by_tick(x) for name, x in ring.no_masses().items()}
        masses = {
            name: Masses(
                jnp.zeros(kinds.shape).at[ticks % ring.slots].set(whole * of_rows),
                jnp.array(largest),
            )
            for name, (of_rows, largest) in saved.tree("masses", like).items()
        }
        place.put("masses", masses)
        return []

    def begin(self) -> bool:
        # The ring must not come round to rows that the store has yet to be given.
        ring = self._ring
        count = min(math.ceil(self.room / self.clock.tick), MOST_TICKS, ring.slots)
        if ring.slots < ring.reach and self._tick + count >= ring.slots:
            raise UserError(
                f"By {self.clock.at(self.frame)}, the worlds have diverged too often for the "
                "replay to hold the run. Mend that, or continue it with more --frames."
            )
        each, self._planned = self._evenly(self._ticks(count))
        self._mirror.store_meanwhile()
        with self.timer.stage("updating"):
            self._count, self._batch = self._runs[each]((), self._planned)
        return True

    def _evenly(self, ticks: Ticks) -> tuple[int | None, Ticks]:
        """The first of them that are all steady, or else all not, and their updates if they are."""
        is_steady = np.diff(ticks.updates[: ticks.count + 1]) == self._steady
        alike = np.append(is_steady != is_steady[0], True).argmax()
        return self._steady if is_steady[0] else None, ticks._replace(count=np.int32(alike))

    def updates_due(self, done: int) -> int:
        return 0

    def finish(self) -> list[Episode]:
        learner, ring, ended = self._learner, self._ring, []
        with self.timer.stage("updating"):
            learner.wait()
        count = int(np.asarray(self._count))  # A pack may have taken fewer than were planned.
        ticks = self._tick + 1 + np.arange(count)
        self._tick, learner.updates = int(ticks[-1]), int(self._planned.updates[len(ticks)])
        self._check(jax.device_get(learner.place.get("faults")))
        learner.on_batch(lambda: jax.tree.map(np.asarray, self._batch), self._tick * ring.worlds)
        errors = self.physics_errors
        with self.timer.stage("storing"):
            for block, count in self._in_blocks(ticks):
                found = learner.place.read("ring", (block % ring.slots).astype(np.int32))
                rows = {name: x[:count] for name, x in jax.device_get(found).items()}
                self._mirror.add_rows(rows)
                self.step += int((rows["kind"] != FIRST).sum())
                ended += self._follow_episodes(rows)
        spacing = max(self.config.stagger_frames, 0) / self.clock.tick
        early = (x.number == 0 and x.steps < math.ceil(x.env * spacing) for x in ended)
        if not self._warned_of_cuts and any(early):
            self._warned_of_cuts = True
            _log.warning(CUT_TOO_LATE)
        if self.physics_errors and not errors:
            learner.check_metrics(self.clock.at(self.frame))  # NaN actions break every world.
            _log.warning(
                f"A world of seed {self.config.seed} diverged or overflowed its contacts, and was "
                "reset. Its step is left out. physics_errors in metrics.csv counts these."
            )
        return ended

    def snapshot(self) -> tuple[dict[str, Any], dict[str, Any]]:
        place = self._learner.place
        return super().snapshot()[0] | {"ticks": self._tick}, {
            **({"values": self._values} if self._program.worlds.logged else {}),
            "playing": place.get("playing"),
            "masses": {name: self._by_tick(x) for name, x in place.get("masses").items()},
            "episodes": self._episodes,
        }

    def _ticks(self, count: int) -> Ticks:
        steps = ((self._tick + index) * self._ring.worlds for index in range(MOST_TICKS))
        updates = np.array([self._learner.updates, *map(self.updates_by, steps)], np.int32)
        return Ticks(np.int32(self._tick), np.int32(count), updates)

    def _held_ticks(self) -> NDArray[np.int64]:
        return np.arange(max(self._tick + 1 - self._ring.reach, 0), self._tick + 1)

    def _by_tick(self, masses: Masses) -> Masses:
        """Oldest first, since a run that is made longer has more slots."""
        of_rows = np.asarray(masses.of_rows)[self._held_ticks() % self._ring.slots]
        return masses._replace(of_rows=of_rows)  # type: ignore[arg-type]

    def _in_blocks(self, ticks: NDArray[np.int64]) -> Iterator[tuple[NDArray[np.int64], int]]:
        """All of one size, so as to compile once. The count says how many are not padding."""
        size = min(math.ceil(_ROWS_IN_A_TRANSFER / self._ring.worlds), MOST_TICKS)
        for first in range(0, len(ticks), size):
            block = ticks[first : first + size]
            yield np.pad(block, (0, size - len(block)), "edge"), len(block)

    def _follow_episodes(self, rows: HostRows) -> list[Episode]:
        """Returns those that ended. One that was cut to stagger it stays out of the logs."""
        (numbers, returns, steps), ended = self._episodes, []
        logged = self._program.worlds.logged
        for tick, (kinds, broken) in enumerate(zip(rows["kind"], rows["broken"], strict=True)):
            returns += rows["reward"][tick]
            steps += (stepped := kinds != FIRST)
            if logged:
                self._values[stepped] = followed_by(self._values, rows["values"][tick], np)[stepped]
            for world in np.flatnonzero((kinds == LAST) | broken).tolist():
                progress = float(returns[world]), int(steps[world])
                values = EpisodeValues().of_figures(logged, self._values[world]) if logged else {}
                ended.append(Episode(world, int(numbers[world]), [], *progress, values))
            if logged:
                self._values[~stepped] = 0, -np.inf, 0
            numbers += kinds == FIRST
            self._episodes[1:, kinds == FIRST] = 0
            self.physics_errors += int(broken.sum())
        return ended

    def _check(self, faults: Faults) -> None:
        when = self.clock.at(self.frame)
        if faults.priority != 0:
            raise bad_priority(self._learner.name, "a draw", float(faults.priority), f"by {when}")
        if faults.starved:
            self._learner.check_metrics(when)  # NaN actions break every world.
            raise EmptyReplayError(
                f"By {when}, an update found no step to learn from: the worlds keep diverging, or "
                "every priority is 0.\nMend that, or start a run with more --seed_frames."
            )
