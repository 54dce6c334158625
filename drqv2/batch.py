"""A batch of windows as the replay delivers it, and the views that agents take on the device."""

from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from drqv2.kernels.pixels import stack
from drqv2.specs import BatchSpec, Spec

Array = Any  # NumPy on the host, JAX on the device.
Tree = TypeVar("Tree")


class Transition(NamedTuple):
    """B transitions, each from an observation to a later one. Get it from a `Batch`.

    The target for Q(observation, action) is `reward + discount * V(next_observation)`.

    Attributes:
        observation: Arrays by name. Images are uint8 [B, H, W, frame_stack * C], with the oldest
            frame first, and vectors are float32 [B, N].
        action: [B, A], the action that was taken at `observation`.
        reward: [B], the discounted sum of the rewards between the two observations.
        discount: [B], the weight of the next observation's value. It is 0 after a termination.
        next_observation: The later observation, in the same form as `observation`.
    """

    observation: dict[str, jax.Array]  # Images are uint8 [B, H, W, stack * C].
    action: jax.Array  # [B, A]
    reward: jax.Array  # [B]
    discount: jax.Array  # [B]
    next_observation: dict[str, jax.Array]


class Batch(NamedTuple):
    """A sample from a replay buffer: B windows, each of T consecutive steps of one episode.

    Most agents need only `batch.n_step_transition(discount)`. The methods work inside `jax.jit`.

    Attributes:
        frames: Unstacked observations by name: the frames of the first observation, and then one
            for each step. `observation_after` stacks them.
        action: [B, T, A], the actions.
        reward: [B, T], the reward that followed each action.
        discount: [B, T], the environment's own discount, which is 0 at a termination.
        mask: [B, T], true for real steps. A window stops at the end of its episode, and `mask` is
            false after that.
    """

    frames: dict[str, Array]  # [B, stack + T, ...]: the first stack, then each step's result.
    action: Array  # [B, T, A]
    reward: Array  # [B, T]
    discount: Array  # [B, T]: the environment's own, 0 at a termination.
    mask: Array  # [B, T]

    def observation_after(self, steps: int | jax.Array) -> dict[str, jax.Array]:
        """Returns what the agent saw after `steps` steps of each window.

        `steps` is from 0 to T, and is one number or an array with one for each window. The result
        has arrays by name. Images are uint8 [B, H, W, frame_stack * C], with the oldest frame
        first, and vectors are [B, N].
        """
        size, window = self.mask.shape
        starts = jnp.broadcast_to(steps, (size,))
        return {name: stack(x, starts, x.shape[1] - window) for name, x in self.frames.items()}

    def shortened(self, steps: int) -> "Batch":
        """Returns the same windows, cut after their first `steps` steps.

        Raises ValueError unless `steps` is from 1 to T.
        """
        cut = self.mask.shape[1] - steps
        if steps < 1 or cut < 0:
            raise ValueError(f"Windows of {self.mask.shape[1]} steps cannot be cut to {steps}.")
        shorter: Batch = jax.tree.map(lambda array: array[:, : array.shape[1] - cut], self)
        return shorter

    def n_step_transition(self, discount: float) -> Transition:
        """Returns a `Transition` from the start of each window to its end.

        `discount` is the discount factor g for one step. With the environment's own discounts d,
        the transition's reward is r1 + g d1 r2 + ..., and its discount is g^n d1 ... dn, where n is
        the number of real steps in the window.
        """
        weights = jnp.cumprod(jnp.where(self.mask, discount * self.discount, 1.0), axis=1)
        rewards = jnp.where(self.mask, self.reward, 0.0)
        return Transition(
            observation=self.observation_after(0),
            action=self.action[:, 0],
            reward=rewards[:, 0] + jnp.sum(weights[:, :-1] * rewards[:, 1:], axis=1),
            discount=weights[:, -1],
            next_observation=self.observation_after(jnp.sum(self.mask, axis=1)),
        )


def join_batches(batches: list[Tree]) -> Tree:
    """Along their first axis, on the device."""
    return batches[0] if len(batches) == 1 else _concatenate(batches)


@jax.jit
def _concatenate(batches: list[Tree]) -> Tree:
    joined: Tree = jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *batches)
    return joined


def abstract_batch(spec: Spec, batch_spec: BatchSpec, leading: tuple[int, ...] = ()) -> Batch:
    """A batch's shapes and types, to compile against before there is any data."""
    size, steps = batch_spec

    def array(shape: tuple[int, ...], dtype: str) -> Array:
        return jax.ShapeDtypeStruct((*leading, *shape), dtype)

    return Batch(
        frames={
            name: array((size, spec.depth(name) + steps, *shape), dtype)
            for name, (shape, dtype) in spec.observation.items()
        },
        action=array((size, steps, spec.action_size), "float32"),
        reward=array((size, steps), "float32"),
        discount=array((size, steps), "float32"),
        mask=array((size, steps), "bool"),
    )
