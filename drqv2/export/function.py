"""A policy as one pure function of named arrays, from a raw observation to the task's action."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from drqv2.agents.parts.base import Agent, Params
from drqv2.agents.parts.chunks import Chunk, GivenNoise
from drqv2.errors import UserError
from drqv2.evaluation.policy import act_on_frames
from drqv2.specs import Spec

Arrays = dict[str, Any]


class Function(NamedTuple):
    """It takes arrays in the order of `inputs`, and gives them in that of `outputs`.

    An input `memory_X` is zeros at an episode's start, and then the last output `next_memory_X`.
    """

    call: Callable[..., list[jax.Array]]
    inputs: dict[str, jax.ShapeDtypeStruct]
    outputs: list[str]


def policy_function(agent: Agent, spec: Spec, params: Params, name: str) -> Function:
    carry, tree = jax.tree.flatten(first := agent.initial_carry(1))
    step, key = jax.ShapeDtypeStruct((), np.int32), jax.random.PRNGKey(0)
    noise = {}  # A policy that acts in chunks takes that, and gives its whole `chunk` too.
    if isinstance(first, Chunk):
        noise["noise"] = jax.ShapeDtypeStruct((first.actions.size,), np.float32)
    seen = {
        name: jax.ShapeDtypeStruct(shape, np.float32 if name in spec.image_ranges else dtype)
        for name, (shape, dtype) in spec.observation.items()
    }
    stacks = {
        name: jax.ShapeDtypeStruct((spec.frame_stack - 1, *seen[name].shape), np.uint8)
        for name in spec.images
        if spec.frame_stack > 1
    }

    def act(key: Any, carry: list[Any], step: Any, seen: Arrays, stacks: Arrays) -> Any:
        frames = {name: _as_agent_sees(x, name, spec)[None] for name, x in seen.items()}
        for name, older in stacks.items():
            frames[name] = jnp.concatenate(
                [jnp.where(step == 0, frames[name], older), frames[name]]
            )
        inputs = {name: x[None] for name, x in frames.items()}, (step == 0)[None], step
        actions, after = act_on_frames(
            agent, params, jax.tree.unflatten(tree, carry), key, *inputs, False
        )
        kept = {name: frames[name][1:] for name in stacks}
        return _in_tasks_units(actions[0], spec), jax.tree.leaves(after), kept

    only_action = jax.jit(lambda *inputs: act(*inputs)[0]).lower(key, carry, step, seen, stacks)
    needs_key, *needs_carry = _used(only_action, 1 + len(carry))
    if needs_key and not noise:
        raise UserError(
            f"{name} cannot be exported: it draws random numbers for each action, as a planner "
            "does, and a file cannot repeat JAX's. Use drqv2.load_policy."
        )
    carried = [f"memory_{number}" for number in range(len(carry) * any(needs_carry))]
    memory = {"memory_step": step} | {f"memory_{name}": x for name, x in stacks.items()}
    memory |= {
        name: jax.ShapeDtypeStruct(x.shape, x.dtype)
        for name, x in zip(carried, carry, strict=False)
    }
    if clash := seen.keys() & {*memory, *noise, "action"} | stacks.keys() & {"step"}:
        raise UserError(f"{name} cannot be exported, since it sees {min(clash)!r}, a name in use.")

    def call(*arrays: jax.Array) -> list[jax.Array]:
        given = dict(zip(seen | noise | memory, arrays, strict=True))
        own = [given[name] for name in carried] or carry
        parts = {name: given[name] for name in seen}, {n: given[f"memory_{n}"] for n in stacks}
        chance = GivenNoise(given["noise"]) if noise else key
        action, after, kept = act(chance, own, given["memory_step"], *parts)
        return [
            action,
            *(_in_tasks_units(after[0][0], spec) for _ in noise),
            given["memory_step"] + 1,
            *(kept[n] for n in stacks),
            *after[: len(carried)],
        ]

    outputs = ["action", *["chunk"] * len(noise), *(f"next_{name}" for name in memory)]
    return Function(call, seen | noise | memory, outputs)


def _used(lowered: Any, count: int) -> list[bool]:
    """Whether each of its first so many arrays matters to its result."""
    shardings = jax.tree.leaves(lowered.compile().input_shardings, is_leaf=lambda x: x is None)
    return [sharding is not None for sharding in shardings[:count]]


def _as_agent_sees(array: jax.Array, name: str, spec: Spec) -> jax.Array:
    if name not in spec.image_ranges:
        return array
    low, high = spec.image_ranges[name]
    return jnp.round(255 * (jnp.clip(array, low, high) - low) / (high - low)).astype(jnp.uint8)


def _in_tasks_units(action: jax.Array, spec: Spec) -> jax.Array:
    low, high = np.array(spec.action_bounds, np.float32).T
    scaled = jnp.clip(low + (high - low) / 2 * (action + 1), low, high)
    shape = spec.action_layout.shape if spec.action_layout else (-1,)
    return scaled.reshape((*action.shape[:-1], *shape))
