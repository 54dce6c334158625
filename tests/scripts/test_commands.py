import gzip
import json
import os
import re
import subprocess
import sys
from importlib.metadata import version

import imageio.v2 as imageio
import numpy as np
import pytest
from PIL import Image, ImageSequence

from drqv2.agents.registry import AGENTS
from drqv2.scripts import cli
from tests.support.agents import IMITATORS, OFFLINE
from tests.support.paths import ROOT
from tests.support.runs import DRQV2, TINY, contents, flags, table

CARTPOLE = TINY | {
    "task": "cartpole_swingup",
    "preset": "quick",
    "frames": 200,
    "env.action_repeat": 8,
    "eval_every": 1000,
    "video_size": 32,
}


@pytest.fixture(scope="module")
def cartpole(tmp_path_factory):
    """Trained with no GL at all."""
    folder = tmp_path_factory.mktemp("cartpole")
    command = [*DRQV2, "train", *flags(CARTPOLE), f"--run_dir={folder}"]
    broken = os.environ | {"PYOPENGL_PLATFORM": "none"}
    done = subprocess.run(command, env=broken, capture_output=True, text=True)
    assert done.returncode == 0 and "Renderer: mujoco-warp" in done.stderr, done.stderr
    assert "Warning" not in done.stderr
    return folder


@pytest.mark.slow
def test_training_films_each_evaluation(cartpole):
    assert [path.name for path in sorted(cartpole.glob("videos/*"))] == [
        "0000000000.mp4",
        "0000000200.mp4",
    ]
    assert np.shape(imageio.mimread(cartpole / "videos/0000000200.mp4")) == (126, 32, 32, 3)


def test_the_policy_and_the_store_record_what_they_are_for(drqv2, cartpole):
    with np.load(cartpole / "checkpoints/policy-0000000200.npz") as policy:
        assert json.loads(policy["header.json"])["spec"] == {
            "observation": {"pixels": {"shape": [16, 16, 3], "dtype": "uint8"}},
            "action_size": 1,
            "frame_stack": 3,
            "action_repeat": 8,
            "action_bounds": [[-1, 1]],
            "action_layout": None,
            "sources": {},
            "image_ranges": {},
            "vector_bounds": {},
        }
    source = json.loads(drqv2("dataset", "info", cartpole, "--json")[1])["source"]
    assert list(source.values()) == ["cartpole_swingup", 8, "0", "warp", version("mujoco")]
    assert "is finished" in drqv2("train", f"--run_dir={cartpole}", "--env.camera=0")[2]


@pytest.mark.full
def test_evaluate_repeats_the_logged_score_and_writes_nothing(drqv2, cartpole):
    before = contents(cartpole)
    arguments = ["evaluate", f"--run_dir={cartpole}", "--episodes=2", "--json"]
    status, out, err = drqv2(*arguments)
    report = json.loads(out)
    assert (status, err, report["frame"], len(report["returns"])) == (0, "", 200, 2)
    assert report["mean_return"] == float(table(cartpole, "eval")[-1]["episode_reward"])
    for other in ("--seed=9", "--env.camera=1", "--task=cartpole_balance"):
        assert json.loads(drqv2(*arguments, other)[1])["returns"] != report["returns"]
    assert contents(cartpole) == before


@pytest.mark.slow
def test_video_in_both_formats(drqv2, cartpole, tmp_path):
    arguments = ["video", f"--run_dir={cartpole}", "--size=48"]
    assert drqv2(*arguments, f"--output={tmp_path}/new/-a b.MP4", "--episodes=2")[0] == 0
    with imageio.get_reader(tmp_path / "new/-a b.MP4") as reader:
        assert (reader.count_frames(), reader.get_meta_data()["fps"]) == (252, 12.5)
        scene = reader.get_data(0)
    assert drqv2(*arguments, f"--output={tmp_path}/b.gif", "--agent_view")[0] == 0
    with Image.open(tmp_path / "b.gif") as gif:
        assert (gif.size, gif.info["duration"]) == ((96, 48), 80)
        left, right = np.split(np.array(gif.convert("RGB")).astype(int), 2, axis=1)
        assert sum(frame.info["duration"] for frame in ImageSequence.Iterator(gif)) == 126 * 80
    assert np.abs(left - scene).mean() < 8 and 0 < np.abs(left - right).mean() < 12
    np.testing.assert_array_equal(right[::3], right[2::3])  # 16 pixels, each three times.


