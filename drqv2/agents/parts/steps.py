"""The small steps that the agents' updates have in common."""

import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import optax

from drqv2.agents.parts.base import TD_ERRORS, Metrics, Occasional, Params, Weight
from drqv2.batch import Batch, Transition
from drqv2.errors import UserError
from drqv2.nn.marks import marked
from drqv2.specs import Spec
from drqv2.system.extras import needed

State = TypeVar("State")
_ROLES = "actor", "critic"


def transition_of(batch: Batch, config: Any, spec: Spec) -> Transition:
    """The n-step `Transition` of each window in `batch`.

    It follows the config's `n_step`, `discount` and `reward_per_frame`, even if the windows are
    longer than `n_step`.
    """
    transition = batch.shortened(config.n_step).n_step_transition(config.discount)
    frames = spec.action_repeat if getattr(config, "reward_per_frame", False) else 1
    return transition._replace(reward=transition.reward / frames)


def rewards_of(batch: Batch, config: Any, spec: Spec) -> jax.Array:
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

    Returns the new params, the optimizer's new state, and the extras. If those hold a metric called
    `actor_loss` or `critic_loss`, the run logs this step's `actor_gradient` or `critic_gradient`.
    """
    gradients, extras = _gradients(loss, params)
    return *_stepped(params, _marked_by_loss(gradients, extras), optimizer, optimizer_state), extras


def _gradients(loss: Callable[[Params], tuple[jax.Array, Any]], params: Params) -> tuple[Any, Any]:
    def checked(params: Params) -> tuple[jax.Array, Any]:
        if not isinstance(result := loss(params), tuple | list):
            raise UserError("The loss returns one value. Return it with its metrics: `value, {}`.")
        return result

    gradients, extras = jax.grad(checked, has_aux=True)(params)
    return gradients, extras


def _marked_by_loss(gradients: Params, extras: Any) -> Params:
    paths = [path for path, _ in jax.tree_util.tree_leaves_with_path(extras) if path]
    metrics = {getattr(path[-1], "key", None) for path in paths}
    roles = [role for role in _ROLES if f"{role}_loss" in metrics]
    return marked(f"{roles[0]}_gradient", gradients) if len(roles) == 1 else gradients


def _stepped(
    params: Params, gradients: Params, optimizer: optax.GradientTransformation, moments: Any
) -> tuple[Params, optax.OptState]:
    changes, moments = optimizer.update(gradients, moments, params)
    return optax.apply_updates(params, changes), moments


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
    params = operator.attrgetter(*networks)(old)
    gradients, extras = _gradients(loss if alone else lambda params: loss(*params), params)
    gradients = _marked_by_field(gradients, networks, state, extras)
    params, after = _stepped(params, gradients, optimizer, getattr(old, moments))
    changes = dict(zip(networks, [params] if alone else params, strict=True))
    return old._replace(**changes, **{moments: after}), extras


def _marked_by_field(gradients: Any, networks: Sequence[str], state: Any, extras: Any) -> Params:
    """A state with no `critic` may have another network in that role."""
    critic = next((name for name in ("critic", "value", "nu") if hasattr(state, name)), "")
    names = {"actor": "actor_gradient", critic: "critic_gradient"}
    if not names.keys() & set(networks):
        return _marked_by_loss(gradients, extras)
    if len(networks) == 1:
        return marked(names[networks[0]], gradients)
    pairs = zip(networks, gradients, strict=True)
    return tuple(marked(names[field], part) if field in names else part for field, part in pairs)


def move_targets(state: State, networks: Sequence[str], rate: Any) -> State:
    """Moves the field `target_X` toward `X` by `rate`, for each X of `networks`."""
    old: Any = state
    pairs = {f"target_{x}": (getattr(old, x), getattr(old, f"target_{x}")) for x in networks}
    state = old._replace(**{x: optax.incremental_update(*pair, rate) for x, pair in pairs.items()})
    return state


def copied(params: Params) -> Params:
    """For a target network's first weights. The update overwrites each array in place."""
    return jax.tree.map(jnp.copy, params)


def copied_if(due: jax.Array, copy: Callable[[State], State], state: State) -> State:
    """`copy(state)` if it is `due`, for a function that only moves arrays between fields."""
    if jax.default_backend() != "cpu":  # A GPU would wait for the host to choose a branch.
        state = jax.tree.map(lambda *both: jnp.where(due, *both), copy(state), state)
        return state
    # A loop of one turn or none. The idle branch of a `cond` would copy every array.
    _, state = jax.lax.while_loop(lambda at: at[0], lambda at: (~at[0], copy(at[1])), (due, state))
    return state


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


def cautious(q: jax.Array, key: jax.Array) -> jax.Array:
    """The lesser of two heads [heads, B], or of a random pair of more: REDQ (arXiv 2101.05982)."""
    if len(q) > 2:
        q = q[jax.random.permutation(jax.random.fold_in(key, 2**31), len(q))[:2]]
    return q.min(axis=0)


def if_prioritized(weight: Weight) -> dict[str, Weight]:
    """As keywords, so that an override needs the argument only if it is run with priorities."""
    return {} if isinstance(weight, float) else {"weight": weight}


def critic_metrics(
    loss: jax.Array, q: jax.Array, target: jax.Array, reward: jax.Array, weight: Weight = 1.0
) -> Metrics:
    """`q` is [heads, B]. With priorities, they include the first head's errors."""
    heads = {f"q{number}": head.mean() for number, head in enumerate(q, 1)}
    means = {"critic_loss": loss, **heads, "target_q": target.mean(), "batch_reward": reward.mean()}
    return means | ({TD_ERRORS: jnp.abs(q[0] - target)} if if_prioritized(weight) else {})
