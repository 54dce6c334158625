import os
import re
import runpy
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import drqv2
from benchmarks import figures
from drqv2.agents.registry import AGENTS
from drqv2.config.flags import flag_name
from tests.support.paths import ROOT
from tests.support.runs import TINY, flags, frames_of, wait_for_checkpoint


def test_the_generated_tables_are_up_to_date():
    pages = runpy.run_path(str(ROOT / "docs/generate_tables.py"))["pages"]()
    stale = [path.name for path, text in pages.items() if path.read_text() != text]
    assert not stale, "Run `make docs`."
    for name, kind in AGENTS.items():
        text = pages[ROOT / f"docs/agents/{name}.md"] + pages[ROOT / "docs/reference/settings.md"]
        names = {flag_name(s.name) for s in drqv2.Config(agent=kind.config_class()).walk()}
        text += pages[ROOT / "docs/agents/re3.md"]
        assert names <= set(re.findall(r"`([\w.]+)`", text))
    assert "`agent.learning_rate` 0.0001 (0.0007)" in pages[ROOT / "docs/agents/drqv2.md"]


def test_the_site_builds_with_no_broken_link(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "-d", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True)
    menu = (tmp_path / "index.html").read_text()
    assert all(f'href="agents/{name}/"' in menu for name in AGENTS)


def test_links_from_outside_the_site_lead_somewhere():
    pages = [ROOT / name for name in ("README.md", "CONTRIBUTING.md", "benchmarks/README.md")]
    pages.append(ROOT / "CHANGELOG.md")
    pattern = r"\]\(([\w./-]*)#?([\w-]*)\)"
    links = [(page, *found) for page in pages for found in re.findall(pattern, page.read_text())]
    assert len(links) > 10
    for page, file, anchor in links:
        target = page.parent / file if file else page
        assert target.exists(), (page, file)
        if anchor:
            headings = re.findall(r"# (.+)", re.sub(r"[^\w\s#-]", "", target.read_text().lower()))
            assert anchor in [heading.replace(" ", "-") for heading in headings], (page, anchor)


def test_files_that_the_pages_name_exist():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), ROOT / "benchmarks/README.md"]
    pattern = r"`((?:drqv2|examples|benchmarks|tests)/[a-z_0-9/.]+)`"
    named = {name for page in pages for name in re.findall(pattern, page.read_text())}
    assert len(named) > 20 and [name for name in named if not (ROOT / name).exists()] == []


def test_the_figures_are_drawn_from_the_results(tmp_path):
    figures.main(tmp_path)
    drawn = {path.name for path in tmp_path.iterdir()}
    pages = "".join((ROOT / f"docs/{name}.md").read_text() for name in ("results", "speed"))
    assert drawn and all(f"images/{name}" in pages for name in drawn)


@pytest.mark.full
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
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


SMALL = {"frames": 200, "seed_frames": 80, "eval_episodes": 1, "eval_max_frames": 24}
SMALL |= {"video_size": 0, "agent.batch_size": 4, "agent.hidden_size": 8}


@pytest.mark.full
@pytest.mark.parametrize(
    ("pages", "made"),
    [
        (["docs/tutorial.md"], {"runs/seeds/*/eval.csv": 4, "*.png": 2, "cartpole.gif": 1}),
        (["docs/agents/pets.md"], {"runs/*/eval.csv": 3}),
        (["docs/guides/encoders.md"], {"runs/*/eval.csv": 2}),
        (["docs/guides/sampling.md"], {"runs/*/eval.csv": 2}),
        (["docs/guides/seeds.md"], {"runs/sac/*/eval.csv": 3, "sac.png": 1}),
        (["docs/guides/device.md"], {"runs/*/eval.csv": 2}),
        (["docs/guides/doctor.md"], {"runs/ill/doctor.png": 1}),
        (["docs/guides/robot.md"], {"runs/*/metrics.csv": 2, "arm.onnx": 1, "success.npz": 1}),
        (["docs/guides/skills.md", "docs/agents/qc_fql.md"], {"runs/*/eval.csv": 4}),
        (["docs/guides/export.md"], {"policy.*": 2}),
        (["docs/guides/generalization.md"], {"runs/*/*/eval.csv": 4, "shifts.png": 1, "*.gif": 1}),
        (["docs/guides/custom-environment.md"], {"runs/*/eval.csv": 3}),
        (["docs/guides/custom-agent.md"], {"runs/*/eval.csv": 3}),
        (
            ["docs/guides/offline.md"],
            {"runs/*/eval.csv": 6, "demos/store.json": 1, "offline.pdf": 1},
        ),
        (
            ["docs/guides/sweeps.md", "docs/guides/plotting.md"],
            {"runs/*/*/eval.csv": 8, "*.pdf": 3, "*.png": 1, "idea.tex": 1},
        ),
    ],
)
def test_the_docs_commands_work_at_a_small_size(pages, made, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for program in blocks(pages[0], "python"):
        if name := re.match(r"# (\w+\.py)", program):
            (tmp_path / name[1]).write_text(program)
    script = "".join(block for page in pages for block in blocks(page, "sh"))
    script = re.sub(r"seed=1,2[\d,]+", "seed=1,2", script).replace("=500000", "=200")
    small = " ".join(flags(SMALL))
    offline = re.sub(r"--frames=\d+ --seed_frames=\d+", "--updates=20", small)
    shrink = f"""drqv2() {{
        case $* in
            train*--dataset*) command drqv2 "$@" {offline};;
            *offline_updates*) command drqv2 "$@" {small} --offline_updates=20;;
            *simulator=device*) command drqv2 "$@" {small} --num_envs=4;;
            *agent=pets*) command drqv2 "$@" {small} --agent.candidates=60 --agent.horizon=3;;
            train*|sweep*) command drqv2 "$@" {small};;
            *) command drqv2 "$@";;
        esac
    }}\n"""
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    subprocess.run(["bash", "-ec", shrink + script], cwd=tmp_path, env=environment, check=True)
    assert {pattern: len(list(tmp_path.glob(pattern))) for pattern in made} == made


@pytest.mark.full
@pytest.mark.gl
def test_the_api_pages_programs_work_at_a_small_size(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small = {name: value for name, value in SMALL.items() if "batch" not in name}
    program = "".join(blocks("docs/reference/api.md", "python")).replace(
        "g(settings)", f"g(settings | {small})"
    )
    exec(program, names := {})
    assert names["timestep"].last() and names["transition"].action.shape == (64, 1)
