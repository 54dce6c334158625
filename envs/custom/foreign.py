"""A user's simulator in another Python, which needs only that simulator and NumPy."""

import functools
import json
import os
import subprocess
from collections.abc import Collection
from pathlib import Path
from typing import Any

import drqv2
from drqv2.envs.custom.simulator import Description
from drqv2.envs.link import Link
from drqv2.errors import UserError
from drqv2.system.child import Child
from drqv2.system.processes import ONE_THREAD, users_variables

_OLDEST = [3, 10]
# It sees our package, and none of the others that are installed beside it.
_MAIN = """
import importlib.util, sys
spec = importlib.util.spec_from_file_location("drqv2", {!r})
sys.modules["drqv2"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["drqv2"])
from drqv2.envs.custom.simulator import main
main()
"""
_SURVEY = """
import importlib.metadata, json, sys
found = {each.metadata["Name"] or "": each.version for each in importlib.metadata.distributions()}
print(json.dumps([sys.version_info[:2], found]))
"""


class ForeignSimulator:
    """Has the methods of a Simulator."""

    def __init__(self, python: str, timeout: int, *recipe: Any) -> None:
        versions_in(python, ())  # It refuses one that cannot serve.
        command = [python, "-c", _MAIN.format(drqv2.__file__)]
        # It keeps the terminal's input, since a reset may ask the person to press Enter.
        child = Child(command, ONE_THREAD | users_variables(), stdin=None)
        self._link = Link(f"The environment in {python}", child, timeout)
        try:
            self.description: Description = self._call("make", *recipe)
        except BaseException:
            self.close()
            raise

    def reset(self, seed: int | None) -> Any:
        return self._call("reset", seed)

    def step(self, action: Any) -> Any:
        return self._call("step", action)

    def render(self, size: int) -> Any:
        return self._call("render", size)

    def judge_goals(self, achieved: Any, desired: Any) -> Any:
        return self._call("judge_goals", achieved, desired)

    def close(self) -> None:
        self._link.close(tidy=True)

    def _call(self, method: str, *arguments: Any) -> Any:
        self._link.send(method, *arguments)
        return self._link.receive()


def versions_in(python: str, packages: Collection[str]) -> dict[str, str]:
    """Of those `packages` that it has."""
    found = _survey(python)
    return {name: found[_plain(name)] for name in packages if _plain(name) in found}


@functools.cache
def _survey(python: str) -> dict[str, str]:
    remedy = "Give --env.python an interpreter such as ENV/bin/python."
    if not (Path(python).is_file() and os.access(python, os.X_OK)):
        raise UserError(f"There is no program at {python}. {remedy}")
    try:
        command, variables = [python, "-c", _SURVEY], users_variables()
        output = subprocess.run(command, env=variables, capture_output=True, timeout=120).stdout
        version, packages = json.loads(output.splitlines()[-1])
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        version, packages = [], {}
    if version < _OLDEST:
        raise UserError(f"{python} is not Python 3.10 or newer. {remedy}")
    versions = {_plain(name): number for name, number in packages.items()}
    if "numpy" not in versions:
        raise UserError(f"{python} lacks NumPy. Install it there, with your simulator.")
    return versions


def _plain(package: str) -> str:
    return package.lower().replace("_", "-")
