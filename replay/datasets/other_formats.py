"""Recognises the formats that are not read, so that they are never called damaged."""

import re
import zipfile
from collections.abc import Collection
from pathlib import Path

from drqv2.replay.datasets.faults import BadDataError

_BY_NAME = {
    r".*\.tfrecords?(-\d+-of-\d+)?": "TFRecord, as RLDS uses",
    r".*\.(parquet|arrow)": "Parquet or Arrow, as LeRobot and Minari use",
    r".*\.(pt|pth|ckpt)": "a PyTorch pickle, as TD-MPC2 uses",
}


def refusal(name: str) -> BadDataError:
    return BadDataError(
        f"its format is {name}, which is not read. Load it with its own library, and give the "
        "episodes to drqv2.write_dataset."
    )


def format_by_name(path: Path) -> str:
    found = (name for pattern, name in _BY_NAME.items() if re.fullmatch(pattern, path.name.lower()))
    return next(found, "")


def refuse_other_zip(archive: zipfile.ZipFile) -> None:
    names = archive.namelist()
    if any(name.endswith("/data.pkl") for name in names):
        raise refusal(format_by_name(Path("any.pt")))
    if {"observations.npy", "actions.npy", "terminals.npy"} <= set(names):
        raise refusal("D4RL's" if "rewards.npy" in names else "OGBench's")


def refuse_other_hdf5(names: Collection[str], groups: Collection[str]) -> None:
    """By what lies at its root."""
    if {"observations", "actions", "rewards"} <= set(names):
        raise refusal("D4RL's")
    if "data" in groups:
        raise refusal("robomimic's")
    if "episode_0" in groups:
        raise refusal("Minari's")
