"""Starts a run from another's weights."""

import logging
from typing import Any

import jax
from numpy.typing import NDArray

from drqv2.agents.parts.averaged import Averaged
from drqv2.agents.parts.base import Agent
from drqv2.config.schema import Config
from drqv2.errors import UserError
from drqv2.runs.checkpoints import Checkpoints, named_leaves
from drqv2.runs.folder import RunFolder

_log = logging.getLogger(__name__)
_ENCODERS = ("encoder", "target_encoder", "learning_encoder")
_SCALES = ("agent/scales/", "agent/batches")  # The weights learned on inputs scaled by these.
_INPUTS = (
    "agent.encoder_sha256",
    "agent.name",
    "agent.encoder",
    "agent.motion_gain",
    "agent.delta_orthogonal",
    "agent.min_return",
    "agent.max_return",
    "env.action_repeat",
)


def read_initial_weights(config: Config, agent: Agent) -> dict[str, NDArray[Any]]:
    """By their names in the agent's state. Optimisers and counters start afresh."""
    source = RunFolder(config.init_from)
    if not source.holds_run():
        raise UserError(f"{source.path} holds no run. Give --init_from a run's folder.")
    theirs = source.recorded_settings()
    if (
        config.inherits_policy
        and _standardizes(theirs)
        and not hasattr(config.agent, "standardize")
    ):
        raise UserError(
            f"{source.path} learned on standardised states, which {config.agent.name} would not "
            "give its weights. Keep that run's agent, or train it with --noagent.standardize."
        )
    if (
        config.inherits_policy
        and (scaled := theirs.get("env.normalize", "none")) != config.env.normalize
    ):
        raise UserError(
            f"{source.path} learned with --env.normalize={scaled}. Give this run the same, or use "
            "--init_weights=encoder."
        )
    encoder_only = config.init_weights == "encoder"
    frame, found = _encoder_of(source) if encoder_only else _state_of(source, theirs)
    root = _root(config.exploration, config.env.normalize)
    agent = agent.inner if isinstance(agent, Averaged) else agent
    weights = {}
    for name, like in named_leaves(
        {"agent": jax.eval_shape(agent.init, jax.random.PRNGKey(0))}
    ).items():
        is_float = jax.numpy.issubdtype(like.dtype, jax.numpy.floating)
        is_weight = name.startswith(root) and "optimizer" not in name and is_float
        if not (is_weight or (config.env.normalize != "none" and name.startswith(_SCALES))):
            continue
        key = name.removeprefix(root)
        if encoder_only and not (key := _within_encoder(key)):
            continue
        if key not in found or found[key].shape != like.shape:
            has = f"has {key} as {found[key].shape}" if key in found else f"has no {key}"
            helps = not encoder_only and not _within_encoder(key)
            remedy = ", or --init_weights=encoder" * helps
            raise UserError(
                f"{source.path} {has}, and this run needs {like.shape}.\n"
                f"Use that run's agent, encoder, sizes and names for the cameras{remedy}."
            )
        weights[name] = found[key]
    if not weights:
        raise UserError("This agent has no encoder with weights. Use --init_weights=all.")
    what = "encoder starts" if encoder_only else "weights start"
    _log.info(f"The {what} from frame {frame} of {source.path}.")
    for setting in config.walk():
        if setting.name in _INPUTS and theirs.get(setting.name, setting.value) != setting.value:
            _log.warning(
                f"The weights come from {setting.name}={theirs[setting.name]}, whose inputs or "
                f"outputs may differ. This run has {setting.value}."
            )
    return weights


def with_weights(agent: Agent, state: Any, weights: dict[str, NDArray[Any]]) -> Any:
    if isinstance(agent, Averaged):
        return agent.starting_from(with_weights(agent.inner, state.agent, weights))
    leaves = named_leaves({"agent": state})
    # Copied, since the update overwrites its state in place.
    chosen = [jax.numpy.array(weights.get(name, leaf)) for name, leaf in leaves.items()]
    return jax.tree.unflatten(jax.tree.structure(state), chosen)


def _standardizes(settings: dict[str, Any]) -> bool:
    on_states = settings.get("observation") == "state"
    return bool(on_states and settings.get("dataset") and settings.get("agent.standardize"))


def _root(exploration: str, normalize: str) -> str:
    """RE3 and the normaliser each hold the agent's state beside their own."""
    return "agent/" * (1 + (exploration == "re3") + (normalize != "none"))


def _within_encoder(name: str) -> str:
    parts = name.split("/")
    return next(("/".join(parts[i + 1 :]) for i, p in enumerate(parts) if p in _ENCODERS), "")


def _encoder_of(source: RunFolder) -> tuple[int, dict[str, NDArray[Any]]]:
    saved = Checkpoints(source.checkpoints).load_policy("latest")
    return saved.frame, {_within_encoder(name): array for name, array in saved.arrays.items()}


def _state_of(source: RunFolder, settings: dict[str, Any]) -> tuple[int, dict[str, NDArray[Any]]]:
    saved = Checkpoints(source.checkpoints).load_newest("state")
    if saved is None:
        raise UserError(
            f"{source.checkpoints} has no state file, and a policy lacks the critic. "
            "Restore one, or use --init_weights=encoder."
        )
    arrays = saved.arrays
    if settings.get("policy_average"):  # The critic goes with the newest weights.
        inner = (name for name in arrays if name.startswith("agent/agent/"))
        arrays = {name.removeprefix("agent/"): arrays[name] for name in inner}
    root = _root(settings.get("exploration", "none"), settings.get("env.normalize", "none"))
    return saved.frame, {
        n.removeprefix(root): a for n, a in arrays.items() if n.startswith((root, *_SCALES))
    }
