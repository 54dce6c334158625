"""Writes a file whole or not at all, and keeps a folder to one writer."""

import contextlib
import fcntl
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from drqv2.errors import UserError

_log = logging.getLogger(__name__)
_SUFFIX = ".partial"


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """The file takes its name only once it is on the disk, so it survives a power cut too."""
    partial = path.with_name(f".{path.name}{_SUFFIX}")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def remove_partial_files(folder: Path) -> None:
    """Clears what a killed writer left."""
    for path in folder.glob(f".*{_SUFFIX}"):
        path.unlink()


def lock_folder(folder: Path, refusal: str) -> BinaryIO:
    """Until the result is closed. The kernel frees the lock when its process ends in any way."""
    lock = (folder / ".lock").open("ab")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        raise UserError(refusal) from None
    except OSError as error:  # Some cluster file systems are mounted without locks.
        _log.warning(f"Cannot lock {folder} ({error.strerror}): run one job in it.")
    return lock
