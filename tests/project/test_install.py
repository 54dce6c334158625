"""As users install it: not from the checkout, and beside folders named like ours."""

import json
import re
import shutil
import subprocess
import sys
import sysconfig

import imageio.v2 as imageio
import numpy as np
import pytest

from tests.support.paths import ROOT
from tests.support.runs import TINY, flags, table
from tests.support.tiers import with_a_few


def run(*command, cwd=None):
    return subprocess.check_output([str(word) for word in command], cwd=cwd, text=True)


def installed(source, folder):
    clone, venv = folder / "clone", folder / "venv"
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, clone / name, follow_symlinks=False)
    if source == "wheel":
        run(sys.executable, "-m", "build", clone)  # By way of the sdist.
        target = next(clone.glob("dist/*.whl"))
    else:
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for step in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "test"]):
            run("git", *step, cwd=clone)
        target = f"git+{clone.as_uri()}"
    run(sys.executable, "-m", "venv", venv)
    run(venv / "bin/pip", "install", "-q", "--no-deps", target)
    site = next(venv.glob("lib/python*/site-packages"))
    assert not {"envs", "replay", "scripts", "tests"} & {path.name for path in site.iterdir()}
    # The dependencies come from the test's own environment, but not its editable drqv2.
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return venv


@pytest.mark.full
def test_the_examples_and_the_plot_work_in_an_installed_copy(tmp_path):
    venv, project = installed("wheel", tmp_path), shutil.copytree(ROOT / "examples", tmp_path / "a")
    python = venv / "bin/python"
    before, after = re.findall(r"\d\.\d+", run(python, "own_loop.py", cwd=project))
    assert float(after) < float(before) / 100
    assert " the goal." in run(python, "own_environment.py", 600, cwd=project)
    run(python, "auxiliary_loss.py", 4400, cwd=project)
    (folder,) = project.glob("runs/*Inverse*")
    assert 0 < float(table(folder, "metrics")[-1]["inverse_loss"]) < 2
    assert len((project / "auxiliary_loss.py").read_text().splitlines()) < 80
    run(venv / "bin/drqv2", "plot", "runs", "--output=out.svg", "--published", cwd=project)
    assert ", published (" in (project / "out.svg").read_text()


@pytest.mark.parametrize("source", with_a_few(["wheel", "git"], slow=["wheel"]))
def test_an_installed_copy_trains_evaluates_and_films(source, tmp_path):
    venv, project = installed(source, tmp_path), tmp_path / "project"
    for name in ("envs", "scripts", "replay"):
        (project / name).mkdir(parents=True)
        (project / name / "__init__.py").write_text("raise RuntimeError('the user has their own')")
    settings = TINY | {"task": "cartpole_swingup", "preset": "quick", "eval_episodes": 0}
    settings["env.action_repeat"] = 8
    module = [venv / "bin/python", "-m", "drqv2.scripts.train"]
    run(*module, *flags(settings), "--run_dir=run", cwd=project)
    recorded = json.loads((project / "run/config.json").read_text())["provenance"]
    assert (recorded["git_commit"], recorded["kernels"]) == (None, "tuned")
    command = venv / "bin/drqv2"
    score = run(command, "evaluate", "--run_dir=run", "--episodes=1", "--json", cwd=project)
    assert json.loads(score)["frame"] == 400
    run(command, "video", "--run_dir=run", "--output=out.mp4", "--size=64", cwd=project)
    frames = np.array(imageio.mimread(project / "out.mp4"))
    assert frames.shape == (126, 64, 64, 3) and frames[0].std() > 10
