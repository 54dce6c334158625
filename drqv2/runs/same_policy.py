"""Whether a new run, with the weights that it inherits, acts as the old one did."""

import contextlib
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from drqv2.agents.parts.averaged import Averaged
from drqv2.agents.parts.base import Agent, Params
from drqv2.agents.registry import make_agent
from drqv2.config.schema import Config
from drqv2.config.settings import values_of
from drqv2.errors import UserError
from drqv2.kernels.library import xla_only
from drqv2.runs.checkpoints import named_leaves
from drqv2.specs import Spec

_PROBES = 4
_Side = tuple[Config, Spec, Params]


def leaves_of_state(agent: Agent) -> dict[str, Any]:
    """Their shapes, by their names."""
    return named_leaves({"agent": jax.eval_shape(agent.init, jax.random.PRNGKey(0))})


def with_leaves(state: Any, leaves: Mapping[str, Any]) -> Any:
    # Copied, since the update overwrites its state in place.
    own = named_leaves({"agent": state}).items()
    chosen = [jax.numpy.array(leaves.get(name, leaf), leaf.dtype) for name, leaf in own]
    return jax.tree.unflatten(jax.tree.structure(state), chosen)


def policy_sources(agent: Agent, prefix: str = "agent") -> list[str]:
    """For each leaf of the policy, the state's that it is, or averages. "" if it is computed."""
    if isinstance(agent, Averaged):
        return policy_sources(agent.inner, f"{prefix}/{agent.inner_field}")
    like = jax.eval_shape(agent.init, jax.random.PRNGKey(0))
    traced = jax.make_jaxpr(agent.policy_params)(like).jaxpr
    names = dict(zip(map(id, traced.invars), named_leaves({prefix: like}), strict=True))
    return [names.get(id(variable), "") for variable in traced.outvars]


def check_same_policy(old: _Side, new: _Side) -> None:
    """By their actions on a few random observations."""
    wanted, (config, spec, params) = _actions(*old), new
    if np.allclose(found := _actions(*new), wanted, atol=1e-4):
        return
    theirs, causes = values_of(old[0]), []
    for name, _, value, _ in config.agent.walk("agent."):
        if name != "agent.name" and theirs.get(name, value) != value:
            with contextlib.suppress(UserError, ValueError, TypeError):  # It may change the shapes.
                other = _actions(config.updated({name: theirs[name]}), spec, params)
                causes += [f"--{name}={theirs[name]}"] * (not np.array_equal(other, found))
    remedy = " ".join(causes) or f"that run's agent, {old[0].agent.name}"
    if theirs.get("agent.standardize") and not hasattr(config.agent, "standardize"):
        remedy += ", or train that with --noagent.standardize"
    raise UserError(
        f"With the weights of {config.init_from}, this run would act otherwise than that one "
        f"did.\nGive it {remedy}, or use --init_weights=encoder."
    )


def _actions(config: Config, spec: Spec, params: Params) -> Any:
    agent = make_agent(config.updated({"agent.precision": "float32"}), spec)
    random, key = np.random.default_rng(0), jax.random.PRNGKey(0)
    seen = {
        name: random.integers(256, size=x.shape, dtype=np.uint8)
        if name in spec.images
        else random.normal(size=x.shape).astype(np.float32)
        for name, x in sorted(spec.for_the_actor().blank_observations(_PROBES).items())
    }
    with xla_only():
        act = jax.jit(agent.act, static_argnums=5)
        return np.asarray(
            act(params, agent.initial_carry(_PROBES), key, seen, np.int32(0), False)[0]
        )
