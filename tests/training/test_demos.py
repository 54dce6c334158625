import contextlib
import shutil

import numpy as np
import pytest

import drqv2 as package
from drqv2.launch.assembly import bare_loop
from drqv2.replay.store.manifest import Manifest
from drqv2.replay.store.writer import StoreWriter
from drqv2.specs import ArraySpec
from tests.support import runs
from tests.support.runs import TINY, contents, flags, signal_at

MARK = -7.0  # A reward that the counting task never gives.


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    folder, source = tmp_path_factory.mktemp("demos"), {"task": "counting", "action_repeat": 2}
    manifest = Manifest({"pixels": ArraySpec((16, 16, 3), "uint8")}, 2, source)
    with contextlib.closing(StoreWriter(folder, manifest)) as store:
        store.add_reset(0, {"pixels": np.zeros((16, 16, 3), np.uint8)})
        for step in range(1, 51):
            seen = {"pixels": np.full((16, 16, 3), step, np.uint8)}
            store.add_step(0, np.zeros(2), MARK, 1, seen, last=step == 50)
        store.commit()
    return folder


@pytest.mark.full
@pytest.mark.parametrize(("share", "count"), [(0.25, 2), (0.5, 4), (0.9, 7)])
def test_they_fill_their_share_of_every_batch(share, count, demos, tmp_path):
    config = package.make_config(TINY | {"demos": demos, "demo_share": share})
    with bare_loop(config, tmp_path) as loop:
        while loop.learner.updates < 2:
            loop.tick()
        batches = loop.take(3)["batch"].batch
    marked = np.asarray(batches.reward[..., 0] == MARK)
    assert marked.tolist() == [[False] * (8 - count) + [True] * count] * 3
    assert len(np.unique(np.asarray(batches.frames["pixels"])[marked][:, 3])) > count


@pytest.mark.slow
def test_a_run_with_them_continues_exactly_and_only_reads_them(
    drqv2, demos, tiny_run, tmp_path, monkeypatch
):
    before, whole = contents(demos), runs.train(tmp_path / "whole", {"demos": demos})
    with monkeypatch.context() as patch, pytest.raises(package.Preempted):
        signal_at(patch, 254)
        runs.train(tmp_path / "cut", {"demos": demos})
    resume = ["train", f"--run_dir={tmp_path / 'cut'}"]
    assert "does not hold the steps" in drqv2(*resume, f"--demos={tiny_run}")[2]
    moved = shutil.copytree(demos, tmp_path / "moved")
    assert drqv2(*resume, f"--demos={moved}", "--replay.location=device")[0] == 0
    runs.assert_same_run(tmp_path / "cut", whole)
    assert contents(demos) == before
    status, out, _ = drqv2("plot", whole, tiny_run)
    assert status == 0 and "demos=none" in out and f"demos={demos.name}" in out


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"env.action_repeat": 1}, "has action repeat 2, and the run has 1"),
        ({"env.image_size": 32}, "pixels 16x16x3, where pixels 32x32x3 is needed"),
        ({"demo_share": 0.01}, "0 of a batch's 8 samples"),
        ({"demo_share": 1}, "8 of a batch's 8 samples"),
        ({"demos": "", "demo_share": 0.3}, "demo_share has no effect alone"),
    ],
)
def test_those_that_do_not_fit_are_refused(changes, words, refused, demos, tmp_path):
    settings = TINY | {"demos": demos, "run_dir": tmp_path / "run"} | changes
    assert words in refused("train", *flags(settings))
    assert not (tmp_path / "run").exists()
