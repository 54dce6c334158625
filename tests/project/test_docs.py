import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import drqv2
from drqv2.agents.registry import AGENTS
from tests.support.agents import OFFLINE
from tests.support.paths import ROOT
from tests.support.runs import TINY, flags, frames_of, wait_for_checkpoint


def documented(page, skipped=0):
    """Each setting's values in `paper` and in `quick`, which come after `skipped` columns."""
    text = (ROOT / f"docs/{page}.md").read_text()
    text = text if page == "settings" else text.split("## Settings")[1].split("\n## ")[0]
    rows = re.findall(rf"^\| `(.+?)` \|{'[^|]*[|]' * skipped}(.*?)\|(.*?)\|", text, re.M)
    return {name: (paper.strip(), quick.strip() or paper.strip()) for name, paper, quick in rows}


@pytest.mark.parametrize(
    ("agent", "changes"),
    [(name, {}) for name in AGENTS] + [(name, {"observation": "pixels"}) for name in OFFLINE],
)
def test_the_pages_have_each_setting_with_its_values(agent, changes):
    cells = documented("settings") | documented("re3") | documented(agent, 2 if changes else 0)
    cells["agent.name"] = (agent, agent)
    del cells["agent"]
    for column, preset in enumerate(("paper", "quick")):
        config = drqv2.make_config({"agent": agent, "preset": preset} | changes)
        settings = list(config.walk())
        unused = ("env.image_size", "re3.channels") if config.observation == "state" else ()
        assert cells.keys() == {setting.name for setting in settings}
        for name, _, value, _ in settings:
            if name not in ("renderer", *unused):
                assert cells[name][column].replace(",", "") == str(value).lower(), name


def test_links_between_pages_lead_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    links = [
        (p, *m) for p in pages for m in re.findall(r"\]\(([\w./]*)#?([\w-]*)\)", p.read_text())
    ]
    assert len(links) > 10
    for page, file, anchor in links:
        target = page.parent / file if file else page
        assert target.exists(), (page, file)
        if anchor:
            headings = re.findall(r"# (.+)", target.read_text().lower())
            assert anchor in [heading.replace(" ", "-") for heading in headings], (page, anchor)


@pytest.mark.slow
def test_the_slurm_script_requeues_after_a_signal(tmp_path):
    script = re.findall(
        r"#!/bin/bash.*?(?=```)", (ROOT / "docs/guides/resuming.md").read_text(), re.S
    )[0]
    script = script.replace("--task=cheetah_run", " ".join(flags(TINY | {"frames": 10**6})))
    stand_in = 'scontrol() { echo "scontrol $*"; }\n'
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "SLURM_JOB_ID": "7"}
    command = ["bash", "-c", stand_in + script]
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE) as job:
        try:
            wait_for_checkpoint(job, tmp_path / "runs/cheetah_1", 100)
        finally:
            job.send_signal(signal.SIGUSR1)
        assert job.communicate(timeout=120)[0] == b"scontrol requeue 7\n"
    assert frames_of(tmp_path / "runs/cheetah_1", "state")[-1] >= 100


def blocks(page, language):
    text = (ROOT / page).read_text()
    text = text.split("## From an idea")[1].split("\n## ")[0] if page == "README.md" else text
    return "".join(re.findall(rf"```{language}\n(.*?)```", text, re.S))


SMALL = {"frames": 200, "seed_frames": 80, "eval_episodes": 1, "eval_max_frames": 24}
SMALL |= {"video_size": 0, "agent.batch_size": 4, "agent.hidden_size": 8}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pages", "made"),
    [
        (["README.md"], {"runs/idea/*/eval.csv": 4, "idea.pdf": 1, "idea.tex": 1}),
        (["docs/guides/custom-environment.md"], {"runs/*/eval.csv": 2}),
        (["docs/guides/custom-agent.md"], {"runs/*/eval.csv": 2}),
        (
            ["docs/guides/offline.md"],
            {"runs/*/eval.csv": 4, "demos/store.json": 1, "offline.pdf": 1},
        ),
        (
            ["docs/guides/sweeps.md", "docs/guides/plotting.md"],
            {"runs/*/*/eval.csv": 4, "*.pdf": 2, "*.png": 1},
        ),
    ],
)
def test_the_docs_commands_work_at_a_small_size(pages, made, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    script = "".join(blocks(page, "sh") for page in pages)
    script = re.sub(r"seed=1,2[\d,]+", "seed=1,2", script).replace("=500000", "=200")
    small = " ".join(flags(SMALL))
    offline = re.sub(r"--frames=\d+ --seed_frames=\d+", "--updates=20", small)
    shrink = f"""drqv2() {{
        case $* in
            train*--dataset*) command drqv2 "$@" {offline};;
            train*|sweep*) command drqv2 "$@" {small};;
            *) command drqv2 "$@";;
        esac
    }}\n"""
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    subprocess.run(["bash", "-ec", shrink + script], cwd=tmp_path, env=environment, check=True)
    assert {pattern: len(list(tmp_path.glob(pattern))) for pattern in made} == made


@pytest.mark.slow
@pytest.mark.gl
def test_the_api_pages_programs_work_at_a_small_size(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small = {name: value for name, value in SMALL.items() if "batch" not in name}
    program = blocks("docs/reference/api.md", "python").replace(
        "g(settings)", f"g(settings | {small})"
    )
    exec(program, names := {})
    assert names["timestep"].last() and names["transition"].action.shape == (64, 1)
