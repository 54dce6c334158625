"""Runs this folder's code on another version of drqv2."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.released import checkout_of

ROOT = Path(__file__).parents[2]
_PROGRAM = """
import os, drqv2, {module}
assert drqv2.__file__.startswith(os.getcwd()), f"The wrong version: {{drqv2.__file__}}"
{module}.{function}(*{arguments!r})
"""


def call_under(version, module, function, *arguments):
    """In a new process, which takes drqv2 from `version` and the tests from here."""
    program = _PROGRAM.format(module=module, function=function, arguments=arguments)
    with checkout_of(version) as checkout, tempfile.TemporaryDirectory() as first_on_path:
        Path(first_on_path, "drqv2").symlink_to(checkout / "drqv2")
        variables = os.environ | {"PYTHONPATH": str(ROOT)}
        if subprocess.call([sys.executable, "-c", program], cwd=first_on_path, env=variables):
            sys.exit(f"{module}.{function} failed under {version}.")
