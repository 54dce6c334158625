"""An earlier version of drqv2, out of git's history."""

import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1]
RELEASED = "b8c1016"


@contextlib.contextmanager
def checkout_of(version: str) -> Iterator[Path]:
    """`version` is a commit, or a checkout's folder."""
    if Path(version, "drqv2").is_dir():
        yield Path(version).absolute()
        return
    archive = subprocess.run(["git", "-C", ROOT, "archive", version], capture_output=True)
    if archive.returncode:
        said = archive.stderr.decode().strip()
        sys.exit(f"Cannot export {version}: {said}\nA shallow clone needs `git fetch --unshallow`.")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        yield Path(folder)
