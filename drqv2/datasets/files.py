"""Finds the files of episodes under a folder, and gives each to the reader that it needs."""

import contextlib
import os
import re
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

from drqv2.datasets.account import Account
from drqv2.datasets.conversion import Reading
from drqv2.datasets.dreamer_v3 import in_chains, is_chunk, read_chunk
from drqv2.datasets.episode import Piece
from drqv2.datasets.faults import BadDataError, reading
from drqv2.datasets.formats import lerobot, minari, rlds, robomimic, transitions
from drqv2.datasets.formats.recording import Recording, pieces_of
from drqv2.datasets.hdf5 import load_h5py, open_hdf5, read_hdf5
from drqv2.datasets.npz import names_in, read_npz
from drqv2.datasets.other_formats import (
    format_by_name,
    format_by_start,
    refusal,
    refuse_other_zip,
    refuse_stand_ins,
)
from drqv2.errors import UserError
from drqv2.replay.store.reading import store_in

_SHARD_SUFFIXES = (".hdf5", ".h5")
_SUFFIXES = (".npz", *_SHARD_SUFFIXES)
_ZIP, _HDF5 = b"PK", b"\x89HDF"  # How each kind of file begins.
Reader = Callable[[Path, Reading, Account], Iterator[Recording]]
_FOLDERS: dict[Callable[[Path], bool], Reader] = {
    minari.is_minari: minari.read_minari,
    lerobot.is_lerobot: lerobot.read_lerobot,
    rlds.is_rlds: rlds.read_rlds,
}


_FLAGS_OF: dict[Reader | None, set[str]] = {
    None: {"action_leads"},
    minari.read_minari: {"keys"},
    lerobot.read_lerobot: {"keys", "done"},
    rlds.read_rlds: {"keys", "split"},
    robomimic.read_robomimic: {"keys", "done", "split"},
    transitions.read_hdf5_transitions: {"keys", "done", "time_limit"},
    transitions.read_npz_transitions: {"keys", "done", "time_limit"},
}
_SPECIAL_FLAGS = set[str]().union(*_FLAGS_OF.values())


def find_files(source: Path, account: Account) -> list[Path]:
    """In the order of the numbers in their names. A folder that is one dataset counts as a file."""
    if not source.exists():
        raise UserError(f"{source} does not exist. Name a folder of episodes, or one file.")
    if (store_in(source) / "store.json").exists():
        raise UserError(f"{source} holds a store already. Use it as it is, with no import.")
    if not source.is_dir():
        for folder in filter(_reader_of_folder, source.absolute().parents[:4]):
            raise UserError(f"{source} is a part of a dataset. Name its folder, {folder}.")
    every = list(_walk(source, set())) if source.is_dir() else []
    files = [x for x in every if x.is_dir() or x.suffix.lower() in _SUFFIXES]
    for path in sorted({x.with_name(f"{x.stem}-val.npz") for x in files if x.name} & set(files)):
        account.left_out[str(path)] = "it is for validation. Name it alone to import it"
        files.remove(path)
    for path in (x for x in every if x.suffix.lower() not in _SUFFIXES and format_by_name(x)):
        account.left_out[str(path)] = f"it is {format_by_name(path)}"
    if source.is_dir() and not files:
        refuse_stand_ins(source)
        for path in filter(format_by_name, every):
            raise UserError(f"{path}: {refusal(format_by_name(path))}")
        raise UserError(
            f"{source} holds no .npz, .hdf5 or .h5 files, and no dataset of Minari, LeRobot or "
            "RLDS. Check the path."
        )
    if any(map(_named_as_shard, files)):
        load_h5py()  # Before any long work.
    return in_chains(sorted(files or [source], key=_order))


def size_of(path: Path) -> int:
    files = path.rglob("*") if path.is_dir() else [path]
    return sum(file.stat().st_size for file in files if file.is_file())


def is_streamed(path: Path) -> bool:
    """Whether its first episodes are given before all of it has been checked."""
    return bool(_reader_of(path)) or _is_shard(path)


def read_recordings(path: Path, how: Reading) -> Iterator[Recording]:
    if not (reader := _reader_of(path)):
        raise UserError(
            f"--action_bounds=seen does not go with the format of {path}. Give numbers."
        )
    with _reading(path):
        yield from reader(path, how, Account())


def read_pieces(path: Path, how: Reading, before: Path | None, account: Account) -> Iterator[Piece]:
    """`before` is the file that was imported just before it, if any."""
    reader = _reader_of(path)
    for name in sorted(_SPECIAL_FLAGS - _FLAGS_OF[reader]):
        if getattr(how, name):
            raise UserError(f"--{name} does not go with the format of {path}. Leave it out.")
    if reader:
        with _reading(path):
            yield from pieces_of(reader(path, how, account), how, account)
        return
    if _is_shard(path):
        yield from read_hdf5(path, how, account)
        return
    with reading(), zipfile.ZipFile(path) as archive:
        names = names_in(archive)
    if is_chunk(path, names):
        yield from list(read_chunk(path, how, before, account))
    else:
        yield read_npz(path, how, account)


def may_continue(path: Path, before: Path | None) -> bool:
    """A shard goes on only from the one whose number is just below its own."""
    if before is None or not _named_as_shard(path):
        return before is not None
    pairs = zip(_with_numbers(before.stem), _with_numbers(path.stem), strict=False)
    old, new = next((pair for pair in pairs if pair[0] != pair[1]), ("", ""))
    follows = not (isinstance(old, int) and isinstance(new, int)) or new == old + 1
    return follows and before.parent == path.parent


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        with reading():
            yield
    except BadDataError:
        if path.is_dir():
            refuse_stand_ins(path)
        raise


def _reader_of(path: Path) -> Reader | None:
    """None for the formats whose rows are in a store's order, and for DreamerV3's."""
    if path.is_dir():
        return _reader_of_folder(path)
    if name := format_by_name(path):
        raise refusal(name)
    if not _is_shard(path):
        with reading(), zipfile.ZipFile(path) as archive:
            refuse_other_zip(archive)
            is_flat = transitions.is_transitions(names_in(archive))
        return transitions.read_npz_transitions if is_flat else None
    with reading(), open_hdf5(path) as file:
        if "step_type" in file:
            return None
        if "episode_0" in file:
            raise refusal("Minari's, but without its metadata.json")
        if hasattr(file.get("data"), "keys"):
            return robomimic.read_robomimic
        return transitions.read_hdf5_transitions if transitions.is_transitions(file) else None


def _reader_of_folder(folder: Path) -> Reader | None:
    return next((reader for holds, reader in _FOLDERS.items() if holds(folder)), None)


def _is_shard(path: Path) -> bool:
    with reading(), path.open("rb") as file:
        start = file.read(len(_HDF5))
        # HDF5 may come after a block of its user's own, such as MATLAB's.
        other = not start.startswith((_ZIP, _HDF5)) and format_by_start(path)
    if other and not (_named_as_shard(path) and load_h5py().is_hdf5(path)):
        raise refusal(other)
    # HDF5's mark may come later in the file, so where there is none the name decides.
    return start == _HDF5 or (_named_as_shard(path) and not start.startswith(_ZIP))


def _named_as_shard(path: Path) -> bool:
    return path.suffix.lower() in _SHARD_SUFFIXES


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    if folder.resolve() in visited:  # Links may form a loop.
        return
    visited.add(folder.resolve())
    if _reader_of_folder(folder):
        yield folder
        return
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
