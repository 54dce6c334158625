"""The settings and the small steps that the agents have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import optax

from drqv2.agents.base import Metrics, Occasional, Params
from drqv2.batch import Batch, Transition
from drqv2.config.schema import AgentConfig
from drqv2.config.settings import IMAGES, Settings, setting
from drqv2.specs import Spec

State = TypeVar("State")


@dataclass(frozen=True)
class ActorCriticConfig(AgentConfig):
    """An agent declares a field again, with a plain default, to give it its paper's value."""

    batch_size: int = setting(256, "Samples in an update.", minimum=1, maximum=65_536)
    n_step: int = setting(1, "Steps of reward before bootstrapping.", minimum=1, maximum=100)
    discount: float = setting(0.99, "Discount per step.", minimum=0, maximum=1)
    learning_rate: float = setting(
        1e-4, "Adam's, for every network that has no rate of its own.", above=0, maximum=1
    )
    target_rate: float = setting(
        0.005, "How far a target moves to its network.", above=0, maximum=1
    )
    hidden_size: int = setting(1024, "Width of the hidden layers.", minimum=1, maximum=16_384)
    # These are in none of the papers. They steady small, fast runs.
    reward_per_frame: bool = setting(False, "Learn from rewards divided by the action repeat.")
    head_layer_norm: bool = setting(False, "LayerNorm before each hidden ReLU.")


@dataclass(frozen=True)
class EncoderConfig(Settings):
    channels: int = setting(
        32, "Channels of each convolution.", minimum=1, maximum=1024, needs=IMAGES
    )
    trunk_size: int = setting(50, "Width of the trunks.", minimum=1, maximum=4096, needs=IMAGES)
    motion_gain: float = setting(  # In none of the papers.
        0.0,
        "Replaces the stack's older frames by the changes between frames, times this. 0 for off.",
        minimum=0,
        needs=IMAGES,
    )


@dataclass(frozen=True)
class ShiftedEncoderConfig(EncoderConfig):
    shift: int = setting(
        4, "The largest random shift, in pixels.", minimum=0, maximum=64, needs=IMAGES
    )


@dataclass(frozen=True)
class DeterministicConfig(ActorCriticConfig):
    saturation_penalty: float = setting(  # In none of the papers.
        0.0, "Weight of the mean squared pre-tanh action in the actor's loss.", minimum=0
    )


def transition_of(batch: Batch, config: ActorCriticConfig, spec: Spec) -> Transition:
    transition = batch.shortened(config.n_step).n_step_transition(config.discount)
    frames = spec.action_repeat if config.reward_per_frame else 1
    return transition._replace(reward=transition.reward / frames)


def minimize(
    loss: Callable[[Params], tuple[jax.Array, Any]],
    params: Params,
    optimizer: optax.GradientTransformation,
    optimizer_state: optax.OptState,
) -> tuple[Params, optax.OptState, Any]:
    """One step down `loss`. Whatever that returns second is handed on."""
    gradients, extras = jax.grad(loss, has_aux=True)(params)
    changes, optimizer_state = optimizer.update(gradients, optimizer_state, params)
    return optax.apply_updates(params, changes), optimizer_state, extras


def every(
    period: int, count: jax.Array, step: Callable[[State], tuple[State, Metrics]], state: State
) -> tuple[State, Metrics]:
    """Takes `step` if `count` is a multiple of `period`."""
    if period == 1:
        return step(state)
    due, blank = count % period == 0, jax.tree.map(jnp.zeros_like, jax.eval_shape(step, state)[1])
    state, metrics = jax.lax.cond(due, step, lambda state: (state, blank), state)
    return state, {name: Occasional(value, due) for name, value in metrics.items()}


def critic_metrics(loss: jax.Array, q: jax.Array, target: jax.Array, reward: jax.Array) -> Metrics:
    """`q` is [heads, B]."""
    heads = {f"q{number}": head.mean() for number, head in enumerate(q, 1)}
    return {"critic_loss": loss, **heads, "target_q": target.mean(), "batch_reward": reward.mean()}
