"""A user's environment in JAX, as Brax and MuJoCo Playground write theirs."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from drqv2.envs.custom import interfaces
from drqv2.envs.custom.values import logged_name
from drqv2.envs.device.worlds import Result, all_finite
from drqv2.errors import PhysicsError, UserError
from drqv2.observations import channels_last, flattened
from drqv2.specs import Spec

_USUAL_FRAMES, _USUAL_SECONDS = 1000, 1 / 30
State = tuple[Any, jax.Array]  # The environment's own, and the frames of its episode so far.


def _exact_products() -> Any:
    """A GPU would multiply with ten bits of each number, which is too few for physics."""
    return jax.default_matmul_precision("highest")


class Functions:
    """For one world, with a time limit."""

    def __init__(self, env: Any) -> None:
        self._env, self.action_size = env, int(env.action_size)
        self.seconds_per_frame = float(getattr(env, "dt", _USUAL_SECONDS))
        owner = env if hasattr(env, "episode_length") else getattr(env, "_config", None)
        self.time_limit = int(getattr(owner, "episode_length", _USUAL_FRAMES))
        self.action_repeat = int(getattr(getattr(env, "_config", None), "action_repeat", 1))
        self.shapes = jax.eval_shape(env.reset, jax.random.PRNGKey(0))
        if lacking := [x for x in ("obs", "reward", "done") if not hasattr(self.shapes, x)]:
            raise UserError(
                f"The environment's reset gives no `{lacking[0]}`. It should return a state with "
                "the attributes obs, reward and done."
            )
        if self.shapes.done.shape:
            raise UserError("The environment has several worlds. Give one: drqv2 adds the rest.")
        if any(name.endswith("first_obs") for name in getattr(self.shapes, "info", ())):
            raise UserError(
                "The environment resets itself, which hides each episode's last observation. "
                "Leave out its auto-reset wrapper, as with Brax's auto_reset=False."
            )
        stepped = jax.eval_shape(env.step, self.shapes, np.zeros(self.action_size, np.float32))
        if jax.tree.map(jnp.shape, stepped) != jax.tree.map(jnp.shape, self.shapes):
            before, after = (
                {
                    f"state{jax.tree_util.keystr(k)} {x.shape}"
                    for k, x in jax.tree_util.tree_leaves_with_path(state)
                }
                for state in (self.shapes, stepped)
            )
            raise UserError(
                "The environment's step and reset should give states of one shape. They differ in "
                f"{' and '.join(sorted(before ^ after)):.200}."
            )
        # A loop needs one type for each, and a reset may give 0 where steps give fractions.
        self.shapes = jax.tree.map(
            lambda a, b: (
                a if a.dtype == b.dtype else jax.ShapeDtypeStruct(a.shape, jnp.result_type(a, b))
            ),
            self.shapes,
            stepped,
        )

    def reset(self, key: jax.Array) -> State:
        with _exact_products():
            return self._typed(self._env.reset(key)), jnp.zeros((), jnp.int32)

    def advance(self, state: State, action: jax.Array) -> tuple[State, Result]:
        with _exact_products():
            own, frames = self._typed(self._env.step(state[0], action)), state[1] + 1
        done, truncated = own.done != 0, getattr(own, "info", {}).get("truncation", 0) != 0
        reward, terminated = own.reward.astype(jnp.float32), done & jnp.logical_not(truncated)
        sound = all_finite(jax.tree.map(lambda x: x[None], (reward, self.leaves(own))))[0]
        last = done | (frames >= self.time_limit)
        return (own, frames), Result(reward, 1 - terminated.astype(jnp.float32), last, ~sound)

    @staticmethod
    def leaves(own: Any) -> dict[str, Any]:
        return flattened(own.obs)

    def _typed(self, own: Any) -> Any:
        return jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), own, self.shapes)


class Own:
    """As `Worlds`."""

    def __init__(self, env: Any, spec: Spec) -> None:
        self._one = one = Functions(env)
        self.spec, self.seconds_per_frame = spec, one.seconds_per_frame
        self._one_state = one.shapes, jax.ShapeDtypeStruct((), jnp.int32)
        numbers = (key for key, x in one.leaves(one.shapes).items() if x.size == 1)
        self._keys = {name: key for key in numbers if (name := logged_name(key))}
        self.time_limit = one.time_limit
        self.logged: Sequence[str] = list(self._keys)

    def starts(self, seeds: Sequence[int]) -> State:
        keys = [jax.random.split(jax.random.PRNGKey(np.uint32(seed)))[1] for seed in seeds]
        state: State = jax.jit(self.reset)(jnp.stack(keys))
        return state

    def reset(self, keys: jax.Array) -> State:
        return self._without_shared(jax.vmap(self._one.reset)(keys))

    def advance(self, state: State, actions: jax.Array) -> tuple[State, Result]:
        whole = jax.tree.map(
            lambda one, x: jnp.zeros(one.shape, one.dtype) if x is None else x,
            self._one_state,
            state,
        )
        after, result = jax.vmap(self._one.advance)(whole, actions)
        if self.logged:
            leaves = self._one.leaves(after[0])
            numbers = [leaves[key].reshape(-1, 1, 1) for key in self._keys.values()]
            result = result._replace(values=jnp.concatenate(numbers, 1, jnp.float32).repeat(3, 2))
        return self._without_shared(after), result

    def observe(self, state: State) -> dict[str, jax.Array]:
        return jax.vmap(self._observe)(self._one.leaves(state[0]))

    def picture(self, state: State, size: int) -> jax.Array:
        """What the agent sees, enlarged."""
        images = self.observe(state)[self.spec.images[0]]
        colours = images[..., :3] if images.shape[-1] >= 3 else images[..., :1].repeat(3, axis=-1)
        return jnp.asarray(jax.image.resize(colours, (len(colours), size, size, 3), "nearest"))

    def _without_shared(self, state: State) -> State:
        """MJX on Warp has arrays for all the worlds, such as contacts, which a step fills anew."""
        kept: State = jax.tree.map(
            lambda one, x: None if x.ndim == one.ndim else x, self._one_state, state
        )
        return kept

    def _observe(self, leaves: dict[str, Any]) -> dict[str, jax.Array]:
        observation = {}
        for name, array in self.spec.observation.items():
            parts = [leaves[source] for source in self.spec.sources[name]]
            if array.is_image:
                observation[name] = jnp.asarray(channels_last(parts[0]))
            else:
                observation[name] = jnp.concatenate([x.ravel() for x in parts], dtype=jnp.float32)
        return observation


class OnHost:
    """As an `Interface`, for `drqv2 evaluate` and for --simulator=host."""

    can_render = takes_camera = False
    objectives, in_jax = 0, True

    def __init__(self, env: Any) -> None:
        self._one = one = Functions(env)
        self._reset, self._advance = jax.jit(one.reset), jax.jit(one.advance)
        self.seconds_per_frame, self._key = one.seconds_per_frame, jax.random.PRNGKey(0)
        self.time_limit, self.action_repeat = one.time_limit, one.action_repeat
        self.leaves = {name: _leaf(x, np.inf) for name, x in one.leaves(one.shapes).items()}
        self.actions = _leaf(jax.ShapeDtypeStruct((one.action_size,), np.float32), 1)

    def reset(self, seed: int | None) -> Any:
        before = self._key if seed is None else jax.random.PRNGKey(np.uint32(seed))
        self._key, key = jax.random.split(before)
        self._state = self._reset(key)
        return self._observation()

    def step(self, action: Any) -> interfaces.Result:
        self._state, result = self._advance(self._state, action)
        if result.broken:
            raise PhysicsError("the observation or the reward is not finite")
        numbers = float(result.reward), float(result.discount), bool(result.last)
        return interfaces.Result(self._observation(), *numbers, {})

    def render(self, size: int) -> Any:
        raise UserError("An environment in JAX does not render. Put an image in its observation.")

    def _observation(self) -> Any:
        leaves = jax.device_get(self._one.leaves(self._state[0]))
        return leaves.get("", leaves)


def _leaf(array: Any, bound: float) -> interfaces.Leaf:
    bounds = functools.partial(np.full, array.shape)
    text = f"{array.dtype}{array.shape}"
    return interfaces.Leaf(
        array.shape, array.dtype.name, np.array([bounds(-bound), bounds(bound)], float), text
    )
