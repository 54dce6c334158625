"""The benchmarks' code runs. What they measure is not judged here."""

import json
import sys

import pytest

from benchmarks import gpu
from benchmarks.measuring import in_a_process
from drqv2 import UserError

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="left out: the benchmarks read /proc"),
]


@pytest.mark.torch
def test_the_gpu_benchmark_at_a_small_size_stops_on_time_and_goes_on(tmp_path):
    output = tmp_path / "results.json"
    with pytest.raises(UserError, match=r"lacks flops, .* Run again"):
        gpu.measure(output, small=True, budget=0)
    assert set(json.loads(output.read_text())["missing"].values()) == {"out of time"}

    results = json.loads(gpu.measure(output, small=True, budget=3000).read_text())
    assert results["missing"] == {} and results["full_copy"]["same_as_disk"]
    for envs in (1, 4, 16):
        for location in ("disk", "device"):
            run = results[f"run_{envs}_envs_{location}"]
            assert (run["num_envs"], run["replay_location"]) == (envs, location)
    assert all(part["fps"] > 0 for name, part in results.items() if name.startswith("run_"))
    updates = [part for name, part in results.items() if name.startswith("update_")]
    assert len(updates) == 8 and all(part["seconds"]["median"] > 0 for part in updates)
    assert results["prefetcher"]["gb_per_second"] > 0

    before = output.read_text()
    assert gpu.measure(output, small=True, budget=0).read_text() == before
    output.write_text(json.dumps(results | {"code": "older"}))
    with pytest.raises(UserError, match="lacks flops"):
        gpu.measure(output, small=True, budget=0)


def test_the_device_replay_is_right_beyond_four_gigabytes():
    assert in_a_process("full_copy:check", 210_000)["same_as_disk"]


def test_the_loops_stages_add_up_to_no_more_than_its_wall_time():
    stages = in_a_process("loop:milliseconds_per_step", {"frames": 5000})
    wall = stages.pop("wall")
    assert stages["acting"] > 0 and sum(stages.values()) < 1.05 * wall
