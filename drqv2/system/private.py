"""The folder of what drqv2 remembers for this user alone. It needs only the standard library."""

import contextlib
import os
from pathlib import Path


def private_folder(name: str) -> Path:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(state, "drqv2", name)


def remember(folder: str, name: str, text: str) -> bool:
    """Returns False if that cannot be written, as in a container with no home."""
    with contextlib.suppress(OSError):
        private_folder(folder).mkdir(0o700, parents=True, exist_ok=True)
        (private_folder(folder) / name).write_text(text, "utf-8")
        return True
    return False
