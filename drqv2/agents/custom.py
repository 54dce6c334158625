"""Finds a user's agent, and says what it lacks."""

import contextlib
import copy
import dataclasses
import difflib
import inspect
import logging
import re
from typing import Any

import jax
import jax.numpy as jnp

from drqv2.agents.parts.adapter import draws_of, learning_of
from drqv2.agents.parts.base import Metrics
from drqv2.agents.parts.wrapper import Wrapper
from drqv2.config.schema import AgentConfig
from drqv2.config.settings import IMAGES
from drqv2.errors import UserError
from drqv2.sampling.draws import abstract_samples
from drqv2.specs import PRIVILEGED, Spec
from drqv2.system.user_code import find

_log = logging.getLogger(__name__)
_LOGS_OWN = re.compile(r"frame|env|step|updates|physics_errors|fps|total_time|time_.*|.*/count")
_HOW_TO_USE = {
    "encoder": "keep its `encoder`",
    "augment": "call drqv2.agents.augmented",
    "prioritized_replay": "extend a built-in one, or have `draws` and `learn`",
    "svea": "call the built-in `update_critic`",
    "critics": "keep its `critic`",
    "reset_every": "call the built-in `update`",
}
_NEEDED = (
    "config_class",
    "observes",
    "preset",
    "init",
    "policy_params",
    "initial_carry",
    "act",
    "update",
)


def find_custom_agent(reference: str) -> Any:
    agent: Any = find(reference)
    needed = [name for name in _NEEDED if name != "update" or not hasattr(agent, "learn")]
    if lacking := [name for name in needed if not hasattr(agent, name)]:
        raise UserError(
            f"{reference} is not an agent's class: it lacks {', '.join(lacking)}. "
            "Add those, or extend one of drqv2.agents."
        )
    _check_config_class(agent.config_class, reference)
    return agent


def _check_config_class(kind: Any, reference: str) -> None:
    remedy = "It should extend drqv2.AgentConfig, under @dataclass(frozen=True)."
    if not (isinstance(kind, type) and issubclass(kind, AgentConfig)):
        raise UserError(f"The config_class of {reference} is {kind!r:.80}. {remedy}")
    if inspect.get_annotations(kind) and "__dataclass_fields__" not in vars(kind):
        raise UserError(
            f"{kind.__name__} is no dataclass, so its settings would be ignored. {remedy}"
        )
    for name, value in vars(kind).items():
        plain = isinstance(value, int | float | str) and not name.startswith("_")
        if plain and name not in inspect.get_annotations(kind):
            raise UserError(
                f"{kind.__name__}.{name} has no type, so it is no setting. "
                f"Write `{name}: {type(value).__name__} = {value!r}`."
            )
    for field in dataclasses.fields(kind):
        if field.default is field.default_factory is dataclasses.MISSING:
            raise UserError(f"{kind.__name__}.{field.name} has no default. Give it one.")
    for setting in kind().walk():
        if setting.name in ("encoder", "augment") and setting.kind is not str:
            raise UserError(
                f"{kind.__name__}.{setting.name} has the name of a built-in setting. Rename it, "
                "in your class and in the config.json of its runs."
            )
        if setting.kind not in (bool, int, float, str):
            raise UserError(
                f"{kind.__name__}.{setting.name} cannot be a flag. "
                "Declare it as bool, int, float or str."
            )


def warn_of_misspelt_overrides(agent: Any) -> None:
    """Such a method is never called, so the run would train the built-in agent."""
    kinds = getattr(agent, "__mro__", ())
    own = [kind for kind in kinds if kind.__module__.partition(".")[0] != "drqv2"]
    methods = {n: f for kind in own for n, f in vars(kind).items() if inspect.isfunction(f)}
    built_in = {name for kind in kinds if kind not in own for name in vars(kind)}
    called = {name for method in methods.values() for name in method.__code__.co_names}
    for name in sorted(methods.keys() - built_in - called):
        for meant in difflib.get_close_matches(name, built_in - methods.keys(), 1, cutoff=0.85):
            _log.warning(f"{agent.__name__}.{name} overrides nothing. Did you mean {meant}?")


def check_options_used(kind: Any, config: AgentConfig, spec: Spec) -> None:
    """Or a user's agent could train the baseline, in a run that is recorded as something else."""
    for name, _, value, rule in config.walk():
        if name not in _HOW_TO_USE or (rule.needs == IMAGES and not spec.images):
            continue
        usual = next(vars(base)[name] for base in type(config).__mro__[::-1] if name in vars(base))
        if value != usual and _program(kind, config, spec) == _program(
            kind, dataclasses.replace(config, **{name: usual}), spec, may_refuse=True
        ):
            raise UserError(
                f"The update of {config.name} never uses agent.{name}={value}. "
                f"Leave that out, or make the agent {_HOW_TO_USE[name]}."
            )


