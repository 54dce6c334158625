"""The encoder and the augmentation that an agent's settings name."""

import inspect
import logging
from collections.abc import Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from drqv2.agents.base import Agent, Observations
from drqv2.agents.settings import AugmentedConfig
from drqv2.batch import Transition, abstract_batch
from drqv2.config.schema import AgentConfig
from drqv2.errors import UserError, unknown_name
from drqv2.nn.augmentations import AUGMENTATIONS, augment_images, augment_transition
from drqv2.nn.encoder import ENCODERS, Features, check_image_sizes, encode, encode_with
from drqv2.nn.transform import Network, network
from drqv2.specs import Spec
from drqv2.system.user_code import find

Seen = TypeVar("Seen", Transition, Observations)
_TABLES: dict[str, Mapping[str, Any]] = {"encoder": ENCODERS, "augment": AUGMENTATIONS}
_ARGUMENTS = {"encoder": ("images", "config"), "augment": ("key", "images", "config")}
_log = logging.getLogger(__name__)
_traced: set[str] = set()  # The settings whose functions have been called, for `check_used`.


def make_encoder(config: Any, spec: Spec, **options: Any) -> Network:
    """Vectors pass through it, so from states it has no weights. `options` are for `encode`."""
    (chosen,) = _functions(config, "encoder")
    tuned: bool = chosen is encode
    check_image_sizes(spec, getattr(config, "shift", 0) * shifts(config), unpadded=tuned)
    inputs = spec.frame_stack, config.motion_gain, config.precision

    def encoder(observation: Observations) -> Features:
        _traced.add("encoder")
        if tuned:
            return encode(observation, config.channels, *inputs, **options)
        return encode_with(lambda images: chosen(images, config), observation, *inputs)

    return network(encoder)


def augmented(key: jax.Array, seen: Seen, config: Any, spec: Spec) -> Seen:
    """Applies `--agent.augment` to the images of a batch of observations, or of a `Transition`.

    A transition's two observations are augmented independently. Vectors stay as they are.
    """
    functions = _functions(config, "augment")
    _traced.add("augment")

    def chain(key: jax.Array, images: jax.Array) -> jax.Array:
        frames = images.reshape(*images.shape[:3], spec.frame_stack, -1)
        for index, function in enumerate(functions):
            its_key = jax.random.fold_in(key, 2**31 + index) if index else key
            after = function(its_key, frames, config)
            if (found := _described(after)) != _described(frames):
                raise UserError(
                    f"agent.augment turns {_described(frames)} images into {found}. "
                    "It should return the same type and shape."
                )
            frames = after
        return frames.reshape(images.shape)

    if isinstance(seen, Transition):
        return augment_transition(key, seen, chain)
    return augment_images(key, seen, chain)


def check_names(config: AgentConfig) -> None:
    for setting in _TABLES:
        _functions(config, setting)


def check_used(agent: Agent, config: AgentConfig, spec: Spec) -> None:
    """Or a user's agent could train the baseline, in a run that is recorded as something else."""
    chosen = {}
    for setting in _TABLES if spec.images else ():
        usual = getattr(AugmentedConfig, setting)
        if (value := getattr(config, setting, usual)) != usual and _is_ours(config, setting):
            chosen[setting] = value
        elif value != usual and _is_known(str(value).split("+")[0], setting):
            _log.warning(
                f"{type(config).__name__} declares {setting} itself, so only your own code reads "
                f"it. To get our {value}, remove that field, and set agent.{setting} in `preset`."
            )
    if not chosen:
        return
    key, batch = jax.random.PRNGKey(0), abstract_batch(spec, agent.batch_spec)
    state = jax.eval_shape(lambda: agent.init(key))
    _traced.clear()
    jax.eval_shape(lambda *inputs: agent.update(*inputs), state, batch, key, jnp.int32(0))
    for setting in chosen.keys() - _traced:
        remedy = "call drqv2.agents.augmented" if setting == "augment" else "keep its `encoder`"
        raise UserError(
            f"The update of {config.name} never uses agent.{setting}={chosen[setting]}. "
            f"Leave that out, or make the agent {remedy}."
        )


def shifts(config: AgentConfig) -> bool:
    """Whether `agent.shift` is read, as far as can be told."""
    return any(name == "shift" or ":" in name for name in _names(config, "augment"))


def _functions(config: AgentConfig, setting: str) -> list[Any]:
    functions = []
    for name in _names(config, setting):
        if setting == "augment" and "," in name:
            raise UserError(f"agent.augment has a comma in {name!r:.60}. Join its names with +.")
        if not _is_known(name, setting):
            known = f"Choose from {', '.join(_TABLES[setting])}, or give module:function."
            raise unknown_name(f"agent.{setting}", name, _TABLES[setting], known)
        functions.append(_users_function(name, setting) if ":" in name else _TABLES[setting][name])
    return functions


def _users_function(name: str, setting: str) -> Any:
    function, arguments = find(name), _ARGUMENTS[setting]
    try:
        inspect.signature(function).bind(*arguments)
    except (TypeError, ValueError):
        raise UserError(
            f"agent.{setting} names {name}, which is not a function of ({', '.join(arguments)}). "
            "Name one."
        ) from None
    return function


def _names(config: AgentConfig, setting: str) -> list[str]:
    value: str = getattr(config if _is_ours(config, setting) else AugmentedConfig, setting)
    return value.split("+") if setting == "augment" else [value]


def _is_ours(config: AgentConfig, setting: str) -> bool:
    """A user's config may have a field of that name, from before it meant anything here."""
    declaring = (kind for kind in type(config).__mro__ if setting in inspect.get_annotations(kind))
    return next(declaring, object).__module__.startswith("drqv2.agents.")


def _is_known(name: str, setting: str) -> bool:
    return ":" in name or name in _TABLES[setting]


def _described(array: Any) -> str:
    return f"{array.dtype}{list(array.shape)}" if hasattr(array, "shape") else type(array).__name__
