"""A hook for MkDocs, which puts every agent's page in the site's menu."""

from pathlib import Path
from typing import Any


def on_config(config: Any) -> None:
    listed = next(part["Agents"] for part in config.nav if "Agents" in part)
    pages = (f"agents/{path.name}" for path in sorted(Path(config.docs_dir).glob("agents/*.md")))
    listed += [page for page in pages if page not in listed]
