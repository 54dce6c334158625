"""The curves that agents' authors published, seed by seed, and the runs that compare with them."""

import csv
from collections.abc import Iterator
from importlib import resources
from typing import Any, NamedTuple

import numpy as np

from drqv2.analysis.columns import Floats
from drqv2.analysis.runs import Run

PUBLISHED = {
    "DrQ-v2": "drqv2.csv",
    "DrQ": "drq.csv",
    "TD-MPC2": "tdmpc2.csv",
    "DreamerV3 in training": "dreamerv3.csv",  # Its authors ran no evaluations.
}
_SMALLEST_IMAGE = 64  # Theirs have 64 or 84 pixels a side.
_CHANGED_TASK = ("env.camera", "env.color_shift", "env.camera_shift", "env.backgrounds")
_HEAD_START = ("dataset", "demos", "init_from")


class Seeds(NamedTuple):
    name: str
    frames: Floats  # [points]
    returns: Floats  # [seeds, points]
    hours: Floats | None  # [seeds, points]


def published_seeds(task: str) -> Iterator[Seeds]:
    """Of each agent that covers the task."""
    for name, file in PUBLISHED.items():
        text = (resources.files(__name__) / file).read_text("utf-8")
        if rows := [row for row in csv.DictReader(text.splitlines()) if row["task"] == task]:
            columns: dict[str, Any] = {
                key: np.array([row[key].split() for row in rows], np.float64).T
                for key in rows[0].keys() - {"task"}
            }
            yield Seeds(name, columns["frame"][0], columns["returns"], columns.get("hours"))


def unlike_published(run: Run) -> str:
    """How its problem differs from the published runs'. Empty if it is the same."""
    settings = run.settings
    if settings.get("observation") == "state":
        return "learn from states"
    if any(settings.get(name) for name in _HEAD_START):
        return "start from data or from another run"
    if settings.get("env.image_size", _SMALLEST_IMAGE) < _SMALLEST_IMAGE:
        return "have smaller images"
    if not settings.get("renderer", "gl").startswith(("gl", "auto")):
        return "have Warp's images"
    return "see another scene" if any(settings.get(name) for name in _CHANGED_TASK) else ""
