import json
import shutil

import pytest

import drqv2
from drqv2.config.settings import values_of
from drqv2.launch.resolve import recorded_config
from drqv2.runs.recorded import defaults, migrated
from tests.compat import packing
from tests.compat.snapshot import DATA

RETUNED = {
    "agent=td3_bc preset=quick observation=pixels": {"agent.encoder_cloning", "policy_average"},
    "agent=sac_ae preset=quick observation=pixels": {
        "agent.autoencoder_images",
        "agent.centred_images",
        "agent.delta_orthogonal",
    },
}


@pytest.mark.parametrize("release", ["released_v1", "released_v2"])
def test_every_setting_that_a_release_lacks_has_a_migration(release):
    for case, stored in packing.read("presets", DATA / release).items():
        lacking = values_of(defaults(stored)).keys() - migrated(stored).keys()
        assert lacking <= {"task"}, f"Add these to runs/migrations.py, for {case}."


def stored_by_the_first_release(case, folder):
    config = json.loads((DATA / "re3_v1/config.json").read_text())
    stored = {name: config[name] for name in ("format_version", "provenance")}
    stored |= packing.read("presets", DATA / "released_v1")[case]
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(stored))
    shutil.copy(DATA / "re3_v1/eval.csv", folder)
    return folder


@pytest.mark.parametrize("case", RETUNED)
def test_an_old_run_takes_nothing_from_a_preset_that_has_been_retuned(case, tmp_path):
    folder = stored_by_the_first_release(case, tmp_path / "old")
    today = values_of(drqv2.make_config(dict(word.split("=") for word in case.split())))
    off = values_of(defaults(today))
    retuned = {name for name in RETUNED[case] if today[name] != off[name]}
    assert retuned
    for config in (recorded_config(str(folder)), drqv2.make_config({}, folder / "config.json")):
        assert all(values_of(config)[name] == off[name] for name in retuned)


def test_plot_tells_an_old_run_from_one_with_a_later_setting(drqv2, tmp_path):
    old = stored_by_the_first_release(
        "agent=td3_bc preset=quick observation=pixels", tmp_path / "a"
    )
    for seed, cloning in ((2, 0.0), (3, 10.0)):
        folder = shutil.copytree(old, tmp_path / str(seed))
        config = json.loads((old / "config.json").read_text())
        config |= {"seed": seed, "agent.encoder_cloning": cloning}
        (folder / "config.json").write_text(json.dumps(config))
    status, out, _ = drqv2("plot", tmp_path, f"--table={tmp_path}/scores.csv")
    rows = (tmp_path / "scores.csv").read_text().splitlines()[1:]
    assert status == 0 and len(rows) == 2 and "encoder_cloning=10" in out
