"""robomimic: an HDF5 file with a group for each demonstration."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from drqv2.datasets.account import Account
from drqv2.datasets.conversion import Reading
from drqv2.datasets.faults import BadDataError, check_lengths
from drqv2.datasets.formats.columns import Column
from drqv2.datasets.formats.cursor import in_hdf5
from drqv2.datasets.formats.recording import Recording, with_dones
from drqv2.datasets.hdf5 import arrays_in, open_hdf5
from drqv2.datasets.other_formats import refusal
from drqv2.errors import unknown_name

_ROLES = {"actions": "the action", "rewards": "the reward", "dones": "the episodes' ends"}


def read_robomimic(path: Path, how: Reading, account: Account) -> Iterator[Recording]:
    with open_hdf5(path) as file:
        data, splits = file["data"], file.get("mask", {})
        names = every = list(data)
        if not all(hasattr(data[name], "keys") and "actions" in data[name] for name in every):
            raise refusal("HDF5 with a group `data`, but not robomimic's")
        steps = sum(len(data[name]["actions"]) for name in every)
        if (missing := int(data.attrs.get("total", steps)) - steps) > 0:
            account.drop(missing, "the file's `total` counts them, but it does not hold them")
        if how.split:
            if how.split not in splits:
                raise unknown_name("--split", how.split, splits, "" if splits else "It has none.")
            names = [name.decode() for name in splits[how.split]]
            others = sum(len(data[name]["actions"]) for name in set(every) - set(names))
            account.drop(others, "they are in another --split")
        task = json.loads(data.attrs.get("env_args", "{}")).get("env_name")
        for name in sorted(names, key=lambda name: (len(name), name)):
            recording = _demonstration(data[name], 1 / len(names), how, account)
            yield recording._replace(facts={"recorded_on": str(task)} if task else {})


def _demonstration(demo: Any, share: float, how: Reading, account: Account) -> Recording:
    if "obs" not in demo:
        raise BadDataError(
            "it is a raw file of robomimic's, with no `obs`. Add those with its "
            "dataset_states_to_obs.py."
        )
    seen = dict(arrays_in(demo["obs"])) if hasattr(demo["obs"], "keys") else {"": demo["obs"]}
    following = demo.get("next_obs")
    if following is not None:
        following = dict(arrays_in(following)) if hasattr(following, "keys") else {"": following}
    arrays = {name: in_hdf5(demo[name]) for name in _ROLES if name in demo}
    account.sort(set(demo) - {"obs"}, _ROLES | {"next_obs": "each episode's last observation"})
    after = {f"next_obs/{key}": x for key, x in (following or {}).items()}
    check_lengths({name or "obs": x.shape for name, x in (seen | arrays | after).items()})
    if (stated := demo.attrs.get("num_samples", steps := len(demo["actions"]))) != steps:
        raise BadDataError(f"{demo.name} has {steps} steps, and its `num_samples` says {stated}.")
    read = {name: array.array(0, steps) for name, array in arrays.items()}

    def column(key: str) -> Column:
        def rows() -> Iterator[Any]:
            if following and key not in following:
                raise BadDataError(f"next_obs lacks {key}. Leave that out of --keys.")
            last = following[key][-1:] if following else ()
            return itertools.chain(in_hdf5(seen[key]).rows(0, steps), last)

        return Column(seen[key].shape[1:], seen[key].dtype, rows)

    columns = {key: column(key) for key in seen}
    results = read["actions"], read.get("rewards"), np.ones(steps)
    recording = Recording(columns, *results, share, lacks_last=not following)
    return with_dones(recording, read.get("dones", np.zeros(steps)), "dones", how, account)
