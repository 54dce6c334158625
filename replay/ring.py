"""A replay as pure functions over arrays, for a loop that never leaves the device.

Each tick adds a row for every world: a step, or a reset. Tick t lies in slot t % slots, and its
rows are those that the store numbers from t * worlds.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from drqv2.batch import Batch
from drqv2.replay.store.chunk import FIRST, MID, MISSING
from drqv2.sampling.draws import Draw, Draws, Priorities, Sample, Samples, plain_samples
from drqv2.sampling.selectors import Fading
from drqv2.specs import ArraySpec, Spec

Rows = dict[str, jax.Array]  # [..., worlds, ...], under the store's names for its columns.
_FAN = 32  # A draw descends through sums of so many masses at a time.
_UNIFORM = "uniform"


class Masses(NamedTuple):
    """A row is drawn in proportion to its mass, which is 0 unless it starts a whole window."""

    of_rows: jax.Array  # [slots, worlds]
    largest: jax.Array  # So far. A new row gets it.


class Ring:
    """Holds the newest `capacity` steps, rounded up to whole ticks, of a run of `ticks`."""

    def __init__(
        self, spec: Spec, draws: Draws, worlds: int, capacity: int, ticks: int, logged: int = 0
    ) -> None:
        """Each row also carries so many `logged` numbers to the host."""
        self._values = {"values": ArraySpec((logged, 3), "float32")} if logged else {}
        self.spec, self.worlds, self._draws = spec, worlds, draws.by_name
        self._extras, self._plain = draws.extras, draws.plain
        self._longest = max(draw.steps for draw in self._draws.values())
        self._held = math.ceil(capacity / worlds)  # Ticks that a window may start at.
        self._history = spec.frame_stack + draws.burn_in  # Ticks before a window's start.
        self.reach = self._held + self._history
        self.slots = min(self.reach, ticks + 1 + self._history + self._longest)
        # Draws that have one selector share their masses, under the first one's name.
        names = {id(draw.select): name for name, draw in reversed(list(self._draws.items()))}
        self._masses_of = {
            name: _UNIFORM if draw.select is None else f"by_{names[id(draw.select)]}"
            for name, draw in self._draws.items()
        }

    @property
    def bytes(self) -> int:
        return sum(x.size * x.dtype.itemsize for x in self.columns().values())

    def columns(self) -> Any:
        """The shapes of the arrays. An image is flat."""
        columns = {
            "kind": ArraySpec((), "uint8"),
            "action": ArraySpec((self.spec.action_size,), "float32"),
            "reward": ArraySpec((), "float32"),
            "discount": ArraySpec((), "float32"),
            "broken": ArraySpec((), "bool"),  # A reset in place of a step that failed.
            **self._values,
            **{f"extra/{name}": array for name, array in self._extras.items()},
        }
        for name, (shape, dtype) in self.spec.observation.items():
            columns[f"observation/{name}"] = ArraySpec((math.prod(shape),), dtype)
        return {
            name: jax.ShapeDtypeStruct((self.slots, self.worlds, *shape), dtype)
            for name, (shape, dtype) in columns.items()
        }

    def no_masses(self) -> dict[str, Masses]:
        shape = self.slots, self.worlds
        return {name: Masses(jnp.zeros(shape), jnp.ones(())) for name in self._masses_of.values()}

    def add(
        self, ring: Rows, masses: dict[str, Masses], tick: jax.Array, rows: Rows
    ) -> tuple[Rows, dict[str, Masses]]:
        """The oldest tick can then no longer be drawn, and the one whose windows are whole can."""
        ring = {name: x.at[tick % self.slots].set(rows[name]) for name, x in ring.items()}
        ripe, stale = tick - self._longest + 1, tick - self._held
        starts = self.starts_a_window(ring["kind"], ripe) & (ripe > 0)

        def moved_on(old: Masses) -> Masses:
            gone = jnp.where(stale < 0, old.of_rows[stale % self.slots], 0)
            new = old.of_rows.at[stale % self.slots].set(gone)
            return old._replace(of_rows=new.at[ripe % self.slots].set(starts * old.largest))

        return ring, {name: moved_on(each) for name, each in masses.items()}

    def starts_a_window(self, kinds: jax.Array, tick: Any) -> jax.Array:
        """For each world, whether its row is a step with all of the frames before it."""
        slots = (tick - jnp.arange(self._history + 1)) % self.slots
        newest_first = kinds[slots]
        in_episode = jnp.cumsum(newest_first == FIRST, axis=0) == 0
        return (newest_first[0] >= MID) & ~((newest_first == MISSING) & in_episode).any(axis=0)

    def sample(
        self, ring: Rows, masses: Mapping[str, Masses], key: jax.Array, tick: Any
    ) -> tuple[Samples, dict[str, jax.Array]]:
        """`tick` is the newest. Also returns where each draw's windows start, for `prioritize`."""
        samples, places = {}, {}
        is_step = ring["kind"] >= MID
        scale = jnp.abs(ring["reward"]).mean(where=is_step)
        for number, (name, draw) in enumerate(self._draws.items()):
            of_rows = masses[self._masses_of[name]].of_rows
            if isinstance(draw.select, Fading):
                of_rows = self._faded(of_rows, draw.select, ring["kind"], tick)
            flat = of_rows.ravel()
            places[name] = chosen = _choose(jax.random.fold_in(key, number), flat, draw.size)
            weight = jnp.ones(draw.size)
            if correction := getattr(draw.select, "correction", 0):
                weight = (flat[chosen] / flat.min(where=flat > 0, initial=jnp.inf)) ** -correction
            sample = self._windows(ring, *jnp.divmod(chosen, self.worlds), draw)
            samples[name] = replace(sample, weight=weight, reward_scale=scale, start=chosen)
        return plain_samples(sample.batch) if self._plain else samples, places

    def prioritize(
        self, masses: dict[str, Masses], places: Mapping[str, jax.Array], priorities: Priorities
    ) -> dict[str, Masses]:
        for name, values in priorities.items():
            selector: Any = self._draws[name].select
            if selector is not None:
                new = jnp.where(values > 0, values.astype(jnp.float32) ** selector.exponent, 0)
                of_rows, largest = masses[self._masses_of[name]]
                of_rows = of_rows.at[jnp.divmod(places[name], self.worlds)].set(new)
                masses = masses | {
                    self._masses_of[name]: Masses(of_rows, jnp.maximum(largest, new.max()))
                }
        return masses

    def _faded(self, of_rows: jax.Array, rule: Fading, kinds: jax.Array, tick: Any) -> jax.Array:
        """A step's age counts the later steps of all worlds, and no resets."""
        ticks = min(2 * math.ceil(rule.steps / self.worlds) + 2, self.slots)  # Half may be resets.
        young = (tick - jnp.arange(ticks)[::-1]) % self.slots
        up_to = (kinds[young] >= MID).cumsum().reshape(ticks, self.worlds)
        shares = rule.floor ** jnp.minimum((up_to[-1, -1] - up_to) / rule.steps, 1)
        return (rule.floor * of_rows).at[young].set(shares * of_rows[young], unique_indices=True)

    def _windows(self, ring: Rows, slot: jax.Array, world: jax.Array, draw: Draw) -> Sample:
        """As on the host, rows are repeated where a window would leave its episode."""
        slots, at, steps = [slot], slot, draw.steps
        for _ in range(self.spec.frame_stack + draw.burn_in):
            at = jnp.where(ring["kind"][at, world] == FIRST, at, (at - 1) % self.slots)
            slots.insert(0, at)
        mask, at = [jnp.ones(len(slot), bool)], slot
        for _ in range(steps - 1):  # A reset follows every last step.
            mask.append(mask[-1] & (ring["kind"][(at + 1) % self.slots, world] >= MID))
            at = jnp.where(mask[-1], (at + 1) % self.slots, at)
            slots.append(at)
        window = jnp.stack(slots, axis=1)

        def read(column: str, slots: jax.Array, count: int) -> jax.Array:
            return ring[column].at[slots[:, -count:], world[:, None]].get(mode="promise_in_bounds")

        def batch(slots: jax.Array, mask: jax.Array) -> Batch:
            size, count = mask.shape
            frames = {
                name: read(f"observation/{name}", slots, self.spec.depth(name) + count).reshape(
                    size, -1, *array.shape
                )
                for name, array in self.spec.observation.items()
            }
            results = {name: read(name, slots, count) for name in ("action", "reward", "discount")}
            return Batch(frames, **results, mask=mask)

        extras = {n[6:]: read(n, window, steps) for n in ring if n.startswith("extra/")}
        earlier, before = window[:, :-steps], None
        if draw.burn_in:
            before = batch(earlier, read("kind", earlier, draw.burn_in) != FIRST)
        first = read("kind", earlier, 1)[:, 0] == FIRST
        return Sample(batch(window, jnp.stack(mask, 1)), None, extras, None, None, first, before)


def _choose(key: jax.Array, masses: jax.Array, count: int) -> jax.Array:
    """Indices in proportion to their masses. Rounding never gives one whose mass is 0."""
    levels: list[jax.Array] = []
    while not levels or len(masses) > 1:
        levels.append(jnp.pad(masses, (0, -len(masses) % _FAN)).reshape(-1, _FAN))
        masses = levels[-1].sum(axis=1)
    index, order = jnp.zeros(count, jnp.int32), jnp.arange(_FAN)
    for depth in reversed(range(len(levels))):
        parts = levels[depth][index]
        sums = parts.cumsum(axis=1)
        point = jax.random.uniform(jax.random.fold_in(key, depth), (count, 1)) * sums[:, -1:]
        # The first that passes the point, or else the last that has any mass.
        rank = jnp.where(parts > 0, jnp.where(sums > point, 2 * _FAN - order, order), -1)
        index = index * _FAN + rank.argmax(axis=1)
    return index
