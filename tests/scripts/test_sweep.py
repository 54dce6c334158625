import csv
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time

import pytest

from drqv2.launch import sweep
from tests.support.processes import children_of, is_running
from tests.support.runs import DRQV2, TINY, assert_same_run, contents, flags, wait_for_checkpoint

linux = pytest.mark.skipif(sys.platform != "linux", reason="left out: it reads /proc")


@linux
@pytest.mark.full
def test_two_agents_and_two_seeds_are_killed_stopped_continued_and_plotted(drqv2, tmp_path):
    root, settings = tmp_path / "sweep", flags(TINY | {"first_updates": 1, "frames": 1000})
    words = ["sweep", f"--run_dir={root}", "--grid=seed=1,2", "--grid=agent=drqv2,drq", *settings]
    for number, run, status in ((9, "agent=drqv2,seed=2", -9), (15, "agent=drq,seed=1", 75)):
        with subprocess.Popen([*DRQV2, *words, "--parallel=2"]) as process:
            try:
                wait_for_checkpoint(process, root / run, 200)
                children = children_of(process.pid, "sweep_member")
            finally:
                process.send_signal(signal.Signals(number))
        assert process.returncode == status and 1 <= len(children) <= 2
        deadline = time.monotonic() + 60
        while any(map(is_running, children)):
            assert time.monotonic() < deadline
    assert drqv2(*words, "--parallel=2")[0] == 0
    for run in ("agent=drqv2,seed=2", "agent=drq,seed=1"):
        assert "Continuing from frame" in (root / run / "train.log").read_text()
    assert drqv2("train", *settings, "--seed=2", f"--run_dir={tmp_path / 'alone'}")[0] == 0
    assert_same_run(root / "agent=drqv2,seed=2", tmp_path / "alone")

    before = contents(root)
    assert "4 runs, of which 4 are finished" in drqv2(*words)[2] and contents(root) == before
    assert drqv2("plot", root, f"--output={root}.png", f"--table={root}.csv")[0] == 0
    with open(f"{root}.csv") as file:
        rows = [(row["group"], row["seeds"]) for row in csv.DictReader(file)]
    assert sorted(rows) == [("drq", "2"), ("drqv2", "2")]


@pytest.mark.full
def test_a_failure_is_reported_and_the_rest_go_on(drqv2, tmp_path):
    grid = "--grid=task=no_such_module:make,counting"
    settings = flags({k: v for k, v in TINY.items() if k != "task"} | {"frames": 60})
    status, _, err = drqv2("sweep", f"--run_dir={tmp_path}", grid, *settings)
    assert status == 1 and "failed: Cannot import no_such_module" in err
    assert re.search(r"Finished task=counting with a return of \d+ \([12] of 2", err)
    assert "1 of 2 runs failed: task=no_such_module" in err


def test_the_cause_is_found_above_jaxs_footnote(tmp_path):
    log = "Traceback:\njax.errors.TracerError: an if.\nSee the docs.\n---\nFor simplicity, JAX..."
    (tmp_path / "train.log").write_text(log)
    assert sweep._why(sweep.Member(tmp_path, []), 1).startswith("jax.errors.TracerError: an if.")


def test_runs_take_the_gpus_in_turn(drqv2, tmp_path, monkeypatch):
    (tmp_path / "stand_in.py").write_text("import os; print(os.environ['CUDA_VISIBLE_DEVICES'])")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sweep, "_TRAINER", "stand_in")
    monkeypatch.setattr(sweep, "_has_finished", lambda _: True)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-a, 3")
    words = ["--run_dir=s", "--grid=seed=1,2,3", "--task=counting", "--parallel=3"]
    assert drqv2("sweep", *words)[0] == 0
    logs = sorted(tmp_path.glob("s/*/train.log"))
    assert [log.read_text().strip() for log in logs] == ["GPU-a", "3", "GPU-a"]


def test_printed_commands_keep_any_label_as_text(drqv2, tmp_path):
    labels = ["=1+1", "a_b$", "x; touch y", "$(touch z)", "../up", "it's, so"]
    grid = "--grid=label=" + ",".join(f'"{label}"' for label in labels)
    status, out, _ = drqv2("sweep", f"--run_dir={tmp_path}/a b", grid, "--task=counting", "--print")
    echo = shlex.join([sys.executable, "-c", "import json, sys; print(json.dumps(sys.argv[1:]))"])
    script = f'drqv2() {{ {echo} "$@"; }}\n{out}'
    lines = subprocess.check_output(["sh", "-c", script], cwd=tmp_path).splitlines()
    assert status == 0 and not list(tmp_path.iterdir())
    for label, (*words, folder) in zip(labels, map(json.loads, lines), strict=True):
        assert words == ["train", "--task=counting", f"--label={label}"]
        assert os.path.dirname(folder) == f"--run_dir={tmp_path}/a b"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("", "What should vary?"),
        ("--grid=seed", "a flag's name and values"),
        ("--grid=seed=1,,2", "a flag's name and values"),
        ("--grid=seed=1,2 --seed=3", "seed is given twice"),
        ("--grid=seed=1,01", "are the same run"),
        ("--grid=sead=1,2", "Did you mean"),
        ("--grid=seed=1,x", "For seed=x: seed must be"),
        ("--grid=agent=drqv2,sac --agent.shift=2", "For agent=sac"),
        (" ".join(f"--grid={name}=0,1,2,3,4,5" for name in "abcd"), "1,296 runs"),
    ],
)
def test_mistakes_are_refused_before_any_run_starts(words, said, refused, tmp_path):
    assert said in refused("sweep", f"--run_dir={tmp_path}/s", "--task=counting", *words.split())
    assert not list(tmp_path.iterdir())
