"""Minari's datasets, read through its own library."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from drqv2.datasets.account import Account
from drqv2.datasets.conversion import Reading
from drqv2.datasets.faults import LARGEST_ARRAY, BadDataError
from drqv2.datasets.formats.columns import Column
from drqv2.datasets.formats.recording import Recording
from drqv2.observations import flattened
from drqv2.specs import LARGEST_BOUND
from drqv2.system.extras import needed

_ROLES = {"actions": "the action", "rewards": "the reward"}
_ROLES |= dict.fromkeys(("terminations", "truncations"), "the episodes' ends")


def is_minari(folder: Path) -> bool:
    with contextlib.suppress(OSError), (folder / "metadata.json").open("rb") as file:
        has_episodes = (folder / "main_data.hdf5").is_file() or any(folder.glob("0/part-*"))
        return has_episodes and b'"total_episodes"' in file.read(2**20)
    return False


def read_minari(folder: Path, how: Reading, account: Account) -> Iterator[Recording]:
    library = needed("minari.dataset.minari_storage", "Reading a Minari dataset", "minari")
    metadata = library.MinariStorage.read_raw_metadata(folder)
    if not {"observation_space", "action_space"} <= metadata.keys():
        raise BadDataError(
            "it is Minari's, but states no spaces, so Minari would run the code that it names. "
            "If you trust that, load it yourself and give its episodes to drqv2.write_dataset."
        )
    storage = library.MinariStorage.read(folder)
    actions, total = storage.action_space, storage.total_episodes
    if not hasattr(actions, "low"):
        raise BadDataError(f"its actions are {actions!s:.80}. These agents need a Box of floats.")
    bounded = np.abs([actions.low, actions.high]).max() <= LARGEST_BOUND
    task = json.loads(metadata.get("env_spec") or "{}").get("id")
    _check_sizes(storage)
    steps = 0
    for episode in storage.get_episodes(range(total)):
        steps += len(episode["rewards"])
        held = (name for name, x in episode.items() if name != "infos" or x)
        account.sort((name for name in held if name not in ("id", "observations")), _ROLES)
        seen = flattened(_in_order(episode["observations"], storage.observation_space))
        yield Recording(
            {key: Column.of(np.asarray(array)) for key, array in seen.items()},
            np.asarray(episode["actions"]),
            np.asarray(episode["rewards"]),
            1.0 - np.asarray(episode["terminations"]),
            share=1 / total,
            bounds=(actions.low.astype(float), actions.high.astype(float)) if bounded else None,
            facts={"recorded_on": str(task)} if task else {},
        )
    if steps != (stated := metadata.get("total_steps", steps)):
        raise BadDataError(
            f"Minari gives {steps:,} steps of it, and its metadata.json says {stated}. "
            "Upgrade Minari, or download it again."
        )


def _check_sizes(storage: Any) -> None:
    """The library reads a whole episode at once."""
    width = sum(
        np.asarray(x).nbytes for x in flattened(storage.observation_space.sample()).values()
    )
    for number, facts in enumerate(storage.get_episode_metadata(range(storage.total_episodes))):
        if (size := width * int(facts.get("total_steps", 0))) > LARGEST_ARRAY:
            raise BadDataError(
                f"episode {number} has {size / 1e9:,.1f} GB of observations, over the limit of "
                "1 GB. Load it yourself, and give smaller images to drqv2.write_dataset."
            )


def _in_order(observations: Any, space: Any) -> Any:
    """That of the space, which is also the environment's."""
    if isinstance(observations, dict):
        return {key: _in_order(observations[key], space[key]) for key in space}
    return observations
