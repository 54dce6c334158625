"""A folder that appears whole or not at all."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from drqv2.errors import UserError
from drqv2.storage.atomic import lock_folder


@contextlib.contextmanager
def staged_folder(destination: Path) -> Iterator[Path]:
    """Gives a hidden folder beside `destination`, which takes that name if the block ends well."""
    target = destination.resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise UserError(f"{destination} exists and is not an empty folder. Choose a new one.")
    if target.is_mount() or target == Path.cwd():
        raise UserError(f"{destination} cannot be replaced. Name a new folder inside it.")
    workshop = target.with_name(f".{target.name}.partial")
    workshop.mkdir(parents=True, exist_ok=True)
    with lock_folder(workshop, f"Another command is writing {destination}. Wait for it."):
        try:
            folder = workshop / "unfinished"
            shutil.rmtree(folder, ignore_errors=True)  # What a killed command left.
            folder.mkdir()
            yield folder
            folder.replace(target)
        finally:
            shutil.rmtree(workshop, ignore_errors=True)


def refuse_nesting(source: Path, destination: Path) -> None:
    if destination.resolve().is_relative_to(source.resolve()):
        raise UserError(
            f"{destination} lies inside {source}, which is only read. Choose a folder outside it."
        )
