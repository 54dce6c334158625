"""Writes a store's episodes as the files of DrQ-v2's replay buffer."""

import contextlib
import datetime
import logging
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray
from tqdm import tqdm

from drqv2.datasets.staging import refuse_nesting, staged_folder
from drqv2.errors import UserError
from drqv2.replay.store.chunk import FIRST, MISSING
from drqv2.replay.store.reading import Store
from drqv2.specs import unprivileged
from drqv2.storage.atomic import atomic_write

_log = logging.getLogger(__name__)
_STACK = 3
_OFFICIAL_N_STEP = 3
_ROWS_AT_A_TIME = 256
# The loader orders files by the time in their names, and expects those of its own run to be later.
_FIRST_TIME = datetime.datetime(2000, 1, 1)

Rows = NDArray[np.int64]


def export_drqv2(directory: Path, destination: Path) -> list[int]:
    """Returns each episode's count of steps."""
    refuse_nesting(directory, destination)
    lengths: list[int] = []
    with contextlib.closing(Store(directory)) as store:
        if len(names := list(unprivileged(store.manifest.observation))) != 1:
            raise UserError(
                f"DrQ-v2's files hold one observation, and {directory} has {', '.join(names)}. "
                "Read it with drqv2.StoreReader."
            )
        total = store.steps.stop - store.steps.start
        with (
            staged_folder(destination) as folder,
            tqdm(total=total, unit=" steps", leave=False, disable=None) as bar,
        ):
            for index, rows in enumerate(episode_rows(store)):
                time, steps = _FIRST_TIME + datetime.timedelta(seconds=index), len(rows) - 1
                _write(folder / f"{time:%Y%m%dT%H%M%S}_{index}_{steps}.npz", store, names[0], rows)
                lengths.append(steps)
                bar.update(steps)
            if not lengths:
                raise UserError(f"{directory} holds no steps. Let its run reach a checkpoint.")
    if short := sum(steps < _OFFICIAL_N_STEP for steps in lengths):
        _log.warning(
            f"{short} episodes have under {_OFFICIAL_N_STEP} steps. The official sampler fails on "
            "one shorter than its nstep: delete those files, which end in _1.npz or _2.npz."
        )
    return lengths


def episode_rows(store: Store) -> Iterator[Rows]:
    """In the order in which they began. One whose head is gone starts at its oldest row."""
    get, held = store.rows.get, np.arange(store.rows.start, store.rows.stop)
    kind, previous = get("kind", held), get("previous", held)
    headless = (previous < store.rows.start) | (get("kind", previous) == MISSING)
    for first in held[(kind != MISSING) & ((kind == FIRST) | headless)].tolist():
        rows = [first]
        while (following := int(get("next", rows[-1]))) and get("kind", following) != FIRST:
            rows.append(following)
        if len(rows) > 1:
            yield np.array(rows)


def _write(path: Path, store: Store, name: str, rows: Rows) -> None:
    action, reward, discount = (store.rows.get(c, rows) for c in ("action", "reward", "discount"))
    action[0], reward[0], discount[0] = 0, 0, 1
    columns = {"action": action, "reward": reward[:, None], "discount": discount[:, None]}
    with atomic_write(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        if store.manifest.observation[name].is_image:
            _write_stacks(archive, store, name, rows)
            if store.manifest.observation[name].shape[-1] == 1:  # Or three would pass for colours.
                columns["channels"] = np.ones(len(rows), np.uint8)
        else:
            columns = {"observation": store.observations(name, rows)} | columns
        for key, array in columns.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, array, allow_pickle=False)


def _write_stacks(archive: zipfile.ZipFile, store: Store, name: str, rows: Rows) -> None:
    """In slices, since an episode may be as long as its run."""
    height, width, channels = store.manifest.observation[name].shape
    shape = (len(rows), _STACK * channels, height, width)
    padded = np.pad(rows, (_STACK - 1, 0), "edge")
    with archive.open("observation.npy", "w", force_zip64=True) as member:
        npy.write_array_header_1_0(member, {"descr": "|u1", "fortran_order": False, "shape": shape})
        for start in range(0, len(rows), _ROWS_AT_A_TIME):
            images = store.observations(name, padded[start : start + _ROWS_AT_A_TIME + _STACK - 1])
            frames = np.ascontiguousarray(images.transpose(0, 3, 1, 2))
            for oldest in range(len(frames) - _STACK + 1):
                member.write(frames[oldest : oldest + _STACK].tobytes())
