"""Trained policies that come with drqv2. Each folder is a run's config and its last policy."""

from pathlib import Path

from drqv2.errors import unknown_name

_PREFIX = "pretrained:"


def folder_of(run_dir: str) -> str:
    """That of pretrained:NAME. Any other stays as it is."""
    if not run_dir.startswith(_PREFIX) or Path(run_dir).exists():
        return run_dir
    known = {x.parent.name: x.parent for x in Path(__file__).parent.glob("*/config.json")}
    if (name := run_dir.removeprefix(_PREFIX)) not in known:
        raise unknown_name("pretrained policy", name, known)
    return str(known[name])
