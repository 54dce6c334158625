"""What a run records of the software and the machine, and what it says when they change."""

import contextlib
import importlib.metadata
import logging
import platform
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

import drqv2
from drqv2.config.schema import Config
from drqv2.envs.custom.foreign import versions_in
from drqv2.kernels import library
from drqv2.runs import code

_log = logging.getLogger(__name__)
NO_RENDERER = "none: the run does not evaluate"
_SIMULATORS = ("mujoco", "dm_control", "gymnasium")
_PACKAGES = (
    "jax",
    "jaxlib",
    "dm-haiku",
    "optax",
    "numpy",
    "mujoco",
    "mujoco-warp",
    "warp-lang",
    "dm_control",
    "dm-reverb",
    "gymnasium",
    "ray",
)


def describe_device() -> str:
    device = jax.local_devices()[0]
    return "cpu" if device.platform == "cpu" else f"{device.platform}: {device.device_kind}"


def describe_kernels(config: Config) -> str:
    """Either "tuned" or "xla". The first call on a machine builds the tuned ones."""
    with library.xla_only(config.xla_only):
        return "tuned" if library.in_use() else "xla"


def as_trained(config: Config, recorded: Mapping[str, Any]) -> Config:
    """With the kernels that a run on a CPU last had, so that its policy gives the same actions."""
    if recorded.get("device") == "cpu" and _kernels(recorded).endswith("xla"):
        return config.updated({"kernels": "xla"})
    return config


def _kernels(recorded: Mapping[str, Any]) -> str:
    return str(recorded.get("kernels", "xla"))  # Runs from before the tuned ones have no record.


def package_versions(simulators_python: str = "") -> dict[str, str]:
    versions = {"python": platform.python_version(), "drqv2": drqv2.__version__}
    for name in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    if simulators_python:
        ours = {name: number for name, number in versions.items() if name not in _SIMULATORS}
        return ours | versions_in(simulators_python, _SIMULATORS)
    return versions


def gather(renderer: str, config: Config) -> dict[str, Any]:
    return {
        "renderer": renderer,
        "device": describe_device(),
        "kernels": describe_kernels(config),
        "git_commit": _git_commit(),
        "versions": package_versions(config.env.python),
        "sources": code.source_hashes(config),
        "commits": code.users_commits(config),
    }


def report_changes(recorded: Mapping[str, Any], renderer: str, config: Config) -> None:
    """Warns of whatever makes the observations differ from those that the run has seen."""
    report_changed_sources(recorded, config)
    if NO_RENDERER in (recorded.get("renderer"), renderer):
        return
    before = {"renderer": recorded.get("renderer"), **recorded.get("versions", {})}
    now = {"renderer": renderer, **package_versions(config.env.python)}
    for name in ("renderer", "mujoco", "dm_control", *(["mujoco-warp"] * ("warp" in renderer))):
        if before.get(name) != now.get(name):
            _log.warning(
                f"The run began with {name} '{before.get(name)}', and this is '{now.get(name)}'. "
                "Its observations may differ, and so its returns."
            )


def report_changed_sources(
    recorded: Mapping[str, Any], config: Config, with_task: bool = True
) -> None:
    for module in changed_sources(recorded, config, with_task):
        _log.warning(
            f"The source of {module} has changed since the run last trained. "
            "To train the new code from the start, use another --run_dir."
        )


def changed_sources(
    recorded: Mapping[str, Any], config: Config, with_task: bool = True
) -> dict[str, str]:
    before = recorded.get("sources", {})
    now = code.source_hashes(config, with_task) if before else {}
    return {module: x for module, x in now.items() if not before.get(module, x).endswith(x)}


def continued(recorded: Mapping[str, Any], config: Config) -> dict[str, Any]:
    """The record of the kernels, and of a module's hash, has each in turn, joined by +."""
    before, now = _kernels(recorded), describe_kernels(config)
    if not before.endswith(now):
        last = before.split("+")[-1]
        _log.info(f"The kernels change from {last} to {now}, and so does the rounding.")
        recorded = {**recorded, "kernels": f"{before}+{now}"}
    changed = changed_sources(recorded, config)
    longer = {module: f"{recorded['sources'][module]}+{new}" for module, new in changed.items()}
    return {**recorded, "sources": recorded["sources"] | longer} if longer else dict(recorded)


def _git_commit() -> str | None:
    """Of drqv2's own checkout. An installed copy has none."""
    root = Path(drqv2.__file__).parent.parent
    return code.commit_at(root) if (root / ".git").exists() else None
