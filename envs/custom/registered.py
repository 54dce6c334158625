"""Environments that Gymnasium makes from an id."""

import contextlib
import importlib
import re
import sys
from collections.abc import Mapping
from typing import Any

from drqv2.errors import UserError
from drqv2.system.user_code import import_module


def looks_like_id(task: str) -> bool:
    """By a version or a namespace. An id with neither looks like any other name."""
    return re.search(r"-v\d+$|/", task.rpartition(":")[2]) is not None


def names_an_id(task: str) -> bool:
    """`module:Name` may be either a factory or an id that importing the module registers."""
    module, _, name = task.rpartition(":")
    if looks_like_id(task):
        return True
    if not re.fullmatch(r"\w+(\.\w+)*", module) or module.endswith(".py"):
        return False
    return not hasattr(import_module(module), name) and bool(_registered_as(name))


def full_id(name: str) -> str:
    """A task's name for a bare id, with its newest version if it has one. "" if there is none."""
    with contextlib.suppress(ImportError):
        importlib.import_module("gymnasium")
    found = _registered_as(name)
    return found if not found or looks_like_id(found) else f"gymnasium:{found}"


def _registered_as(name: str) -> str:
    registry = getattr(sys.modules.get("gymnasium"), "registry", {})
    specs = [spec for spec in registry.values() if name in (spec.id, spec.id.rpartition("-v")[0])]
    return str(max(specs, key=lambda spec: spec.version or 0).id) if specs else ""


def make_registered(task: str, arguments: Mapping[str, Any]) -> Any:
    """`task` is a Gymnasium id, after `module:` if a module must first register it."""
    try:
        gymnasium = importlib.import_module("gymnasium")
    except ImportError as error:
        raise UserError(
            f'{task} needs Gymnasium. Run `pip install -e ".[gymnasium]"` in the checkout, or '
            "install it in your --env.python."
        ) from error
    module, _, name = task.rpartition(":")
    if module:
        import_module(module)
    try:
        creator = gymnasium.spec(_registered_as(name) or name).entry_point
        if isinstance(creator, str):
            creator = gymnasium.envs.registration.load_env_creator(creator)
        metadata = getattr(creator, "metadata", None)
        drawing = {"render_mode": "rgb_array", **arguments}
        if isinstance(metadata, Mapping):
            draws = "rgb_array" in metadata.get("render_modes", ())
            return gymnasium.make(name, **(drawing if draws else arguments))
        with contextlib.suppress(Exception):  # A function or a wrapper does not say if it draws.
            return gymnasium.make(name, **drawing)
        return gymnasium.make(name, **arguments)
    except gymnasium.error.Error as error:
        raise UserError(
            f"Gymnasium cannot make {name}: {' '.join(str(error).split()):.300}\n"
            f"If a package registers it, write --task=PACKAGE:{name}."
        ) from error
