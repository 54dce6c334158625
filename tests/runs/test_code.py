"""A run knows its code."""

import json
import subprocess
import sys

import pytest

import drqv2 as package
from drqv2.runs import code
from drqv2.system import sources
from tests.support.runs import train_on_states

TASK = """
from tests.support.small_tasks import Point
from . import rewards
class Arm(Point):
    gain = rewards.GAIN
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "lab").mkdir()
    for name, text in {"arm": TASK, "rewards": "GAIN = 1\n", "unused": "X = 1\n"}.items():
        (tmp_path / f"lab/{name}.py").write_text(text)
    git = "git", "-c", "user.name=a", "-c", "user.email=a@example.com"
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "First"]):
        subprocess.run([*git, *words], check=True)
    yield subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    for name in [name for name in sys.modules if name.partition(".")[0] == "lab"]:
        del sys.modules[name]


def test_it_keeps_the_users_modules_and_notices_a_change_in_any(project, drqv2, tmp_path):
    run = train_on_states("runs/a", "lab.arm:Arm", {"frames": 40})
    assert json.loads((run / "config.json").read_text())["provenance"]["commits"] == {
        "lab.arm": project
    }
    assert {x.name: x.read_text() for x in run.glob("code/lab/*")} == {
        "arm.py": TASK,
        "rewards.py": "GAIN = 1\n",
    }
    assert "source of" not in drqv2("train", "--config=runs/a/config.json", "--run_dir=same")[2]

    (tmp_path / "lab/rewards.py").write_text("GAIN = -1\n")
    said = drqv2("train", "--config=runs/a/config.json", "--run_dir=runs/b", "--seed=2")[2]
    assert "The source of lab.rewards is not that which runs/a/config.json trained with" in said
    assert drqv2("plot", "runs")[1].count("sac, source of lab.rewards=") == 2
    assert "lab.rewards has changed" in drqv2("train", "--run_dir=runs/a", "--frames=50")[2]
    assert (run / "code/lab/rewards.py").read_text() == "GAIN = -1\n"
    assert [x.read_text() for x in run.glob("code/lab/rewards.*.py")] == ["GAIN = 1\n"]


@pytest.mark.parametrize(
    ("module", "old", "new", "agents"),
    [
        ("online.sac", "log_prob - q).mean()", "log_prob - q).sum()", {"sac", "drq", "gail+sac"}),
        ("online.sac", '"""', '"""Reworded. ', set()),
        ("online.sac", "\nclass State", "\n# A remark.\nclass State", set()),
        ("parts.steps", "import jax\n", "import jax, os\n", {"sac", "drq", "gail+sac", "drqv2"}),
    ],
)
def test_an_edit_of_ours_marks_the_agents_that_use_it(
    module, old, new, agents, tmp_path, monkeypatch
):
    names = "sac", "drq", "gail+sac", "drqv2"
    configs = {name: package.Config(agent=package.AgentConfig(name=name)) for name in names}
    before = {name: code.source_hashes(config) for name, config in configs.items()}
    text = sources.file_of(module := f"drqv2.agents.{module}").read_text()
    (edited := tmp_path / "edited.py").write_text(text.replace(old, new, 1))
    assert edited.read_text() != text
    monkeypatch.setattr(sys.modules[module], "__file__", str(edited))
    assert {name for name in names if code.source_hashes(configs[name]) != before[name]} == agents
