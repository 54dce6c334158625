"""Starts a run from another's weights: from the policy that was scored, or not at all."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from numpy.typing import NDArray

from drqv2.agents.parts.averaged import Averaged
from drqv2.agents.parts.base import Agent
from drqv2.agents.parts.re3 import RE3
from drqv2.agents.parts.wrapper import Wrapper
from drqv2.agents.registry import make_agent
from drqv2.config.schema import Config
from drqv2.config.settings import values_of
from drqv2.errors import UserError
from drqv2.matching import check_fits, order_for
from drqv2.pretrained import folder_of
from drqv2.runs.checkpoints import Checkpoints, named_leaves
from drqv2.runs.folder import RunFolder
from drqv2.runs.migrations import completed
from drqv2.runs.recorded import config_as_recorded
from drqv2.runs.same_policy import check_same_policy, leaves_of_state, policy_sources, with_leaves
from drqv2.specs import PRIVILEGED, Spec, is_privileged

_log = logging.getLogger(__name__)
Weights = dict[str, NDArray[Any]]  # By their names in the agent's state.
_ITS_SCALE = f"scales/{PRIVILEGED}/"
_CRITICS = ("critic/", "target_critic/", _ITS_SCALE)
_ENCODERS = ("encoder", "target_encoder", "learning_encoder")
# These say what the same weights mean, so two runs that both have one must agree in it.
_OF_AN_ENCODER = (
    "agent.encoder",
    "agent.encoder_sha256",
    "agent.motion_gain",
    "agent.centred_images",
)
_OF_AN_AGENT = (
    "agent.encoder_sha256",
    "agent.standardize",
    "agent.min_return",
    "agent.max_return",
    "env.action_repeat",
    "env.normalize",
)


def inherited_order(given: Mapping[str, Any]) -> dict[str, str]:
    """The order of the state's parts, as a setting of a run with those that are `given`."""
    if not given.get("init_from") or given.get("init_weights", "all") != "all":
        return {}
    headers = Checkpoints(RunFolder(str(given["init_from"])).checkpoints).headers("policy")
    if not headers:
        return {}
    spec = Spec.from_json(headers[max(headers)]["spec"]).for_the_actor()
    hidden = [key for keys in spec.sources.values() for key in keys if is_privileged(key)]
    if hidden and given.get("env.privileged") != "shared":
        raise UserError(
            f"The policy of {given['init_from']} needs {hidden[0]}, which no actor may see.\n"
            "Train without it, or allow it with --env.privileged=shared."
        )
    return order_for(spec)


def read_initial_weights(config: Config, agent: Agent, spec: Spec) -> Weights:
    """Optimisers and counters start afresh."""
    source = RunFolder(folder_of(config.init_from))
    if not source.holds_run():
        raise UserError(f"{source.path} holds no run. Give --init_from a run's folder.")
    if config.inherits_policy and source.path != RunFolder(config.init_from).path:
        raise UserError(
            f"{config.init_from} is a policy without its critic. "
            f"Train that run yourself{_or_encoder(config)}."
        )
    _check_same_meaning(source, config, spec)
    if not config.inherits_policy:
        return _encoder_from(source, agent)
    return _all_from(source, config, agent, spec)


def _check_same_meaning(source: RunFolder, config: Config, spec: Spec) -> None:
    ours = values_of(config)
    theirs = completed(source.recorded_settings(), (*_OF_AN_AGENT, "agent.encoder"))
    if len(spec.images) == len(spec.observation):  # It can have scaled only a critic's vector.
        del theirs["env.normalize"]
    if not spec.images or ":" in theirs["agent.encoder"]:  # A user's function may have moved.
        del theirs["agent.encoder"]
    same_kind = theirs.get("agent.encoder") in (None, ours.get("agent.encoder"))
    names = _OF_AN_AGENT if config.inherits_policy and same_kind else _OF_AN_ENCODER
    if differing := [x for x in names if x in ours and theirs.get(x, ours[x]) != ours[x]]:
        flags = " ".join(f"--{name}={theirs[name]}" for name in differing)
        values = " and ".join(repr(ours[name]) for name in differing)
        raise UserError(
            f"{source.path} learned with {flags}, and this run has {values}. "
            f"Give it the same{_or_encoder(config) * same_kind}."
        )


def with_weights(agent: Agent, state: Any, weights: Weights) -> Any:
    state = with_leaves(state, weights)
    return agent.starting_from(state.agent) if isinstance(agent, Averaged) else state


def _encoder_from(source: RunFolder, agent: Agent) -> Weights:
    saved = Checkpoints(source.checkpoints).load_policy("latest")
    found = {_within_encoder(name): array for name, array in saved.arrays.items()}
    leaves = leaves_of_state(agent)
    weights = {
        name: _fitting(source, key, found.get(key), leaves[name], "")
        for name, (_, rest) in _by_owner(agent, leaves).items()
        if _is_float(leaves[name]) and (key := _within_encoder(rest))
    }
    if not weights:
        raise UserError("This agent has no encoder with weights. Use --init_weights=all.")
    _log.info(f"The encoder starts from frame {saved.frame} of {source.path}.")
    return weights


