"""The encoder and the augmentation that an agent's settings name."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from drqv2.agents.parts.base import Observations
from drqv2.batch import Batch, Transition
from drqv2.config.schema import AgentConfig
from drqv2.errors import UserError, unknown_name
from drqv2.nn import resnet
from drqv2.nn.augmentations import AUGMENTATIONS, augment_images, augment_transition
from drqv2.nn.encoder import (
    ENCODERS,
    Convolutions,
    Features,
    check_image_sizes,
    encode_by,
    encode_with,
    features_by,
)
from drqv2.nn.transform import Network, network
from drqv2.specs import Spec
from drqv2.system.user_code import find_function

Seen = TypeVar("Seen", Transition, Observations)
_TABLES: dict[str, Mapping[str, Any]] = {
    "encoder": ENCODERS | {"resnet18": resnet.features},
    **dict.fromkeys(("augment", "svea"), AUGMENTATIONS),
}
_ARGUMENTS = {
    "encoder": ("images", "config"),
    **dict.fromkeys(("augment", "svea"), ("key", "images", "config")),
}


def make_encoder(config: Any, spec: Spec, **options: Any) -> Network:
    """Vectors pass through it, so from states it has no weights. `options` are for `encode_by`."""
    return network(encoder_layers(config, spec, **options))


def encoder_layers(config: Any, spec: Spec, **options: Any) -> Callable[[Observations], Features]:
    """The same, as a Haiku function for the start of a larger network."""
    (chosen,) = _functions(config, "encoder")
    tuned: bool = isinstance(chosen, Convolutions)
    shift = getattr(config, "shift", 0) * shifts(config)
    check_image_sizes(spec, shift, chosen.smallest_image if tuned else 1)
    inputs = spec.frame_stack, config.motion_gain, config.precision

    def frozen(_: str, images: jax.Array) -> jax.Array:
        """Its weights are constants of the program, so no optimizer or checkpoint has them."""
        return resnet.features(_resnet(config)[0], images, *inputs)

    def encoder(observation: Observations) -> Features:
        if chosen is resnet.features:
            return features_by(frozen, observation, config.precision)
        if tuned:
            return encode_by(chosen, observation, config.channels, *inputs, **options)
        return encode_with(lambda images: chosen(images, config), observation, *inputs)

    return encoder


def pinned_weights(config: Any) -> dict[str, str]:
    """The setting by which a run records its frozen encoder, if it has one."""
    frozen = hasattr(config, "encoder_sha256") and config.encoder == "resnet18"
    return {"agent.encoder_sha256": _resnet(config)[1]} if frozen else {}


def _resnet(config: Any) -> tuple[resnet.Layers, str]:
    return resnet.load(config.encoder_file, config.encoder_sha256)


def augmented(key: jax.Array, seen: Seen, config: Any, spec: Spec) -> Seen:
    """Applies `--agent.augment` to the images of a batch of observations, or of a `Transition`.

    A transition's two observations are augmented independently. Vectors stay as they are.
    """
    return augmented_by("augment", key, seen, config, spec)


def augmented_by(setting: str, key: jax.Array, seen: Seen, config: Any, spec: Spec) -> Seen:
    functions = _functions(config, setting)

    def chain(key: jax.Array, images: jax.Array) -> jax.Array:
        frames = images.reshape(*images.shape[:3], spec.frame_stack, -1)
        for index, function in enumerate(functions):
            its_key = jax.random.fold_in(key, 2**31 + index) if index else key
            after = function(its_key, frames, config)
            if (found := _described(after)) != _described(frames):
                raise UserError(
                    f"agent.{setting} turns {_described(frames)} images into {found}. "
                    "It should return the same type and shape."
                )
            frames = after
        return frames.reshape(images.shape)

    if isinstance(seen, Transition):
        return augment_transition(key, seen, chain)
    return augment_images(key, seen, chain)


def observations_along(
    key: jax.Array, batch: Batch, config: Any, spec: Spec
) -> tuple[Observations, Observations]:
    """Each window's first, [B, ...], and those after its steps, [T * B, ...], all augmented."""
    steps = [batch.observation_after(t) for t in range(batch.mask.shape[1] + 1)]
    later: Observations = jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *steps[1:])
    first_key, later_key = jax.random.split(key)
    first: Observations = steps[0]
    return augmented(first_key, first, config, spec), augmented(later_key, later, config, spec)


def check_names(config: AgentConfig) -> None:
    for setting in _TABLES if hasattr(config, "encoder_sha256") else ():
        _functions(config, setting)


def shifts(config: AgentConfig) -> bool:
    """Whether `agent.shift` is read, as far as can be told."""
    return any(name == "shift" or ":" in name for name in _names(config, "augment"))


def _functions(config: AgentConfig, setting: str) -> list[Any]:
    functions = []
    for name in _names(config, setting):
        if setting != "encoder" and "," in name:
            raise UserError(f"agent.{setting} has a comma in {name!r:.60}. Join its names with +.")
        if ":" not in name and name not in _TABLES[setting]:
            known = f"Choose from {', '.join(_TABLES[setting])}, or give module:function."
            raise unknown_name(f"agent.{setting}", name, _TABLES[setting], known)
        if ":" in name:
            functions.append(find_function(name, f"agent.{setting}", _ARGUMENTS[setting]))
        else:
            functions.append(_TABLES[setting][name])
    return functions


def _names(config: AgentConfig, setting: str) -> list[str]:
    value: str = getattr(config, setting, "shift")  # A user's own config may have only `shift`.
    return [value] if setting == "encoder" else value.split("+")


def _described(array: Any) -> str:
    return f"{array.dtype}{list(array.shape)}" if hasattr(array, "shape") else type(array).__name__
