"""Finds a user's agent, and says what it lacks."""

import dataclasses
import difflib
import inspect
import logging
import re
from typing import Any

import jax
import jax.numpy as jnp

from drqv2.agents.parts.base import Metrics
from drqv2.agents.parts.settings import OPTIONAL, OPTIONS, USED, is_ours
from drqv2.agents.parts.vision import chosen_functions
from drqv2.config.schema import AgentConfig
from drqv2.errors import UserError
from drqv2.sampling.draws import Draws, Needs, abstract_delivery
from drqv2.specs import Spec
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


def check_used(agent: Any, config: AgentConfig, spec: Spec, needs: Needs) -> None:
    """Or a user's agent could train the baseline, in a run that is recorded as something else."""
    chosen = chosen_functions(config, spec) | _chosen_options(config)
    if isinstance(needs, Draws):
        chosen.pop("prioritized_replay", None)
    if not chosen:
        return
    key, learn = jax.random.PRNGKey(0), agent.learn if isinstance(needs, Draws) else agent.update
    state = jax.eval_shape(lambda: agent.init(key))
    USED.clear()
    jax.eval_shape(
        lambda *inputs: learn(*inputs), state, abstract_delivery(spec, needs), key, jnp.int32(0)
    )
    for setting in chosen.keys() - USED:
        raise UserError(
            f"The update of {config.name} never uses agent.{setting}={chosen[setting]}. "
            f"Leave that out, or make the agent {_HOW_TO_USE[setting]}."
        )


def _chosen_options(config: AgentConfig) -> dict[str, Any]:
    chosen = {}
    for name in OPTIONS:
        declaring = [kind for kind in type(config).__mro__ if name in inspect.get_annotations(kind)]
        ours = next((k for k in declaring if k in OPTIONAL), None)
        if ours and not is_ours(config, name):
            _log.warning(
                f"{declaring[0].__name__} declares {name} itself, so only your own code reads it. "
                f"To get ours, remove that field, and set agent.{name} in `preset`."
            )
        elif ours and name in _HOW_TO_USE and getattr(config, name) != getattr(ours, name):
            chosen[name] = getattr(config, name)
    return chosen


def own_defaults(agent: Any) -> set[str]:
    """What a user's config declares, which a preset that it takes from us must leave alone."""
    agent = getattr(agent, "_around", agent)  # GAIL takes the presets of another.
    if not agent.preset.__module__.startswith("drqv2.agents."):
        return set()
    kinds = [k for k in agent.config_class.__mro__ if k.__module__.partition(".")[0] != "drqv2"]
    return {f"agent.{name}" for kind in kinds for name in inspect.get_annotations(kind)}


def checked_metrics(result: Any, state: Any) -> Metrics:
    """`result` has the shapes of what `update` returns for `state`."""
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise UserError("The agent's update should return (state, metrics), the second a dict.")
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
