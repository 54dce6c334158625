"""tests/data/run_v1 was written by format version 1. Never write it again: add a run_v2."""

import json
import shutil
from pathlib import Path

import numpy as np

from drqv2.replay.sampler import Sampler
from drqv2.replay.store import Store
from drqv2.specs import BatchSpec
from tests.runs import table

STORED = Path(__file__).parent / "data/run_v1"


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
        before, after = table(STORED, name), table(folder, name)
        assert after[: len(before)] == before and len(after) > len(before)
    # New weights would start again from a Q of about 0.
    before, after = (float(row["q1"]) for row in table(folder, "metrics")[-2:])
    assert after > 0.8 * before > 50
