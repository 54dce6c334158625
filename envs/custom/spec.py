"""What an agent will see and do in a user's environment, or why it cannot."""

import logging
import math

import numpy as np
from numpy.typing import NDArray

from drqv2.config.schema import EnvConfig
from drqv2.envs.custom.interfaces import Leaf
from drqv2.envs.custom.simulator import Description
from drqv2.envs.custom.values import logged_name
from drqv2.errors import UserError, unknown_name
from drqv2.observations import channels_last, is_image
from drqv2.specs import (
    LARGEST_BOUND,
    MOST_OBJECTIVES,
    PRIVILEGED,
    ArraySpec,
    Bounds,
    Spec,
    is_privileged,
)

_log = logging.getLogger(__name__)
_SMALLEST_SIDE, _LARGEST_SIDE, _MOST_CHANNELS, _LONGEST_VECTOR = 15, 512, 64, 4096


def spec_of(env: Description, config: EnvConfig, observation: str) -> Spec:
    hidden = {key: leaf for key, leaf in env.leaves.items() if is_privileged(key)}
    if config.privileged == "shared":
        hidden = {
            key: x for key, x in hidden.items() if env.in_jax and key.startswith("privileged")
        }
    shown = {key: leaf for key, leaf in env.leaves.items() if key not in hidden}
    ranges = _image_ranges(shown, config.as_images)
    images, vectors = _sort_leaves(shown, ranges)
    if hidden and not (images or vectors or (observation == "pixels" and env.can_render)):
        raise UserError(
            f"The observation has only {min(hidden)} and such keys, which no actor may see.\n"
            "Rename those that the policy should have."
        )
    if observation == "state":
        if not vectors:
            raise UserError("The environment gives images alone. Use --observation=pixels.")
        arrays = {"state": ArraySpec((sum(vectors.values()),), "float32")}
        sources = {"state": tuple(vectors)}
    elif images:
        for name, (height, width, channels) in images.items():
            if max(height, width) > _LARGEST_SIDE or channels > _MOST_CHANNELS:
                raise UserError(
                    f"The image {name or 'observed'} is {height}x{width} with {channels} channels. "
                    f"Shrink it to at most {_LARGEST_SIDE} a side and {_MOST_CHANNELS} channels."
                )
        arrays = {name or "pixels": ArraySpec(shape, "uint8") for name, shape in images.items()}
        arrays |= {name: ArraySpec((size,), "float32") for name, size in vectors.items()}
        sources = {name or "pixels": (name,) for name in (*images, *vectors)}
    elif env.can_render:
        arrays = {"pixels": ArraySpec((config.image_size, config.image_size, 3), "uint8")}
        sources = {"pixels": ()}
    else:
        raise UserError(
            "The environment has no uint8 image in its observation, and does not render.\n"
            "Use --observation=state, or give it a render(). A Gymnasium environment also needs "
            "its render_mode set, as by --env.arguments.render_mode=rgb_array."
        )
    sizes = vectors if observation == "state" and len(vectors) > 1 else {}
    if config.privileged == "keys" and (critics := _privileged_vectors(hidden)):
        arrays[PRIVILEGED] = ArraySpec((sum(critics.values()),), "float32")
        sources[PRIVILEGED], sizes = tuple(critics), sizes | critics
    bounds = _action_bounds(env.actions)
    seen = {n: [env.leaves[key] for key in sources[n]] for n in arrays if not arrays[n].is_image}
    return Spec(
        arrays,
        len(bounds),
        config.frame_stack,
        config.action_repeat,
        bounds,
        action_layout=ArraySpec(env.actions.shape, env.actions.dtype),
        sources=sources,
        image_ranges={n or "pixels": r for n, r in ranges.items() if (n or "pixels") in arrays},
        vector_bounds=_vector_bounds(seen) if config.normalize == "bounds" else {},
        objectives=env.objectives if env.objectives <= MOST_OBJECTIVES else 0,
        part_sizes=sizes,
    )


def _privileged_vectors(leaves: dict[str, Leaf]) -> dict[str, int]:
    images, vectors = _sort_leaves(leaves, {})
    if images:
        raise UserError(
            f"{min(images)} is an image, and a critic can be given only vectors of its own.\n"
            "Rename it to show it to the actor too, or use --env.privileged=none."
        )
    return dict(sorted(vectors.items()))  # As a dataset has them.


