"""The runs in tests/data were written by releases. Never write them again: add a _v3."""

import json
import shutil
import subprocess

import numpy as np
import pytest

from drqv2.replay.sampler import Sampler
from drqv2.replay.store.reading import Store
from drqv2.specs import BatchSpec
from tests.compat import packing, snapshot
from tests.compat.short_runs import last_checkpoint
from tests.compat.snapshot import DATA
from tests.support.runs import DRQV2, contents, table

STORED = DATA / "run_v1"


def assert_grew(stored, folder, log):
    """The old rows stay, and are empty in the columns that are newer."""
    before, after = table(stored, log), table(folder, log)
    kept = [{name: cell for name, cell in row.items() if cell is not None} for row in after]
    assert kept[: len(before)] == before and len(after) > len(before), log


def test_its_replay_reads_back(drqv2):
    assert drqv2("dataset", "verify", STORED)[0] == 0
    info = json.loads(drqv2("dataset", "info", STORED, "--json")[1])
    assert (info["steps"], info["episodes"]) == (1100, len(table(STORED, "train")) + 1)
    store = Store(STORED / "replay")
    batch = Sampler(store, BatchSpec(5000, 1), 1, 1100, seed=0).sample(0, 1100)
    counts = batch.frames["pixels"][:, :, 0, 0, 0]
    np.testing.assert_array_equal(counts[:, 1], counts[:, 0] + 1)
    np.testing.assert_array_equal(counts[:, 1], batch.reward[:, 0])


def test_it_evaluates_and_continues(drqv2, tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "run")
    report = json.loads(drqv2("evaluate", f"--run_dir={folder}", "--episodes=2", "--json")[1])
    assert report["mean_return"] == float(table(STORED, "eval")[-1]["episode_reward"])
    status, _, err = drqv2("train", f"--run_dir={folder}", "--frames=1200")
    assert status == 0 and "Continuing from frame 1100" in err and "truncated" not in err
    for name in ("train", "metrics", "eval"):
        assert_grew(STORED, folder, name)
    # New weights would start again from a Q of about 0.
    before, after = (float(row["q1"]) for row in table(folder, "metrics")[-2:])
    assert after > 0.8 * before > 50


@pytest.mark.parametrize(
    ("name", "chunks", "steps"), [("re3_v1", 3, 200), ("actors_v1", 3, 300), ("dataset_v1", 1, 132)]
)
def test_each_store_verifies(name, chunks, steps, drqv2):
    assert drqv2("dataset", "verify", DATA / name)[:2] == (0, f"{chunks} chunks are sound.\n")
    assert json.loads(drqv2("dataset", "info", DATA / name, "--json")[1])["steps"] == steps


@pytest.mark.parametrize("name", snapshot.STORED_RUNS[1:])
def test_each_run_evaluates_with_no_actors_and_no_dataset(name, drqv2, tmp_path):
    folder = shutil.copytree(DATA / name, tmp_path / "run")
    if name == "device_v2":  # It names code, so it needs the changelog's upgrade step.
        drqv2("trust", folder)
    report = json.loads(drqv2("evaluate", f"--run_dir={folder}", "--episodes=2", "--json")[1])
    last = table(folder, "eval")[-1]
    assert report["frame"] == int(last["frame"])
    if name != "device_v2":  # The device plays other starts than the host.
        assert report["mean_return"] == float(last["episode_reward"])


def test_each_policy_takes_the_actions_that_it_took():
    now = snapshot.actions()
    for name, steps in packing.read("actions").items():
        found = [now[name][step] for step in steps]
        np.testing.assert_allclose(found, list(steps.values()), atol=1e-4, err_msg=name)


def assert_continued(stored, folder, logs):
    """Returns the arrays before and after."""
    for name in logs:
        assert_grew(stored, folder, name)
    (first, before), (last, after) = (last_checkpoint(run, "state") for run in (stored, folder))
    # A new state would count from 0.
    (count,) = (name for name in before if "critic_optimizer" in name and name.endswith("count"))
    assert after[count] == last["updates"] > first["updates"] == before[count]
    return before, after


def test_the_re3_run_continues_with_its_encoder_and_its_moments(drqv2, tmp_path):
    folder = shutil.copytree(DATA / "re3_v1", tmp_path / "run")
    status, _, err = drqv2("train", f"--run_dir={folder}", "--frames=250")
    assert status == 0 and "Continuing from frame 200" in err and "truncated" not in err
    before, after = assert_continued(DATA / "re3_v1", folder, ("train", "metrics", "eval"))
    assert after["agent/distances/samples"] > before["agent/distances/samples"]
    distances = [float(row["re3_distance"]) for row in table(folder, "metrics")[-2:]]
    assert distances[1] == pytest.approx(distances[0], rel=0.5)


def test_the_offline_run_continues_once_it_is_told_where_its_data_lies(drqv2, refused, tmp_path):
    folder = shutil.copytree(DATA / "offline_v1", tmp_path / "run")
    command, data = ("train", f"--run_dir={folder}", "--updates=250"), contents(DATA / "dataset_v1")
    assert "/data/dataset_v1" in refused(*command)
    assert "does not hold the steps" in refused(*command, f"--dataset={DATA / 'actors_v1'}")
    status, _, err = drqv2(*command, f"--dataset={DATA / 'dataset_v1'}")
    assert status == 0 and "Continuing from update 200" in err
    assert_continued(DATA / "offline_v1", folder, ("metrics", "eval"))
    assert contents(DATA / "dataset_v1") == data


@pytest.mark.parametrize("name", snapshot.STORED_V2)
def test_each_run_of_the_second_release_continues(name, drqv2, tmp_path):
    folder = shutil.copytree(DATA / name, tmp_path / "run")
    if name == "device_v2":
        drqv2("trust", folder)
    offline = ["--updates=20", f"--dataset={DATA / 'dataset_v2'}"]
    longer = offline if "offline" in name else ["--frames=80"]
    status, _, err = drqv2("train", f"--run_dir={folder}", *longer)
    assert status == 0 and "Continuing from" in err, err
    assert_grew(DATA / name, folder, "eval")
    (first, before), (last, after) = (
        last_checkpoint(run, "state") for run in (DATA / name, folder)
    )
    counts = [key for key in before if "optimizer" in key and key.endswith("count")]
    assert max(after[key] for key in counts) >= last["updates"] > first["updates"] > 0


@pytest.mark.parametrize("name", snapshot.STORED_RUNS)
def test_each_run_is_plotted_with_its_last_return(name, drqv2, tmp_path):
    status, _, err = drqv2("plot", DATA / name, f"--table={tmp_path}/scores.csv")
    assert status == 0, err
    last = float(table(DATA / name, "eval")[-1]["episode_reward"])
    assert float(table(tmp_path, "scores")[0]["mean"]) == pytest.approx(last, abs=0.1)


@pytest.mark.ray
def test_the_actors_run_continues(drqv2, tmp_path):
    folder = shutil.copytree(DATA / "actors_v1", tmp_path / "run")
    command = [*DRQV2, "train", f"--run_dir={folder}", "--frames=500"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0 and "Continuing from frame 300" in done.stderr, done.stderr
    assert "Actors: 2" in done.stderr
    assert_continued(DATA / "actors_v1", folder, ("train", "metrics", "eval"))
    assert drqv2("dataset", "verify", folder)[0] == 0
    assert json.loads(drqv2("dataset", "info", folder, "--json")[1])["steps"] == 500
