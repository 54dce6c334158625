"""Building and caching the kernels, falling back to XLA, and what a run records of that."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import drqv2
from drqv2.kernels import library
from tests.support.runs import DRQV2, TINY, assert_same_weights, final_state, flags, train
from tests.support.versions import recent_jax

SHORT = {"frames": 60, "eval_episodes": 0}
PROGRAM = """
import hashlib, os, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])
import jax, numpy as np
from drqv2 import nn
from drqv2.kernels import library
images = np.random.default_rng(0).integers(256, size=(70, 41, 41, 9), dtype=np.uint8)
network = nn.network(lambda x: nn.encode({"pixels": x}, 20, 3).images)
like, random = jax.eval_shape(network.init, jax.random.key(0), images), np.random.default_rng(0)
params = jax.tree.map(lambda x: np.float32(random.normal(0, 0.1, x.shape)), like)
values, back = jax.vjp(lambda params: network.apply(params, images), params)
arrays = jax.tree.leaves((values, back(values)))
print(library.in_use(), hashlib.sha256(b"".join(x.tobytes() for x in arrays)).hexdigest())
"""


def start(cores, cache):
    variables = os.environ | {"WARP_CACHE_PATH": str(cache)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", PROGRAM, str(cores)], env=variables, **pipes)


@pytest.mark.full
@pytest.mark.skipif(sys.platform != "linux", reason="left out: it sets the cores as Linux does")
def test_jobs_that_start_together_share_one_build_and_one_result_whatever_their_cores(tmp_path):
    one, every = (job.communicate() for job in [start(1, tmp_path), start(999, tmp_path)])
    assert one == every and one[0].startswith("True") and one[1] == ""
    (built,) = tmp_path.rglob("*.o")
    made = built.stat().st_mtime_ns
    assert start(1, tmp_path).communicate() == one and built.stat().st_mtime_ns == made

    built.with_name(f"{built.name}.crc32").unlink()  # As if another program had built it.
    built.write_bytes(built.read_bytes()[:1000])
    out, err = start(1, tmp_path).communicate()
    assert out.startswith("False") and "Set WARP_CACHE_PATH to an empty folder" in err


@pytest.mark.full
def test_a_processor_with_other_instructions_does_not_take_this_ones_build(tmp_path):
    program = "import sys, warp._src.context as warp; from drqv2.kernels import library\n"
    program += "if sys.argv[1:]: warp._get_cpu_feature_set = lambda: {'sse2'}\n"
    program += "assert library.in_use()"
    variables = os.environ | {"WARP_CACHE_PATH": str(tmp_path)}
    for words in ([], ["another"]):
        subprocess.run([sys.executable, "-c", program, *words], env=variables, check=True)
    assert len(list(tmp_path.rglob("*.o"))) == 2


def recorded(folder):
    return json.loads((folder / "config.json").read_text())["provenance"]["kernels"]


@pytest.mark.full
def test_with_nowhere_to_build_the_run_and_doctor_say_so_and_xla_does_the_work(tmp_path):
    (tmp_path / "file").touch()
    variables = os.environ | {"WARP_CACHE_PATH": str(tmp_path / "file/cache")}
    command = [*DRQV2, "train", *flags(TINY | SHORT), f"--run_dir={tmp_path / 'run'}"]
    said = subprocess.run(command, env=variables, capture_output=True, text=True, check=True).stderr
    assert said.count("kernels are off") == 1 and "Kernels: xla." in said
    assert "Set WARP_CACHE_PATH to a folder that you may write in" in said
    assert recorded(tmp_path / "run") == "xla"
    assert_same_weights(tmp_path / "run", train(tmp_path / "forced", SHORT | {"kernels": "xla"}))
    doctor = subprocess.run([*DRQV2, "doctor"], env=variables, capture_output=True, text=True)
    assert "kernels MISSING" in doctor.stdout and doctor.stdout.count("Set WARP_CACHE_PATH") == 2


@pytest.fixture
def called(monkeypatch):
    """The names of the kernels in whatever is compiled."""
    names, call = set(), library.call
    monkeypatch.setattr(library, "call", lambda name, like: names.add(name) or call(name, like))
    return names


@pytest.mark.full
@pytest.mark.parametrize("changes", [{"kernels": "xla"}, {"agent.precision": "bfloat16"}])
def test_a_run_on_xla_calls_no_kernel_and_nor_does_its_policy(changes, called, tmp_path):
    folder = train(tmp_path, {"frames": 60, "exploration": "re3"} | changes)
    drqv2.load_policy(folder)
    assert recorded(folder) == "xla" and not called


@pytest.mark.slow
def test_a_run_records_each_path_and_its_policy_acts_on_the_last(tiny_run, called, drqv2, tmp_path):
    folder = shutil.copytree(tiny_run, tmp_path / "run")
    assert recorded(folder) == "tuned"
    _, _, err = drqv2("train", f"--run_dir={folder}", "--frames=420", "--kernels=xla")
    assert "The kernels change from tuned to xla" in err and not called
    _, _, err = drqv2("train", f"--run_dir={folder}", "--frames=440", "--kernels=auto")
    assert "Kernels: tuned." in err and recorded(folder) == "tuned+xla+tuned"
    assert called == {"encoder", "encoder_gradient", "stack", "shift"}
    assert all(np.isfinite(array).all() for array in final_state(folder).values())


@pytest.mark.parametrize(("run", "kernels"), [("tiny", {"encoder"}), ("released", set())])
@recent_jax
def test_evaluate_acts_as_the_run_did(run, kernels, tiny_run, called, drqv2, pytestconfig):
    folder = tiny_run if run == "tiny" else pytestconfig.rootpath / "tests/data/run_v1"
    assert drqv2("evaluate", f"--run_dir={folder}", "--episodes=1")[0] == 0 and called == kernels


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="left out: it sets the cores as Linux does")
def test_a_damaged_build_is_made_again(tmp_path):
    sound = start(1, tmp_path).communicate()
    (built,) = tmp_path.rglob("*.o")
    with built.open("r+b") as file:
        file.seek(4096)
        file.write(bytes(60_000))
    assert start(1, tmp_path).communicate() == sound and sound[0].startswith("True")