def _sort_leaves(
    leaves: dict[str, Leaf], ranges: dict[str, tuple[float, float]]
) -> tuple[dict[str, tuple[int, ...]], dict[str, int]]:
    """The images' shapes with channels last, and the other arrays' sizes."""
    images, vectors = {}, {}
    for name, (shape, dtype, _, text) in leaves.items():
        what = f"The observation {name}".strip()
        to_image = f"--env.as_images={name or 'pixels'}:LOW:HIGH"
        if not dtype:
            raise UserError(f"{what} is not an array of numbers. Leave it out: {text}")
        if logged_name(name) is not None or math.prod(shape) == 0:
            continue
        if is_image(shape, dtype) or name in ranges:
            images[name] = channels_last(np.broadcast_to(np.uint8(0), shape)).shape
            continue
        if math.prod(shape) > _LONGEST_VECTOR or len(shape) > 2:
            raise UserError(
                f"{what} is {dtype}{shape}: neither an image nor a vector of up to "
                f"{_LONGEST_VECTOR} numbers.\nIf it is a depth map or a picture of floats, use "
                f"{to_image}. Leave stacking to --env.frame_stack."
            )
        vectors[name] = math.prod(shape)
        if len(shape) == 2 and min(shape) >= _SMALLEST_SIDE:
            _log.warning(
                f"{what} is {dtype}{shape}, and is taken as a vector of {vectors[name]} numbers. "
                f"If it is a depth map or a picture of floats, use {to_image}."
            )
    return images, vectors


def _image_ranges(leaves: dict[str, Leaf], setting: str) -> dict[str, tuple[float, float]]:
    """The values that become black and white, for each array that `setting` names."""
    ranges, keys = {}, {name or "pixels": name for name in leaves}
    for item in filter(None, map(str.strip, setting.split(","))):
        name, *ends = item.split(":")
        if name not in keys:
            raise unknown_name("array in env.as_images:", name, keys)
        leaf = leaves[keys[name]]
        if len(leaf.shape) not in (2, 3) or leaf.dtype == "uint8":
            raise UserError(
                f"env.as_images is for pictures that are not uint8, and {name} is {leaf.text}. "
                "Leave it out."
            )
        try:
            low, high = map(float, ends or (leaf.bounds[0].min(), leaf.bounds[1].max()))
        except ValueError:
            low = high = math.nan
        if not -LARGEST_BOUND <= low < high <= LARGEST_BOUND:
            raise UserError(
                f"env.as_images needs a finite range for {name}. Give the values that become black "
                f"and white, as in --env.as_images={name}:0:5."
            )
        ranges[keys[name]] = low, high
    return ranges


def _vector_bounds(vectors: dict[str, list[Leaf]]) -> dict[str, Bounds]:
    """A number that has none gets -1 and 1, and so stays as it is."""
    found, any_bounded = {}, False
    for name, leaves in vectors.items():
        bounds = np.concatenate([leaf.bounds.reshape(2, -1) for leaf in leaves], axis=1)
        bounded = (np.abs(bounds) <= LARGEST_BOUND).all(axis=0) & (bounds[0] < bounds[1])
        found[name] = _pairs(np.where(bounded, bounds, [[-1], [1]]))
        any_bounded |= bounded.any()
    if vectors and not any_bounded:
        raise UserError("The observation's space has no bounds. Use --env.normalize=running.")
    return found


def _action_bounds(actions: Leaf) -> Bounds:
    if not actions.dtype.startswith("float") or math.prod(actions.shape) == 0:
        raise UserError(
            f"The actions are discrete, or not one array: {actions.text}\n"
            "These agents need a bounded Box of floats."
        )
    if not (np.abs(actions.bounds) <= LARGEST_BOUND).all():
        raise UserError(
            f"The actions are unbounded, or their bounds pass {LARGEST_BOUND:g}. "
            "Give each the range that the agent should explore."
        )
    return _pairs(actions.bounds)


def _pairs(bounds: NDArray[np.float64]) -> Bounds:
    low, high = bounds.reshape(2, -1).tolist()
    return tuple(zip(low, high, strict=True))
