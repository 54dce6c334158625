"""Streams other projects' files of episodes into a new store."""

import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from drqv2.datasets.account import Account
from drqv2.datasets.conversion import Reading
from drqv2.datasets.episode import Episode, Piece
from drqv2.datasets.faults import BadDataError, OtherShapesError
from drqv2.datasets.files import (
    find_files,
    is_streamed,
    may_continue,
    read_pieces,
    read_recordings,
    size_of,
)
from drqv2.datasets.formats.recording import Recording, seen_bounds
from drqv2.datasets.staging import refuse_nesting
from drqv2.datasets.writer import new_dataset
from drqv2.errors import UserError

_HEADLESS = "each begins a file in mid-episode, and the file before that is missing"


class Imported(NamedTuple):
    episodes: int
    steps: int
    left_out: list[str]  # Files, each with its cause.
    account: Account


def import_files(
    source: Path,
    destination: Path,
    facts: Mapping[str, Any],
    skip_bad: bool = False,
    prepare: Callable[[Piece], Episode] = lambda piece: piece.rows,
    how: Reading = Reading(),  # noqa: B008
    most_steps: float = math.inf,
) -> Imported:
    """`facts` is the store's `source`. If it has `seen_bounds`, the data decides the actions'."""
    files = find_files(source, total := Account())
    refuse_nesting(source, destination)
    sizes = list(map(size_of, files))
    if facts.get("seen_bounds"):
        how = how._replace(action_bounds=seen_bounds(_recordings(files, how, skip_bad)))

    def prepared(piece: Piece) -> Episode:
        rows = prepare(piece)
        return rows._replace(source={**how.scale(rows.action.shape[1]), **rows.source})

    unlike: list[str] = []
    before: Path | None = None
    left_out, under_way = [], False
    with (
        new_dataset(destination, facts, most_steps) as dataset,
        tqdm(total=sum(sizes), unit="B", unit_scale=True, leave=False, disable=None) as bar,
    ):
        for path, size in zip(files, sizes, strict=True):
            if dataset.is_full:
                break
            under_way, account = under_way and may_continue(path, before), Account()
            try:
                if skip_bad and is_streamed(path):  # Read twice, since no step can be taken back.
                    for piece in read_pieces(path, how, before, Account()):
                        dataset.fitted(prepared(piece))
                for piece in read_pieces(path, how, before, account):
                    dataset.add(prepared(piece), str(path), piece.continues and under_way)
                    account.drop(piece.continues and not under_way, _HEADLESS)
                    under_way = not piece.ends
                    bar.update(int(size * piece.share))
                    if dataset.is_full:
                        break
                before = path
                total.add(account)
            except BadDataError as error:
                if not skip_bad:
                    raise UserError(f"{path}: {error}\n--skip_bad leaves such files out.") from None
                left_out.append(f"{path}: {error}")
                unlike += left_out[-1:] * isinstance(error, OtherShapesError)
                under_way, before = False, None
                bar.update(size)
        if len(left_out) == len(files):
            raise UserError(f"No file in {source} can be imported. The first:\n{left_out[0]}")
        if len(unlike) > len(files) - len(left_out):
            raise UserError(f"{unlike[0]}\nMost files differ from that first one. Move it away.")
    if dataset.is_full:
        total.left_out[f"all after step {dataset.steps:,}"] = "--max_steps says so"
    return Imported(dataset.episodes, dataset.steps, left_out, total)


def _recordings(files: list[Path], how: Reading, skip_bad: bool) -> Iterator[Recording]:
    for path in files:
        try:
            yield from read_recordings(path, how)
        except BadDataError as error:
            if not skip_bad:
                raise UserError(f"{path}: {error}") from None
