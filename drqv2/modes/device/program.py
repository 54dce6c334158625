"""The compiled loop: act, learn, step and store, for many ticks in one call."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from drqv2.agents.parts.adapter import recorded_by
from drqv2.agents.parts.base import Agent
from drqv2.config.schema import Config
from drqv2.envs.device.worlds import Worlds, step, where
from drqv2.modes.device.players import Players, acted, begun, moved
from drqv2.replay.ring import Ring, Rows
from drqv2.replay.store.chunk import FIRST, LAST, MID
from drqv2.system.compilation import compile_ahead
from drqv2.training.learner import Learner
from drqv2.training.places.single import Arrays

MOST_TICKS = 256  # In one call.


class Keys(NamedTuple):
    """Each is folded with a count, so none ever changes."""

    noise: jax.Array
    random_actions: jax.Array
    episodes: jax.Array
    batches: jax.Array


class Playing(NamedTuple):
    players: Players
    ended: jax.Array  # Its reset takes the place of its next step.
    cut_at: jax.Array  # The tick at which --stagger_frames ends its first episode, or -1.


class Faults(NamedTuple):
    """What the host must hear of before it saves anything."""

    starved: jax.Array  # An update found nothing to draw.
    priority: jax.Array  # One that is NaN, infinite or negative. Otherwise 0.


class Ticks(NamedTuple):
    first: Any  # How many there have been.
    count: Any
    updates: Any  # [MOST_TICKS + 1]: how many there have been before each of these, and after.


class Program:
    """It holds nothing that depends on the seed, so that seeds can share it."""

    def __init__(self, config: Config, agent: Agent, worlds: Worlds, ring: Ring) -> None:
        self.worlds, self.ring, self._config, self._agent = worlds, ring, config, agent
        asked = config.stagger_frames
        self.stagger_frames = worlds.time_limit if asked < 0 else asked

    @functools.cached_property
    def start(self) -> Any:
        """From the key of the episodes to a `Playing`, and the rows of tick 0."""
        return compile_ahead(self._start, jax.random.PRNGKey(0))

    def run(
        self, learner: Learner, each: int | None, arrays: Arrays, _: Any, ticks: Ticks
    ) -> tuple[Arrays, Any]:
        """`each` promises so many updates in every tick.

        A GPU waits for the host in each turn of a loop whose length it does not know.
        """

        def tick(index: jax.Array, arrays: Arrays) -> Arrays:
            done = ticks.first + index
            steps = done * self.ring.worlds
            actions, players = self._act(arrays, steps)
            first, stop = ticks.updates[index], ticks.updates[index + 1]
            made, arrays = jax.lax.fori_loop(
                0,
                stop - first if each is None else each,
                lambda _, at: (at[0] + 1, self._learn(learner, steps, *at)),
                (first, arrays),
            )
            playing = arrays["playing"]._replace(players=players)
            playing, rows = self._step(playing, actions, arrays["keys"], done)
            # `made` is `stop`. Unless the write waits for the updates, XLA copies the whole ring.
            now = done + 1 + jnp.minimum(made - stop, 0)
            ring, masses = self.ring.add(arrays["ring"], arrays["masses"], now, rows)
            return arrays | {"playing": playing, "ring": ring, "masses": masses}

        arrays = jax.lax.fori_loop(0, ticks.count, tick, arrays)
        key, done = jax.random.PRNGKey(0), ticks.first + ticks.count
        to_examine, _ = self.ring.sample(arrays["ring"], arrays["masses"], key, done)
        return arrays, (ticks.count, to_examine)

    def _start(self, key: jax.Array) -> tuple[Playing, Rows]:
        count = self.ring.worlds
        state = self.worlds.reset(jax.random.split(jax.random.fold_in(key, 0), count))
        players = begun(self._agent, self.worlds, state, count)
        spacing = self.stagger_frames / self._config.env.action_repeat / count
        cuts = np.array([math.ceil(world * spacing) or -1 for world in range(count)], np.int32)
        return Playing(players, jnp.zeros(count, bool), jnp.array(cuts)), self._rows(players, {})

    def _act(self, arrays: Arrays, steps: jax.Array) -> tuple[jax.Array, Players]:
        config, keys, players = self._config, arrays["keys"], arrays["playing"].players

        def at_random() -> tuple[jax.Array, Players]:
            key = jax.random.fold_in(keys.random_actions, steps)
            shape = self.ring.worlds, self.worlds.spec.action_size
            return jax.random.uniform(key, shape, minval=-1), players

        def by_policy() -> tuple[jax.Array, Players]:
            params = self._agent.policy_params(arrays["state"])
            actions, after = acted(self._agent, params, players, keys.noise, steps, explore=True)
            return actions.astype(jnp.float32), after

        seeding = steps < config.random_steps
        both = at_random(), by_policy()  # A GPU would wait at a `cond`.
        result: tuple[jax.Array, Players] = jax.tree.map(lambda *x: jnp.where(seeding, *x), *both)
        return result

    def _learn(self, learner: Learner, steps: jax.Array, index: Any, arrays: Arrays) -> Arrays:
        masses, (starved, wrong) = arrays["masses"], arrays["faults"]
        key = jax.random.fold_in(arrays["keys"].batches, index)
        batch, places = self.ring.sample(arrays["ring"], masses, key, steps // self.ring.worlds)
        arrays, priorities = learner.learn(arrays, batch, index, steps)
        for each in masses.values():
            starved |= ~(each.of_rows > 0).any()
        for values in priorities.values():
            invalid = jnp.where((values >= 0) & (values < jnp.inf), 0, values).astype(jnp.float32)
            wrong = jnp.where((wrong == 0) & ~starved, invalid[(invalid != 0).argmax()], wrong)
        masses = self.ring.prioritize(masses, places, priorities)
        return arrays | {"masses": masses, "faults": Faults(starved, wrong)}

    def _step(
        self, playing: Playing, actions: jax.Array, keys: Keys, done: jax.Array
    ) -> tuple[Playing, Rows]:
        """A world that is reset is stepped too, to no effect."""
        worlds, (players, ended, cut_at) = self.worlds, playing
        state, result = step(worlds, players.state, actions)
        planned = ended | (cut_at == done)
        resetting = planned | result.broken
        starts = jax.random.split(jax.random.fold_in(keys.episodes, done + 1), len(actions))
        after = moved(worlds, players, where(resetting, worlds.reset(starts), state), resetting)
        recorded = recorded_by(self._agent, players.carry)
        stepped = {
            "kind": jnp.where(result.last, LAST, MID),
            "action": actions,
            "reward": result.reward,
            "discount": result.discount,
            "values": result.values,
            **{f"extra/{name}": array for name, array in recorded.items()},
        }
        rows = self._rows(after, stepped) | {"broken": result.broken & ~planned}
        return Playing(after, result.last & ~resetting, jnp.where(resetting, -1, cut_at)), rows

    def _rows(self, players: Players, stepped: Rows) -> Rows:
        """Resets where `players` are starting, and elsewhere the columns of `stepped`."""
        rows = {}
        for name, column in self.ring.columns().items():
            reset = jnp.full(column.shape[1:], {"kind": FIRST, "discount": 1}.get(name, 0))
            row = where(players.starting, reset, stepped.get(name, reset))
            if name.startswith("observation/"):
                row = players.frames[name.removeprefix("observation/")][:, -1].reshape(reset.shape)
            rows[name] = row.astype(column.dtype)
        return rows