def _program(kind: Any, config: AgentConfig, spec: Spec, may_refuse: bool = False) -> str:
    """Its update as text, with how its batches are drawn."""
    with contextlib.suppress(*[UserError] * may_refuse):
        agent = kind(config, spec)
        draws, learn = draws_of(agent), learning_of(agent)
        text = jax.jit(lambda *inputs: learn(*inputs)).lower(*_inputs(agent, spec)).as_text()
        return f"{[type(draw.select) for draw in draws.by_name.values()]}{text}"
    return ""


def _inputs(agent: Any, spec: Spec) -> tuple[Any, ...]:
    key = jax.random.PRNGKey(0)
    state = jax.eval_shape(lambda: agent.init(key))
    return state, abstract_samples(spec, draws_of(agent)), key, jnp.int32(0)


def check_update_is_called(agent: Any, spec: Spec) -> None:
    """An `update` that `learn` would never call must not go unnoticed."""
    if not getattr(agent, "draws", None):
        return
    kinds = type(agent).__mro__
    learn, update = (
        next((i for i, kind in enumerate(kinds) if name in vars(kind)), len(kinds))
        for name in ("learn", "update")
    )
    if update < learn:
        watched, calls = copy.copy(agent), []
        watched.update = lambda *given, **named: calls.append(1) or agent.update(*given, **named)  # type: ignore[func-returns-value]
        jax.eval_shape(lambda *inputs: watched.learn(*inputs), *_inputs(agent, spec))
        if not calls:
            raise UserError(
                f"{kinds[update].__name__} overrides update, but an agent with draws, such as one "
                "with priorities, is trained through learn. Override that too."
            )
    if isinstance(agent, Wrapper):
        check_update_is_called(agent.inner, spec)


def check_wrappers(agent: Any) -> None:
    """With no `inner_field`, a wrapper hands its whole state to the agent inside."""
    while isinstance(agent, Wrapper):
        if not agent.inner_field and type(agent).init is not Wrapper.init:
            key = jax.random.PRNGKey(0)
            own, inner = (jax.eval_shape(each.init, key) for each in (agent, agent.inner))
            if _described(own).keys() != _described(inner).keys():
                raise UserError(
                    f"{type(agent).__name__} has a state of its own. Set its inner_field to the "
                    "name under which that holds the inner agent's state."
                )
        agent = agent.inner


def checked_metrics(result: Any, state: Any) -> Metrics:
    """`result` has the shapes of the state and the metrics that an update of `state` gives."""
    before, after = (_described(tree) for tree in (state, result[0]))
    if changed := [path for path in before | after if before.get(path) != after.get(path)]:
        raise UserError(
            f"The agent's update turns state{changed[0]} from {before.get(changed[0])} into "
            f"{after.get(changed[0])}.\nIt should keep the same shapes and types as init gives."
        )
    metrics: Metrics = result[1]
    for name, metric in metrics.items():
        if not isinstance(name, str) or _LOGS_OWN.fullmatch(name.lower()):
            raise UserError(f"The agent's metric cannot be called {name!r}. Choose another name.")
        if isinstance(metric, dict) or {leaf.shape for leaf in jax.tree.leaves(metric)} != {()}:
            raise UserError(f"The agent's metric {name} is not one number. Return its mean.")
    return metrics


def _described(tree: Any) -> dict[str, str]:
    leaves = jax.tree_util.tree_leaves_with_path(tree)
    return {jax.tree_util.keystr(path): f"{leaf.dtype}{leaf.shape}" for path, leaf in leaves}


def check_acts_unprivileged(agent: Any, spec: Spec) -> None:
    """That it needs no privileged vector to act, if it can act at all."""

    def act(key: jax.Array, seen: Any) -> Any:
        params = agent.policy_params(agent.init(key))
        return agent.act(params, agent.initial_carry(1), key, seen, jnp.int32(0), False)

    key = jax.random.PRNGKey(0)
    try:
        jax.eval_shape(act, key, spec.for_the_actor().blank_observations(1))
    except (KeyError, TypeError, ValueError) as error:
        jax.eval_shape(act, key, spec.blank_observations(1))  # Any other fault shows as itself.
        raise UserError(
            f"The policy of {type(agent).__name__} needs {PRIVILEGED}, which no actor gets.\n"
            "Let only its critic read that, or use --env.privileged=none."
        ) from error
