"""A few of a run's stored images, and what its encoder gets of them in an update."""

import contextlib
import types
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from drqv2.config.files import folders_in
from drqv2.doctor.chart import Chart
from drqv2.errors import UserError
from drqv2.kernels.convolutions import Recipe, scaled
from drqv2.kernels.library import xla_only
from drqv2.nn.augmentations import AUGMENTATIONS
from drqv2.replay.reader import StoreReader
from drqv2.system.device import start_jax

_SAMPLES, _MOST_CAMERAS = 3, 4


class Strip(NamedTuple):
    title: str
    stacks: list[NDArray[np.float32]]  # Each has its frames side by side, [H, stack W, C], in 0..1.


def encoder_inputs(chart: Chart) -> tuple[list[Strip], str]:
    """Two strips for each camera, and what the reader should know of them."""
    if chart.settings.get("observation") == "state":
        return [], ""
    depth, gain = int(chart.number("env.frame_stack", 1)), chart.number("agent.motion_gain", 0)
    store = [*folders_in(chart.settings.get("dataset", "")), str(chart.folder.path)][0]
    try:
        with contextlib.closing(StoreReader(store, batch_size=_SAMPLES, frame_stack=depth)) as data:
            batch, cameras = data.sample(0), data.spec.images[:_MOST_CAMERAS]
    except UserError as error:
        return [], f"The figure has no images: {error}"
    start_jax("cpu")
    shifts = "shift" if "agent.shift" in chart.settings else "none"
    names = str(chart.settings.get("agent.augment", shifts)).split("+")
    config = types.SimpleNamespace(shift=int(chart.number("agent.shift", 0)))
    strips = []
    for camera in cameras:
        frames = stored = np.moveaxis(batch.frames[camera][:, :depth], 1, -2)  # [B, H, W, stack, C]
        with xla_only():
            for number, name in enumerate(name for name in names if name in AUGMENTATIONS):
                frames = AUGMENTATIONS[name](jax.random.PRNGKey(number), frames, config)
        seen = scaled(frames.reshape(*frames.shape[:3], -1), Recipe((), -0.5, depth, gain)) + 0.5
        strips += [
            Strip(f"{camera}, as stored", _side_by_side(stored / 255)),
            Strip(f"{camera}, as the encoder gets it", _side_by_side(seen.reshape(stored.shape))),
        ]
    own = ", ".join(name for name in names if name not in AUGMENTATIONS)
    return strips, f"The figure's images lack your own augmentation, {own}." * bool(own)


def _side_by_side(frames: jax.Array | NDArray[np.float64]) -> list[NDArray[np.float32]]:
    stacks = np.clip(np.asarray(frames, np.float32), 0, 1)
    return [np.hstack(list(np.moveaxis(stack, -2, 0))) for stack in stacks]
