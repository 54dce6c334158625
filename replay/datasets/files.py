"""Finds the files of episodes under a folder, and gives each to the reader that it needs."""

import os
import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from drqv2.errors import UserError
from drqv2.replay.datasets.conversion import Reading
from drqv2.replay.datasets.dreamer_v3 import in_chains, is_chunk, read_chunk
from drqv2.replay.datasets.episode import Piece
from drqv2.replay.datasets.faults import BadDataError, reading
from drqv2.replay.datasets.hdf5 import load_h5py, read_hdf5
from drqv2.replay.datasets.npz import names_in, read_npz
from drqv2.replay.datasets.other_formats import format_by_name, refusal, refuse_other_zip
from drqv2.replay.store.reading import store_in

_SHARD_SUFFIXES = (".hdf5", ".h5")
_SUFFIXES = (".npz", *_SHARD_SUFFIXES)
_ZIP, _HDF5, _PICKLE = b"PK", b"\x89HDF", b"\x80"  # How each kind of file begins.


def find_files(source: Path) -> list[Path]:
    """In the order of the numbers in their names. `source` may be one file."""
    if not source.exists():
        raise UserError(f"{source} does not exist. Name a folder of episodes, or one file.")
    if (store_in(source) / "store.json").exists():
        raise UserError(f"{source} holds a store already. Use it as it is, with no import.")
    every = list(_walk(source, set())) if source.is_dir() else []
    files = (
        [path for path in every if path.suffix.lower() in _SUFFIXES]
        if source.is_dir()
        else [source]
    )
    if not files:
        for path in filter(format_by_name, every):
            raise UserError(f"{path}: {refusal(format_by_name(path))}")
        raise UserError(f"{source} holds no .npz, .hdf5 or .h5 files. Check the path.")
    if any(map(_named_as_shard, files)):
        load_h5py()  # Before any long work.
    return in_chains(sorted(files, key=_order))


def is_shard(path: Path) -> bool:
    with reading(), path.open("rb") as file:
        start = file.read(len(_HDF5))
    if start.startswith(_PICKLE):
        raise BadDataError("it is a pickle, which is never loaded. Save it with numpy.savez.")
    # HDF5's mark may come later in the file, so where there is none the name decides.
    return start == _HDF5 or (_named_as_shard(path) and not start.startswith(_ZIP))


def read_pieces(path: Path, how: Reading, before: Path | None) -> Iterable[Piece]:
    """`before` is the file that was imported just before it, if any."""
    if name := format_by_name(path):
        raise refusal(name)
    if is_shard(path):
        return read_hdf5(path, how)
    with reading(), zipfile.ZipFile(path) as archive:
        refuse_other_zip(archive)
        names = names_in(archive)
    return list(read_chunk(path, how, before)) if is_chunk(path, names) else [read_npz(path, how)]


def _named_as_shard(path: Path) -> bool:
    return path.suffix.lower() in _SHARD_SUFFIXES


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    if folder.resolve() in visited:  # Links may form a loop.
        return
    visited.add(folder.resolve())
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_dir():
            yield from _walk(path, visited)
        else:
            yield path


def _order(path: Path) -> tuple[list[str | int], ...]:
    name, folder = _with_numbers(path.stem), _with_numbers(os.fspath(path.parent))
    # A folder's shards stay together, since an episode may go on from one to the next.
    return (folder, name) if _named_as_shard(path) else (name, folder)


def _with_numbers(text: str) -> list[str | int]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", text))]
