import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

SHARED = {
    "archive",
    "atomic",
    "batch",
    "children",
    "config",
    "csv_text",
    "errors",
    "kernels",
    "observations",
    "user_code",
    "packing",
    "specs",
    "streams",
    "warp_runtime",
}
MAY_IMPORT = {
    "drqv2/analysis": set(),
    "drqv2/config": set(),
    "drqv2/kernels": set(),
    "drqv2/nn": set(),
    "drqv2/reporting": set(),
    "envs": set(),
    "replay": set(),
    "drqv2/agents": {"nn"},
    "drqv2/training": {"agents", "envs", "replay", "reporting"},
    "scripts": {"analysis", "training", "envs", "replay", "reporting"},
}


def imported_parts(paths):
    for path in paths:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                names = [(prefix + alias.name).split(".") for alias in node.names]
                yield from (name[1] for name in names if name[0] == "drqv2" and name[1:])


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_point_one_way(folder):
    used = set(imported_parts((ROOT / folder).rglob("*.py")))
    assert used and used <= MAY_IMPORT[folder] | SHARED | {Path(folder).name}


def test_shared_modules_import_only_each_other():
    assert set(imported_parts(ROOT.glob("drqv2/[a-z]*.py"))) <= SHARED


def test_importing_opens_no_device_sets_no_variable_and_loads_no_renderer():
    program = """
import importlib, os, pkgutil, sys
import jax  # It sets variables of its own.
before = dict(os.environ)
import drqv2
from tests.support.paths import ROOT
need_more = {"drqv2.envs.rendering.stage", "drqv2.envs.rendering.warp_renderer", "drqv2.kernels.warp_build"}
need_more |= {f"drqv2.replay.reverb.{name}" for name in ("items", "online", "table")}
for module in pkgutil.walk_packages(drqv2.__path__, "drqv2."):
    if module.name not in need_more:
        importlib.import_module(module.name)
assert callable(drqv2.train) and "drqv2.scripts.doctor" in sys.modules
assert dict(os.environ) == before
assert not jax._src.xla_bridge.backends_are_initialized()
heavy = {"warp", "mujoco", "dm_control", "imageio_ffmpeg", "tensorflow", "torch"}
heavy |= {"gymnasium", "h5py", "ray", "wandb"}
assert not heavy & set(sys.modules)
"""
    # An inherited variable would hide that an import sets it.
    subprocess.run([sys.executable, "-c", program], check=True, env={"PATH": os.defpath})