def test_mistakes(refused, cartpole, tmp_path):
    run = f"--run_dir={cartpole}"
    assert "Did you mean train" in refused("trian")
    assert "Which run?" in refused("evaluate")
    assert "holds no run" in refused("evaluate", f"--run_dir={tmp_path}")
    assert "holds no run" in refused("video", f"--run_dir={tmp_path}/no", "--output=a.gif")
    assert "a frame that was kept: " in refused("evaluate", run, "--checkpoint=77")
    assert "episodes=0" in refused("evaluate", run, "--episodes=0")
    assert "does not fit cheetah_run, whose actions have 6" in refused(
        "evaluate", run, "--task=cheetah_run"
    )
    assert "End it in .mp4 or .gif" in refused("video", run, "--output=a.avi")
    assert "config.json" in refused("video", run, f"--output={cartpole}/config.json/a.gif")
    assert "seconds must be" in refused("profile", "--seconds=nan")
    assert "is not a store" in refused("dataset", "info", tmp_path)
    assert "Did you mean verify" in refused("dataset", "verfy", cartpole)


@pytest.mark.full
@pytest.mark.parametrize("broken", [{"MUJOCO_GL": "disable"}, {"PYOPENGL_PLATFORM": "none"}])
def test_a_missing_renderer_is_a_short_error(broken, tmp_path):
    done = subprocess.run(
        [*DRQV2, "train"], env=os.environ | broken, cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 1 and len(done.stderr.splitlines()) == 2
    assert "libegl1" in done.stderr and not list(tmp_path.iterdir())


@pytest.mark.slow
def test_profile_accounts_for_its_time_and_writes_a_trace(drqv2, tmp_path):
    trace = tmp_path / "trace.json.gz"
    status, out, _ = drqv2("profile", *flags(CARTPOLE), "--json", f"--trace={trace}")
    report = json.loads(out)
    assert status == 0 and report["device"] and report["renderer"] == "warp"
    assert report["peak_rss_bytes"] > 10**8 and 0 < report["fps_with_evaluation"] < report["fps"]
    stages = report["stages"]
    assert stages[report["bottleneck"]] == max(stages.values())
    assert sum(stages.values()) <= report["wall_seconds"]
    named = {"physics", "rendering", "acting", "storing", "waiting_for_batch", "updating"}
    assert named == stages.keys()
    events = json.loads(gzip.decompress(trace.read_bytes()))["traceEvents"]
    assert named <= {event.get("name") for event in events}


@pytest.mark.full
def test_profile_as_text(drqv2):
    status, out, _ = drqv2("profile", *flags(TINY))
    assert status == 0 and "Bottleneck: " in out and "compilation" in out


@pytest.mark.slow
@pytest.mark.gl
def test_doctor(drqv2):
    status, out, _ = drqv2("doctor")
    parts = ("jax", "kernels", "gl", "warp", "video")
    assert status == 0 and all(f"{n:<8}ok" in out for n in parts)
    assert ("llvmpipe" in out) <= ("in software" in out)
    assert {"reach_duplo (warp)", "dog_run"} <= set(drqv2("doctor", "--tasks")[1].split("\n"))


@pytest.mark.parametrize("name", cli._MODULES)
def test_each_command_has_help(name, drqv2):
    status, out, _ = drqv2(name, "--help")
    assert status == 0 and out.startswith(f"Usage: drqv2 {name}")
    assert ("\n  --" in out) == (name not in ("agents", "trust"))


def test_the_help_of_train_has_an_example_and_then_the_usual_flags(drqv2):
    out = drqv2("train", "--help")[1]
    assert re.findall(r"^  --(\w+)", out, re.M)[:3] == ["task", "agent", "preset"]
    assert out.index("drqv2 train --preset=quick") < out.index("The usual flags:")
    assert "Other flags:" not in out and max(map(len, out.splitlines())) <= 80


def test_agents_are_listed_by_use(drqv2):
    uses = drqv2("agents")[1].split("\n\n")[:3]
    online, offline, imitators = (re.findall(r"^  (\w+)", use, re.M) for use in uses)
    assert sorted(online + offline + imitators) == sorted(AGENTS)
    assert offline == OFFLINE and imitators == IMITATORS


def test_help_shows_the_values_that_a_bare_command_uses(drqv2):
    assert "Frames per step. (default: 2)" in " ".join(drqv2("train", "--help")[1].split())


@pytest.mark.full
def test_a_script_runs_as_a_module_and_as_a_file(drqv2):
    script = ROOT / "scripts/profile_fps.py"
    for command in (["-m", "drqv2.scripts.profile_fps"], [script]):
        out = subprocess.check_output([sys.executable, *command, "--help"], text=True)
        assert out == drqv2("profile", "--help")[1]


@pytest.mark.parametrize(
    "words",
    [
        "train --demos=a --demos=b",
        "train --dataset a --dataset b",
        "train --eval_tasks=a --eval_tasks=b",
        "train --seeds=1 --seeds=2",
        "sweep --config=a --config=b",
        "dataset import a b --keys=a --keys=b",
        "plot runs --ignore=a --ignore=b",
    ],
)
def test_a_flag_that_seems_to_add_up_is_not_taken_twice(words, refused):
    assert "is given twice, and the first would be lost" in refused(*words.split())
