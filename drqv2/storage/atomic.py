"""Writes a file whole or not at all, and keeps a folder to one writer."""

import contextlib
import fcntl
import logging
import os
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from drqv2.errors import UserError

_log = logging.getLogger(__name__)
_SUFFIX = ".partial"
_locks: weakref.WeakKeyDictionary[BinaryIO, Path] = (
    weakref.WeakKeyDictionary()
)  # With their folders.


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """The file takes its name only once it is on the disk, so it survives a power cut too."""
    check_still_locked(path)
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


def append(path: Path, data: bytes) -> None:
    check_still_locked(path)
    with path.open("ab") as file:
        file.write(data)


def check_still_locked(path: Path) -> None:
    """Refuses a path in a folder that we locked, if that has since been deleted or replaced."""
    for lock, folder in list(_locks.items()):
        if not lock.closed and path.absolute().is_relative_to(folder):
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                if os.path.samestat(os.fstat(lock.fileno()), (folder / ".lock").stat()):
                    continue
            raise UserError(
                f"{folder} was deleted, moved or replaced while this was writing to it, so nothing "
                "more is written. If you moved it, continue it in its new place."
            )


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
    _locks[lock] = folder.absolute()
    return lock
