import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.paths import ROOT

SHARED = {
    "batch",
    "config",
    "errors",
    "kernels",
    "matching",
    "observations",
    "pretrained",
    "sampling",
    "seeds",
    "specs",
    "storage",
    "system",
}
BELOW_TRAINING = {"agents", "envs", "replay", "reporting", "runs"}
RUNNING = BELOW_TRAINING | {"datasets", "evaluation", "training"}
MAY_IMPORT = {
    "drqv2/config": set(),
    "drqv2/kernels": set(),
    "drqv2/nn": set(),
    "drqv2/reporting": set(),
    "drqv2/sampling": set(),
    "drqv2/storage": set(),
    "drqv2/system": set(),
    "envs": set(),
    "replay": set(),
    "drqv2/agents": {"nn"},
    "drqv2/datasets": {"envs", "replay"},
    "drqv2/runs": {"agents", "envs"},
    "drqv2/evaluation": BELOW_TRAINING - {"replay"},
    "drqv2/training": BELOW_TRAINING - {"envs"} | {"evaluation", "nn"},
    "drqv2/analysis": {"agents", "runs", "training"},  # A test of `plot` shows that JAX stays out.
    "drqv2/modes": RUNNING,
    "drqv2/launch": RUNNING | {"analysis", "modes", "nn"},
    "drqv2/doctor": BELOW_TRAINING - {"envs"} | {"analysis", "nn"},
    "drqv2/export": {"agents", "evaluation"},
    "scripts": RUNNING - {"training"} | {"analysis", "doctor", "export", "launch"},
}
SOURCES = [
    path for top in ("drqv2", "envs", "replay", "scripts") for path in (ROOT / top).rglob("*.py")
]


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


def test_only_the_modes_ask_for_the_kind_of_run():
    asks = r"config\.(dataset|simulator|distributed\.actors)\b"
    asking = {p for p in SOURCES if re.search(asks, code_of(p))}
    assert {str(p.relative_to(ROOT)) for p in asking if "modes" not in p.parts} == {
        "drqv2/launch/rules.py"  # It makes the path absolute.
    }
    assert not [path for path in SOURCES if re.search(r"class \w+\(.*\bLoop\b", code_of(path))]


def code_of(path):
    tree = ast.parse(path.read_text())
    nodes = (node for node in ast.walk(tree) if isinstance(node, ast.Attribute | ast.ClassDef))
    return "\n".join(ast.unparse(node).splitlines()[0] for node in nodes)


def test_importing_opens_no_device_sets_no_variable_and_loads_no_renderer():
    program = """
import importlib, os, pkgutil, sys
import jax  # It sets variables of its own.
before = dict(os.environ)
import drqv2
need_more = {f"drqv2.envs.rendering.{name}" for name in ("stage", "tracer", "warp_renderer")}
need_more |= {f"drqv2.envs.device.{name}" for name in ("bridge", "camera", "suite")}
need_more |= {f"drqv2.replay.reverb.{name}" for name in ("items", "online", "table")}
for module in pkgutil.walk_packages(drqv2.__path__, "drqv2."):
    if module.name not in need_more:
        importlib.import_module(module.name)
assert callable(drqv2.train) and "drqv2.scripts.doctor" in sys.modules
assert dict(os.environ) == before
assert not jax._src.xla_bridge.backends_are_initialized()
heavy = {"warp", "mujoco", "dm_control", "imageio_ffmpeg", "tensorflow", "torch"}
heavy |= {"gymnasium", "h5py", "huggingface_hub", "minari", "onnx", "pyarrow", "ray", "wandb"}
heavy |= {"rlax"}
assert not heavy & set(sys.modules)
"""
    # An inherited variable would hide that an import sets it.
    subprocess.run([sys.executable, "-c", program], check=True, env={"PATH": os.defpath})
