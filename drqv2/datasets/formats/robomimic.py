"""robomimic: an HDF5 file with a group for each demonstration."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from drqv2.datasets.conversion import Reading
from drqv2.datasets.faults import BadDataError, check_lengths
from drqv2.datasets.formats.cursor import in_hdf5
from drqv2.datasets.formats.recording import Column, Recording, with_dones
from drqv2.datasets.hdf5 import open_hdf5
from drqv2.errors import unknown_name


def read_robomimic(path: Path, how: Reading) -> Iterator[Recording]:
    with open_hdf5(path) as file:
        names, splits = list(file["data"]), file.get("mask", {})
        if how.split:
            if how.split not in splits:
                raise unknown_name("--split", how.split, splits, "" if splits else "It has none.")
            names = [name.decode() for name in splits[how.split]]
        task = json.loads(file["data"].attrs.get("env_args", "{}")).get("env_name")
        for name in sorted(names, key=lambda name: (len(name), name)):
            recording = _demonstration(file["data"][name], 1 / len(names), how)
            yield recording._replace(facts={"recorded_on": str(task)} if task else {})


def _demonstration(demo: Any, share: float, how: Reading) -> Recording:
    if "obs" not in demo:
        raise BadDataError(
            "it is a raw file of robomimic's, with no `obs`. Add those with its "
            "dataset_states_to_obs.py."
        )
    seen, following = dict(_arrays_in(demo["obs"])), demo.get("next_obs")
    arrays = {name: in_hdf5(demo[name]) for name in ("actions", "rewards", "dones") if name in demo}
    check_lengths({name: x.shape for name, x in (seen | arrays).items()})
    steps = len(demo["actions"])
    read = {name: array.array(0, steps) for name, array in arrays.items()}

    def column(key: str) -> Column:
        def rows() -> Iterator[Any]:
            last = following[key][-1:] if following else ()
            return itertools.chain(in_hdf5(seen[key]).rows(0, steps), last)

        return Column(seen[key].shape[1:], seen[key].dtype, rows)

    columns = {key: column(key) for key in seen}
    results = read["actions"], read.get("rewards"), np.ones(steps)
    recording = Recording(columns, *results, share, lacks_last=not following)
    return with_dones(recording, read.get("dones", np.zeros(steps)), "dones", how)


def _arrays_in(group: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    for name, item in group.items():
        yield from (
            _arrays_in(item, f"{path}{name}/") if hasattr(item, "items") else [(path + name, item)]
        )
