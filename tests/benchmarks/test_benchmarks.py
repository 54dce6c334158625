"""The benchmarks' code runs. What they measure is not judged here."""

import json
import sys

import imageio.v3 as imageio
import numpy as np
import pytest

from benchmarks import against_release, frames, gpu, importing, mosaic, speed
from benchmarks.measuring import in_a_process
from drqv2 import UserError

pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(sys.platform != "linux", reason="left out: the benchmarks read /proc"),
]


@pytest.mark.gl
@pytest.mark.torch
def test_the_gpu_benchmark_at_a_small_size_stops_on_time_and_goes_on(tmp_path, monkeypatch):
    output = tmp_path / "results.json"
    with monkeypatch.context() as patch, pytest.raises(UserError, match="lacks workers_start, "):
        patch.setitem(sys.modules, "mujoco_warp", None)
        gpu.measure(output, small=True, budget=0)
    results = json.loads(output.read_text())
    assert {why.split()[0] for why in results["missing"].values()} == {"out", "needs"}
    assert list(results["left_out"]) == [
        "rendering_warp_batch",
        "run_fast_warp_batch",
        "device_cartpole_one_seed",
        "device_cartpole_ten_seeds",
    ]

    results = json.loads(gpu.measure(output, small=True, budget=3000).read_text())
    assert results["missing"] == results["left_out"] == {} and results["full_copy"]["same_as_disk"]
    assert "OpenGL" in results["rendering_gl"]["renderer"]
    assert "warp" in results["rendering_warp_batch"]["renderer"]
    rates = [part["fps"] for name, part in results.items() if name.startswith(("run_", "render"))]
    assert len(rates) == 8 and min(rates) > 0
    assert results["run_fast"]["seconds_by_stage"]["time_updating"] > 0
    on_device = [part for name, part in results.items() if name.startswith("device_")]
    assert [part["seeds"] for part in on_device if part["fps_of_each_seed"] > 0] == [1, 2, 1, 2]
    updates = [part for name, part in results.items() if name.startswith("update_")]
    assert len(updates) == 5 and all(part["seconds"]["median"] > 0 for part in updates)
    assert len(results["alternatives"]) == 4 and min(results["alternatives"].values()) > 0
    assert results["prefetcher"]["gb_per_second"] > 0

    assert json.loads(gpu.measure(output, small=True, budget=0).read_text()) == results
    output.write_text(json.dumps(results | {"code": "older"}))
    with pytest.raises(UserError, match="lacks workers_start"):
        gpu.measure(output, small=True, budget=0)


@pytest.mark.gl
def test_the_rehearsal_counts_the_main_thread_and_each_family_of_processes():
    changes = {"frames": 4800, "seed_frames": 400, "eval_every": 400, "eval_episodes": 1}
    changes |= {"num_envs": 2, "eval_max_frames": 100, "video_size": 0, "updates_per_dispatch": 1}
    figures = in_a_process("rehearsal:rehearse", changes, 10)
    assert figures["frames"] == 4396 and min(figures["cores_at_goal"].values()) > 0
    stages = figures["by_stage"]
    assert min(stages[name] for name in ("acting", "storing", "updating", "evaluating")) > 0
    assert sum(stages.values()) == pytest.approx(figures["main_thread_ms_per_step"], abs=0.001)


def test_the_device_replay_is_right_beyond_four_gigabytes():
    assert in_a_process("full_copy:check", 210_000)["same_as_disk"]


def test_the_loops_stages_add_up_to_no_more_than_its_wall_time():
    stages = in_a_process("loop:milliseconds_per_step", {"frames": 5000})
    wall = stages.pop("wall")
    assert stages["acting"] > 0 and sum(stages.values()) < 1.05 * wall


def test_the_import_benchmarks_files_are_taken_as_official_ones(tmp_path, monkeypatch):
    images = np.zeros((frames.STEPS + 1, 84, 84, 3), np.uint8)
    monkeypatch.setattr(frames, "episode", lambda number: images)
    monkeypatch.setattr(importing, "SCRATCH", tmp_path)
    assert importing.measure(frames.STEPS)["steps_per_second"] > 0


def test_each_online_agents_update_is_timed(monkeypatch):
    monkeypatch.setattr(speed, "in_turns", lambda calls: {row: {"seconds": [1]} for row in calls})
    assert {"drqv2", "td3", "sac_re3"} <= (rows := speed.agents().keys()) and "bc" not in rows


def test_the_release_and_the_working_tree_are_timed_at_the_same_work():
    given = against_release.TRAINING["drqv2_cartpole_swingup"] | {"seed_frames": 400}
    with against_release.both_sides() as sides:
        assert against_release.training(sides, given, steps=2, turns=2)["times_as_fast"] > 0
        assert against_release.start(sides, "--version", repeats=1)["times_as_fast"] > 0


def test_the_mosaic_has_a_moving_tile_for_each_shipped_policy(tmp_path, monkeypatch):
    tasks = ["cartpole_swingup", "cartpole_balance"] * 2
    monkeypatch.setattr(mosaic.suite, "TASKS", tasks)
    monkeypatch.setattr(mosaic, "COLUMNS", 2)
    mosaic.main(output := tmp_path / "mosaic.webp")
    film, side = imageio.imread(output, index=...)[..., :3].astype(int), mosaic.SIDE
    assert film.shape == (mosaic.FPS * mosaic.SECONDS, 2 * side, 2 * side, 3)
    pole = film[..., 0] - film[..., 2] > 40  # It is orange, in a blue scene.
    upright = pole.reshape(-1, 2, side, 2, side)[:, :, 12 : side // 2 - 8].sum((2, 4)) > 20
    assert upright[0].tolist() == [[False, True]] * 2 and upright[-1].all()
