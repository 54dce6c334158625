"""Writes a store's episodes as a Minari dataset, through Minari's own library."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from drqv2.datasets.exporting import Rows, episode_rows
from drqv2.datasets.faults import LARGEST_ARRAY
from drqv2.datasets.staging import refuse_nesting, staged_folder
from drqv2.errors import UserError
from drqv2.replay.store.reading import Store
from drqv2.system.extras import needed

_PURPOSE = "Writing a Minari dataset", "minari"


def export_minari(directory: Path, destination: Path) -> list[int]:
    """Returns each episode's count of steps."""
    refuse_nesting(directory, destination)
    if not re.fullmatch(r"[-\w]+-v\d+", destination.name, re.ASCII):
        raise UserError(
            f"Minari needs a version in the name, as in walker-v0, not {destination.name}."
        )
    minari, spaces = needed("minari", *_PURPOSE), needed("gymnasium.spaces", *_PURPOSE)
    storages = needed("minari.dataset.minari_storage", *_PURPOSE)
    lengths: list[int] = []
    with contextlib.closing(Store(directory)) as store, staged_folder(destination) as folder:
        manifest = store.manifest
        seen = {
            name: spaces.Box(*((0, 255) if x.is_image else (-np.inf, np.inf)), x.shape, x.dtype)
            for name, x in manifest.observation.items()
        }
        usual = [(-1, 1)] * manifest.action_size
        actions = spaces.Box(*np.array(manifest.source.get("action_bounds", usual), np.float32).T)
        storage = storages.MinariStorage.new(
            folder / "data", _one_or_all(seen, spaces.Dict), actions, jpeg_encoding=False
        )

        def episodes() -> Iterator[Any]:
            for rows in tqdm(episode_rows(store), unit=" episodes", leave=False, disable=None):
                arrays = _arrays(store, rows, actions)
                yield minari.data_collector.EpisodeBuffer(id=len(lengths), **arrays)
                lengths.append(len(rows) - 1)

        storage.update_episodes(episodes())
        if not lengths:
            raise UserError(f"{directory} holds no steps. Let its run reach a checkpoint.")
        storage.update_metadata(
            {"dataset_id": destination.name, "minari_version": minari.__version__}
        )
    return lengths


def _arrays(store: Store, rows: Rows, actions: Any) -> dict[str, Any]:
    layout = store.manifest.observation
    if len(rows) * sum(np.prod(x.shape) for x in layout.values()) > LARGEST_ARRAY:
        raise UserError("An episode has over 1 GB of observations, and Minari takes each whole.")
    action, reward, discount = (
        store.rows.get(c, rows[1:]) for c in ("action", "reward", "discount")
    )
    if ((discount != 1) & (discount != 0)).any() or not discount[:-1].all():
        raise UserError(
            "Minari has no place for a discount inside an episode, and this data has some. "
            "Read it with drqv2.StoreReader."
        )
    last = np.arange(len(action)) == len(action) - 1
    unscaled = actions.low + (actions.high - actions.low) / 2 * (action.astype(np.float64) + 1)
    return {
        "observations": _one_or_all({n: store.observations(n, rows) for n in layout}, dict),
        "actions": np.clip(unscaled.astype(np.float32), actions.low, actions.high),
        "rewards": reward.astype(np.float64),
        "terminations": discount == 0,
        "truncations": last & (discount != 0),
    }


def _one_or_all(arrays: dict[str, Any], join: Any) -> Any:
    return next(iter(arrays.values())) if list(arrays) in (["state"], ["pixels"]) else join(arrays)
