"""Runs each recipe of docs/guides/simulators.md briefly, on the real simulator."""

import json
import re
import shlex

import numpy as np
import pytest

import drqv2 as package
from tests.support.paths import ROOT
from tests.support.runs import flags, table

pytestmark = [pytest.mark.full, pytest.mark.simulators, pytest.mark.gl]

PAGE = (ROOT / "docs/guides/simulators.md").read_text().replace("\\\n", "")
RECIPES = [shlex.split(line) for line in re.findall(r"^drqv2 train (.*)", PAGE, re.M)]
NAMES = [
    f"{s}-{seen}" for s in re.findall(r"^## (\w+)", PAGE, re.M) for seen in ("state", "pixels")
]
SMALL = {"preset": "quick", "frames": 24, "seed_frames": 16, "eval_episodes": 1}
SMALL |= {"eval_max_frames": 4, "agent.batch_size": 4, "agent.hidden_size": 8}


@pytest.mark.parametrize(("name", "recipe"), list(zip(NAMES, RECIPES, strict=True)), ids=NAMES)
def test_a_recipe_trains_with_no_warning_and_is_scored_alike_later(
    name, recipe, drqv2, tmp_path, monkeypatch
):
    monkeypatch.chdir(ROOT)
    for variable in ("MUJOCO_GL", "DISPLAY"):
        monkeypatch.delenv(variable, raising=False)
    status, _, err = drqv2("train", *recipe, *flags(SMALL), f"--run_dir={tmp_path}")
    assert status == 0 and not re.findall(r"^Warning: (?!.*eval_max_frames cut)", err, re.M), err
    assert np.isfinite(float(table(tmp_path, "metrics")[-1]["critic_loss"]))
    assert len(list(tmp_path.glob("videos/*.mp4"))) == 2 * name.endswith("pixels")

    reader = package.StoreReader(tmp_path, frame_stack=1)
    assert bool(reader.spec.images) == name.endswith("pixels")
    (batch,) = reader.in_order()
    for key, frames in batch.frames.items():
        assert (frames[0, 0] != frames[-1, 0]).any(), key
        assert key not in reader.spec.images or frames[0, 0].std() > 10

    report = json.loads(drqv2("evaluate", f"--run_dir={tmp_path}", "--episodes=1", "--json")[1])
    assert report["mean_return"] == pytest.approx(
        float(table(tmp_path, "eval")[-1]["episode_reward"])
    )
    if "fetch" in name.lower():
        versions = json.loads((tmp_path / "config.json").read_text())["provenance"]["versions"]
        assert versions["mujoco"] == "3.3.0" and "dm_control" not in versions
