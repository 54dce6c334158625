"""The small steps that the agents' updates have in common."""

import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import optax

from drqv2.agents.base import Metrics, Occasional, Params
from drqv2.agents.settings import ActorCriticConfig
from drqv2.batch import Batch, Transition
from drqv2.errors import UserError
from drqv2.specs import Spec
from drqv2.system.extras import needed

State = TypeVar("State")


def transition_of(batch: Batch, config: ActorCriticConfig, spec: Spec) -> Transition:
    """The n-step `Transition` of each window in `batch`.

    It follows the config's `n_step`, `discount` and `reward_per_frame`, even if the windows are
    longer than `n_step`.
    """
    transition = batch.shortened(config.n_step).n_step_transition(config.discount)
    frames = spec.action_repeat if config.reward_per_frame else 1
    return transition._replace(reward=transition.reward / frames)


def rewards_of(batch: Batch, config: ActorCriticConfig, spec: Spec) -> jax.Array:
    """[B, T], for an agent that learns from each step of a window."""
    return jnp.asarray(batch.reward) / (spec.action_repeat if config.reward_per_frame else 1)


def rlax() -> Any:
    """DeepMind's library of losses. Only the updates that use it import it."""
    # Its constants must not belong to a trace. What it imports warns of JAX's deprecations.
    with jax.ensure_compile_time_eval(), warnings.catch_warnings(record=True):
        return needed("rlax", "Training this agent", "rlax")


def minimize(
    loss: Callable[[Params], tuple[jax.Array, Any]],
    params: Params,
    optimizer: optax.GradientTransformation,
    optimizer_state: optax.OptState,
) -> tuple[Params, optax.OptState, Any]:
    """Takes one step of an Optax optimizer down `loss(params)`, which returns (scalar, extras).

    Returns the new params, the optimizer's new state, and the extras.
    """

    def checked(params: Params) -> tuple[jax.Array, Any]:
        if not isinstance(result := loss(params), tuple | list):
            raise UserError("The loss returns one value. Return it with its metrics: `value, {}`.")
        return result

    gradients, extras = jax.grad(checked, has_aux=True)(params)
    changes, optimizer_state = optimizer.update(gradients, optimizer_state, params)
    return optax.apply_updates(params, changes), optimizer_state, extras


def fit(
    state: State,
    networks: Sequence[str],
    loss: Callable[..., tuple[jax.Array, Any]],
    optimizer: optax.GradientTransformation,
) -> tuple[State, Any]:
    """Takes one step down `loss`, which trains the fields `networks` of a NamedTuple state.

    `loss` takes those fields as its arguments, and returns (scalar, extras). The optimizer's state
    is in a field named after the last one: `critic_optimizer` for ["encoder", "critic"].
    Returns the new state and the extras.
    """
    old: Any = state
    moments, alone = networks[-1].removeprefix("log_") + "_optimizer", len(networks) == 1
    params, after, extras = minimize(
        loss if alone else lambda params: loss(*params),
        operator.attrgetter(*networks)(old),
        optimizer,
        getattr(old, moments),
    )
    changes = dict(zip(networks, [params] if alone else params, strict=True))
    return old._replace(**changes, **{moments: after}), extras


def move_targets(state: State, networks: Sequence[str], rate: Any) -> State:
    """Moves the field `target_X` toward `X` by `rate`, for each X of `networks`."""
    old: Any = state
    pairs = {f"target_{x}": (getattr(old, x), getattr(old, f"target_{x}")) for x in networks}
    state = old._replace(**{x: optax.incremental_update(*pair, rate) for x, pair in pairs.items()})
    return state


def copied(params: Params) -> Params:
    """For a target network's first weights. The update overwrites each array in place."""
    return jax.tree.map(jnp.copy, params)


def every(
    period: int, count: jax.Array, step: Callable[[State], tuple[State, Metrics]], state: State
) -> tuple[State, Metrics]:
    """Returns `step(state)`, a state and its metrics, if `count` is a multiple of `period`.

    Otherwise the state stays as it is, and this update is left out of those metrics' means.
    """
    return step(state) if period == 1 else when(count % period == 0, step, state)


def when(
    due: jax.Array, step: Callable[[State], tuple[State, Metrics]], state: State
) -> tuple[State, Metrics]:
    """As `every`, on any condition."""
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(step, state)[1])
    state, metrics = jax.lax.cond(due, step, lambda state: (state, blank), state)
    return state, {name: Occasional(value, due) for name, value in metrics.items()}


def restarted(
    state: State, init: Callable[[jax.Array], State], key: jax.Array, period: int
) -> State:
    """After every `period` of the state's `updates`, all else in it is made anew. 0 for never."""
    if not period:
        return state
    updates = operator.attrgetter("updates")(state)

    def fresh(_: State) -> State:
        new: Any = init(jax.random.fold_in(key, 2**31))
        counted: State = new._replace(updates=updates)
        return counted

    state = jax.lax.cond((updates > 0) & (updates % period == 0), fresh, lambda old: old, state)
    return state


def cautious(q: jax.Array, critics: int, key: jax.Array) -> jax.Array:
    """The least of [heads, B], or of a random pair of more `critics`: REDQ (arXiv 2101.05982)."""
    if critics > 2:
        q = q[jax.random.permutation(jax.random.fold_in(key, 2**31), len(q))[:2]]
    return q.min(axis=0)


def critic_metrics(loss: jax.Array, q: jax.Array, target: jax.Array, reward: jax.Array) -> Metrics:
    """`q` is [heads, B]."""
    heads = {f"q{number}": head.mean() for number, head in enumerate(q, 1)}
    return {"critic_loss": loss, **heads, "target_q": target.mean(), "batch_reward": reward.mean()}