def _all_from(source: RunFolder, config: Config, agent: Agent, spec: Spec) -> Weights:
    checkpoints, old_config = Checkpoints(source.checkpoints), config_as_recorded(config.init_from)
    if (saved := checkpoints.load_newest("state")) is None:
        raise UserError(
            f"{source.checkpoints} has no state file, and a policy lacks the critic. "
            "Restore one, or use --init_weights=encoder."
        )
    old_spec = Spec.from_json(checkpoints.load_policy("latest").header["spec"])
    check_fits(old_spec, spec, config.task or "this dataset", own_units=not old_config.task)
    old = make_agent(old_config, old_spec)
    arrays = {f"agent/{name}": array for name, array in saved.under("agent").items()}
    scored = old.policy_params(saved.tree("agent", jax.eval_shape(old.init, jax.random.PRNGKey(0))))
    if isinstance(old, Averaged):  # The average takes the place of the newest weights.
        arrays |= dict(zip(policy_sources(old), jax.tree.leaves(scored), strict=True))
    found = {place: arrays[name] for name, place in _by_owner(old, arrays).items()}
    owners, leaves = {owner for owner, _ in found}, leaves_of_state(agent)
    wanted = _by_owner(agent, leaves)
    acting = set(policy_sources(agent))
    anew = _set_by_changed_settings(config, old_config, spec, agent) - acting
    if _has_another_critic(source, old_spec, spec):
        anew |= {name for name, (_, rest) in wanted.items() if rest.startswith(_CRITICS)}
        found = {place: x for place, x in found.items() if not place[1].startswith(_ITS_SCALE)}
    weights = {
        name: _fitting(source, rest, found.get((owner, rest)), leaves[name], _or_encoder(config))
        for name, (owner, rest) in wanted.items()
        if owner in owners
        and name not in anew
        and (owner or name in acting or _is_float(leaves[name]))
    }
    networks = {(owner, rest.partition("/")[0]) for owner, rest in wanted.values()}
    unused = found.keys() - set(wanted.values())
    if lost := [rest for owner, rest in unused if (owner, rest.partition("/")[0]) in networks]:
        raise UserError(
            f"{source.path} has {min(lost)}, for which this run has no place.\n"
            f"Give it that run's layers and sizes{_or_encoder(config)}."
        )
    if old_config.agent != config.agent or isinstance(old, Averaged):
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(agent.init, jax.random.PRNGKey(0)))
        params = agent.policy_params(with_weights(agent, blank, weights))
        check_same_policy((old_config, old_spec, scored), (config, spec, params))
    _log.info(f"The weights start from frame {saved.frame} of {source.path}.")
    return weights


def _has_another_critic(source: RunFolder, old: Spec, new: Spec) -> bool:
    """As when a policy from a simulator goes on to learn on a robot."""
    theirs, ours = ((x.observation.get(PRIVILEGED), x.sources.get(PRIVILEGED)) for x in (old, new))
    if PRIVILEGED in new.observation and PRIVILEGED not in old.observation:
        raise UserError(
            f"The critic of {source.path} saw no privileged vector, and this run's would. "
            "Give it --env.privileged=none."
        )
    if theirs != ours:
        _log.warning(f"The critic starts afresh: that of {source.path} saw privileged numbers.")
    return theirs != ours


def _by_owner(agent: Any, names: Iterable[str]) -> dict[str, tuple[str, str]]:
    """Whose each leaf of a state is, and its name there. The innermost agent is "".

    It leaves out what always starts afresh.
    """
    owners, prefix = {}, "agent/"
    while isinstance(agent, Wrapper):
        if agent.inner_field:
            owners[prefix] = None if isinstance(agent, Averaged | RE3) else type(agent).__name__
            prefix += f"{agent.inner_field}/"
        agent = agent.inner
    owners[prefix] = ""
    starts = {name: max(filter(name.startswith, owners), key=len, default="") for name in names}
    return {
        name: (owner, name.removeprefix(start))
        for name, start in starts.items()
        if (owner := owners.get(start)) is not None and "optimizer" not in name
    }


def _set_by_changed_settings(config: Config, old: Config, spec: Spec, agent: Agent) -> set[str]:
    """The leaves, such as a temperature, whose first value is a setting that this run changes."""
    theirs = values_of(old.agent)
    before = {
        f"agent.{name}": theirs[name]
        for name, kind, value, _ in config.agent.walk()
        if kind is float and theirs.get(name, value) != value
    }
    if not before:
        return set()

    def numbers(one: Agent) -> dict[str, jax.Array]:  # Compiled, so that no matrix is made.
        leaves = named_leaves({"agent": one.init(jax.random.PRNGKey(0))})
        return {name: x for name, x in leaves.items() if x.ndim < 2 and "optimizer" not in name}

    twin = make_agent(config.updated(before), spec)
    new, other = jax.device_get(jax.jit(lambda: (numbers(agent), numbers(twin)))())
    return {name for name, x in new.items() if name in other and x.tolist() != other[name].tolist()}


def _fitting(
    source: RunFolder, name: str, found: NDArray[Any] | None, like: Any, remedy: str
) -> NDArray[Any]:
    if found is None or found.shape != like.shape:
        has = f"has no {name}" if found is None else f"has {name} as {found.shape}"
        raise UserError(
            f"{source.path} {has}, and this run needs {like.shape}.\nUse that run's agent, "
            f"encoder, sizes and names for the cameras{remedy * (not _within_encoder(name))}."
        )
    return found


def _or_encoder(config: Config) -> str:
    has_one = config.inherits_policy and config.observation != "state"
    return ", or use --init_weights=encoder" * has_one


def _is_float(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.floating))


def _within_encoder(name: str) -> str:
    parts = name.split("/")
    return next(("/".join(parts[i + 1 :]) for i, p in enumerate(parts) if p in _ENCODERS), "")
