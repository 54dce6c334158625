"""What an agent will see and do in a user's environment, or why it cannot."""

import math
from typing import Any

import numpy as np

from drqv2.config.schema import EnvConfig
from drqv2.envs.interfaces import Interface
from drqv2.errors import UserError
from drqv2.observations import channels_last, is_image
from drqv2.specs import ArraySpec, Spec

_LARGEST_SIDE, _MOST_CHANNELS, _LONGEST_VECTOR = 512, 64, 4096
_LARGEST_BOUND = 1e9  # Some environments write "unbounded" as a huge number.


def logged_name(key: str) -> str | None:
    """If this key of an observation is for the logs, and never for the agent."""
    return key.removeprefix("log_") if key.startswith("log_") or key.endswith("success") else None


def spec_of(env: Interface, config: EnvConfig, observation: str) -> Spec:
    images, vectors = _sort_leaves(env)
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
            'Use --observation=state, or give it a render() (Gymnasium: render_mode="rgb_array").'
        )
    bounds = _action_bounds(env)
    return Spec(
        arrays,
        len(bounds),
        config.frame_stack,
        config.action_repeat,
        bounds,
        action_layout=ArraySpec(tuple(env.actions.shape), np.dtype(env.actions.dtype).name),
        sources=sources,
    )


def _sort_leaves(env: Interface) -> tuple[dict[str, Any], dict[str, int]]:
    """The images' shapes with channels last, and the other arrays' sizes."""
    images, vectors = {}, {}
    for name, leaf in env.leaves.items():
        shape, dtype = getattr(leaf, "shape", None), getattr(leaf, "dtype", None)
        what = f"The observation {name}".strip()
        if shape is None or dtype is None or np.dtype(dtype).kind not in "biuf":
            raise UserError(f"{what} is not an array of numbers. Leave it out: {leaf!r:.100}")
        if logged_name(name) is not None or math.prod(shape) == 0:
            continue
        if is_image(shape, dtype):
            images[name] = channels_last(np.broadcast_to(np.uint8(0), shape)).shape
        elif math.prod(shape) > _LONGEST_VECTOR or len(shape) > 2:
            raise UserError(
                f"{what} is {np.dtype(dtype)}{shape}: neither an image nor a vector.\n"
                "An image is uint8 in two or three dimensions. Anything else has at most two, and "
                f"{_LONGEST_VECTOR} numbers. Leave stacking to --env.frame_stack."
            )
        else:
            vectors[name] = math.prod(shape)
    return images, vectors


def _action_bounds(env: Interface) -> tuple[tuple[float, float], ...]:
    dtype, shape = getattr(env.actions, "dtype", None), getattr(env.actions, "shape", None)
    if dtype is None or shape is None or np.dtype(dtype).kind != "f" or math.prod(shape) == 0:
        found = " ".join(repr(env.actions).split())
        raise UserError(
            f"The actions are discrete, or not one array: {found:.100}\n"
            "These agents need a bounded Box of floats."
        )
    low, high = (
        np.broadcast_to(b, shape).astype(float).ravel() for b in env.bounds or (np.nan,) * 2
    )
    if not (np.abs([low, high]) <= _LARGEST_BOUND).all():
        raise UserError(
            f"The actions are unbounded, or their bounds pass {_LARGEST_BOUND:g}. "
            "Give each the range that the agent should explore."
        )
    return tuple(zip(low.tolist(), high.tolist(), strict=True))
