"""All that training knows of a simulator on the device."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp

from drqv2.specs import Spec

State = Any  # A tree of arrays, with a row for each world.


class Result(NamedTuple):
    """Of one step, with a number for each world."""

    reward: jax.Array
    discount: jax.Array
    last: jax.Array
    broken: jax.Array  # It diverged or overflowed, and the rest means nothing.
    values: Any = None  # [worlds, logged, 3]: each logged number's last, largest and sum.


class Worlds(Protocol):
    """Pure functions, which `jit` and `vmap` accept. A state holds all that the future needs."""

    spec: Spec
    seconds_per_frame: float
    time_limit: int  # In frames.
    logged: Sequence[str]  # The names of the numbers that are for the logs.

    def reset(self, keys: jax.Array) -> State: ...

    def starts(self, seeds: Sequence[int]) -> State:
        """Those that the task has on the host for these seeds. This one is not for `jit`."""

    def advance(self, state: State, actions: jax.Array) -> tuple[State, Result]:
        """By one frame. The actions are in the environment's own range."""

    def observe(self, state: State) -> dict[str, jax.Array]: ...

    def picture(self, state: State, size: int) -> jax.Array:
        """uint8 [worlds, height, width, 3], for a video."""


def step(worlds: Worlds, state: State, actions: jax.Array) -> tuple[State, Result]:
    """Holds actions in [-1, 1] for the spec's frames, or to an episode's end, and sums rewards."""
    low, high = jnp.array(worlds.spec.action_bounds, jnp.float32).T
    scaled = jnp.clip(low + (high - low) / 2 * (actions + 1), low, high)

    def frame(_: jax.Array, before: tuple[State, Result]) -> tuple[State, Result]:
        state, so_far = before
        state, new = worlds.advance(state, scaled)
        reward = so_far.reward + so_far.discount * new.reward
        total = new._replace(reward=reward, discount=so_far.discount * new.discount)
        if worlds.logged:
            total = total._replace(values=followed_by(so_far.values, new.values))
        after: tuple[State, Result] = where(so_far.last | so_far.broken, before, (state, total))
        return after

    zeros, broken = jnp.zeros(len(actions)), ~jnp.isfinite(actions).all(axis=-1)
    nothing = Result(zeros, zeros + 1, zeros > 0, broken, no_values(worlds, len(actions)))
    state, result = jax.lax.fori_loop(0, worlds.spec.action_repeat, frame, (state, nothing))
    return state, result


def no_values(worlds: Worlds, count: int) -> Any:
    none = jnp.array([0, -jnp.inf, 0], jnp.float32)
    return jnp.tile(none, (count, len(worlds.logged), 1)) if worlds.logged else None


def followed_by(values: Any, later: Any, xp: Any = jnp) -> Any:
    """`xp` is JAX's NumPy, or NumPy itself."""
    largest = xp.maximum(values[..., 1], later[..., 1])
    return xp.stack([later[..., 0], largest, values[..., 2] + later[..., 2]], axis=-1)


def where(chosen: jax.Array, those: Any, others: Any) -> Any:
    """For each world, its row of one tree or of the other."""
    return jax.tree.map(
        lambda a, b: jnp.where(chosen.reshape(-1, *[1] * (a.ndim - 1)), a, b), those, others
    )


def all_finite(tree: Any) -> jax.Array:
    """For each world."""
    rows = [jnp.isfinite(x).reshape(len(x), -1).all(axis=1) for x in jax.tree.leaves(tree)]
    return jnp.stack(rows).all(axis=0)
