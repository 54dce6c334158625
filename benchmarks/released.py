"""An earlier version of drqv2, out of git's history."""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1]
RELEASED = "86ffd23"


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


def commit_of(version: str) -> str:
    command = ["git", "-C", str(ROOT), "rev-parse", "--short=7", "--verify", "--end-of-options"]
    found = subprocess.run([*command, f"{version}^{{commit}}"], capture_output=True, text=True)
    if found.returncode:
        sys.exit(f"Git knows no commit {version!r}. A shallow clone needs `git fetch --unshallow`.")
    return found.stdout.strip()


def python_of(checkout: Path, *arguments: str, **variables: str) -> str:
    """Runs Python with that checkout's drqv2, from the present folder. Returns its stdout."""
    everything = os.environ | variables | {"PYTHONPATH": str(checkout)}
    return subprocess.check_output([sys.executable, "-P", *arguments], env=everything, text=True)
