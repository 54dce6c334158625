"""Choosing the device. With no GPU at hand, small programs stand in for NVIDIA's."""

import os
import shutil
import subprocess
import sys
import types

import jax
import pytest

from drqv2 import UserError
from drqv2.envs.rendering.egl_device import index_of_first_cuda_device
from drqv2.system import device
from tests.support.runs import DRQV2, TINY, flags

no_gpu = pytest.mark.skipif(
    shutil.which("nvidia-smi") is not None, reason="needs a host with no GPU"
)


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    """Card 0 has 1,000 MiB free, and card GPU-b has 2,000."""
    script = tmp_path / "bin/nvidia-smi"
    script.parent.mkdir()
    script.write_text(
        "#!/bin/sh\ncase $1 in --id=0) echo 1000;; --id=GPU-b) echo 2000;; *) exit 6; esac"
    )
    script.chmod(0o755)
    monkeypatch.setenv("PATH", f"{script.parent}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.mark.full
@no_gpu
def test_asking_for_a_gpu_that_jax_lacks_says_how_to_install_it(refused, tmp_path):
    for command in ("train", "profile"):
        assert 'pip install -e ".[cuda]"' in refused(command, *flags(TINY), "--device=gpu")
    command, variables = [*DRQV2, "train", *flags(TINY)], os.environ | {"JAX_PLATFORMS": "cuda"}
    done = subprocess.run(command, env=variables, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and len(done.stderr.splitlines()) == 2, done.stderr
    assert 'pip install -e ".[cuda]"' in done.stderr and not list(tmp_path.iterdir())


@pytest.mark.full
@no_gpu
@pytest.mark.gl
def test_a_gpu_host_says_loudly_what_does_not_use_it(drqv2, nvidia_smi, monkeypatch):
    short = TINY | {"task": "cartpole_swingup", "seed_frames": 6, "frames": 8, "eval_episodes": 0}
    err = drqv2("profile", *flags(short))[2]
    assert "BUT JAX RUNS ON THE CPU" in err and "BUT GL RENDERS IN SOFTWARE" in err
    assert "ON THE CPU" not in drqv2("profile", *flags(short), "--device=cpu")[2]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "HAS A GPU" not in drqv2("profile", *flags(short))[2]


def test_free_memory_counts_other_processes_on_the_jobs_own_card(nvidia_smi, monkeypatch):
    stats = {"bytes_limit": 1800 << 20, "bytes_in_use": 100 << 20, "pool_bytes": 128 << 20}
    card = types.SimpleNamespace(memory_stats=lambda: stats)
    monkeypatch.setattr(jax, "local_devices", lambda: [card])
    for visible, mebibytes in (("0,1", 1028), ("GPU-b,GPU-a", 1700), ("MIG-unknown", 1700)):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        assert device.free_bytes() == mebibytes << 20


def test_the_room_left_for_others_counts_the_pools_rounding(nvidia_smi, monkeypatch):
    card = types.SimpleNamespace(memory_stats=lambda: {"bytes_limit": 1800 << 20, "pool_bytes": 0})
    monkeypatch.setattr(jax, "local_devices", lambda: [card])
    left = [device.left_for_others(size << 20) / 2**20 for size in (256, 300, 600, 1200)]
    assert left == pytest.approx([1000 - 256, 1000 - 512, 1000 - 0.9 * 1024, -200])
    card.memory_stats = lambda: {"bytes_limit": 3 << 30, "pool_bytes": 3 << 30}  # Preallocated.
    assert device.left_for_others(2 << 30) == 1000 << 20


@pytest.mark.full
def test_the_first_weights_are_made_on_the_cpu_and_moved_to_the_device():
    program = f"""
import jax, numpy as np, drqv2
from benchmarks.ours import cheetah_agent
from drqv2.training.learner import Learner
agent, spec = cheetah_agent(drqv2.make_config({TINY | {"kernels": "xla"}}))
usual = Learner(agent, spec, 1).state
with jax.default_device(jax.devices()[1]):
    moved = Learner(agent, spec, 1).state
assert {{leaf.device for leaf in jax.tree.leaves(moved)}} == {{jax.devices()[1]}}
jax.tree.map(np.testing.assert_array_equal, usual, moved)
"""
    variables = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run([sys.executable, "-c", program], env=variables, check=True)


@pytest.mark.full
def test_an_update_that_cannot_fit_names_the_settings(tmp_path):
    limited = "import resource; resource.setrlimit(resource.RLIMIT_DATA, (6 << 30,) * 2);"
    limited += "from drqv2.scripts.cli import main; raise SystemExit(main())"
    large = TINY | {"agent.batch_size": 65_536, "agent.channels": 256, "eval_episodes": 0}
    command = [sys.executable, "-c", limited, "train", *flags(large), f"--run_dir={tmp_path}"]
    done = subprocess.run([*command, "--device=cpu"], capture_output=True, text=True)
    assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
    assert "ran out of memory" in done.stderr and "--agent.batch_size" in done.stderr


@pytest.mark.full
def test_a_second_run_compiles_nothing_and_no_card_is_reserved(tmp_path):
    program = "import os, sys; from drqv2.scripts.cli import main; main(sys.argv[1:]);"
    program += "print(os.environ['XLA_PYTHON_CLIENT_PREALLOCATE'])"
    variables = {k: v for k, v in os.environ.items() if not k.startswith(("JAX_", "XLA_"))}
    variables["XDG_CACHE_HOME"], cached = str(tmp_path / "cache"), []
    short = {"frames": 60, "agent.discount": 0.5}  # Then either seed has steps for `q_bias`.
    command = [sys.executable, "-c", program, "train", *flags(TINY | short)]
    for seed in (1, 2):
        output = subprocess.check_output([*command, f"--seed={seed}"], env=variables, cwd=tmp_path)
        assert output == b"false\n"
        cached.append({path.name for path in tmp_path.glob("cache/drqv2/jax-*/*")})
    assert cached[0] == cached[1]
    assert any(name.startswith("jit__learn_from_each") for name in cached[0])


FAKE_EGL = """
#include <stdint.h>
#include <string.h>
/* A software device, then the GPUs that CUDA calls 1 and 0. */
static unsigned list(int most, intptr_t *devices, int *count) {
    for (*count = 0; *count < 3; ++*count) devices[*count] = 10 + *count;
    return 1;
}
static unsigned read(intptr_t device, int name, intptr_t *value) {
    if (device == 10 || name != 0x323A) return 0;
    *value = 12 - device;
    return 1;
}
void *eglGetProcAddress(const char *name) {
    return strcmp(name, "eglQueryDevicesEXT") ? (void *)read : (void *)list;
}
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="left out for want of a C compiler")
def test_rendering_goes_to_the_egl_device_that_is_the_jobs_first_gpu(tmp_path):
    library = str(tmp_path / "egl.so")
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=FAKE_EGL, text=True)
    assert index_of_first_cuda_device(library) == 2
    assert index_of_first_cuda_device(str(tmp_path / "missing.so")) is None


@no_gpu
@pytest.mark.gl
def test_mesa_has_no_cuda_device():
    assert index_of_first_cuda_device() is None


TWELVE_DEVICES = """
from ctypes import CFUNCTYPE, POINTER, c_int, c_uint, c_void_p, cast
from OpenGL import EGL
from drqv2.envs.control import DmControl

Lister, find = CFUNCTYPE(c_uint, c_int, POINTER(c_void_p), POINTER(c_int)), EGL.eglGetProcAddress

@Lister
def twelve(most, devices, count):  # Each is Mesa's first.
    Lister(find("eglQueryDevicesEXT"))(1, devices, count)
    count[0] = min(most, 12)
    for index in range(count[0]):
        devices[index] = devices[0]
    return 1

address = cast(twelve, c_void_p).value
EGL.eglGetProcAddress = lambda name: address if name == "eglQueryDevicesEXT" else find(name)
env = DmControl("cartpole_swingup", "gl")
env.reset()
print(env.render(16).std() > 0)
"""


@pytest.mark.slow
@no_gpu
@pytest.mark.gl
def test_gl_reaches_a_device_past_the_ten_that_dm_control_lists():
    variables = os.environ | {"PYOPENGL_PLATFORM": "egl", "MUJOCO_GL": "egl"}
    variables["MUJOCO_EGL_DEVICE_ID"] = "11"
    command = [sys.executable, "-c", TWELVE_DEVICES]
    assert subprocess.check_output(command, env=variables) == b"True\n"


def test_a_cards_refusals_name_jaxs_share_of_it_and_a_wrong_cudnn(monkeypatch):
    def said(cause):
        with pytest.raises(UserError) as refusal, device.blame_memory("Use less."):
            raise ValueError(cause)
        return str(refusal.value)

    share = "XLA_PYTHON_CLIENT_MEM_FRACTION"
    monkeypatch.delenv(share, raising=False)
    assert share not in said("RESOURCE_EXHAUSTED")
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert share in said("RESOURCE_EXHAUSTED") and "cuDNN" not in said("RESOURCE_EXHAUSTED")
    assert "cuDNN is the wrong one" in said("DNN library initialization failed")


@pytest.mark.parametrize(("backend", "folders"), [("cpu", 2), ("gpu", 1)])
def test_only_a_cpus_cache_depends_on_the_number_of_cores(backend, folders, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    tags = set()
    for cores in (4, 16):
        monkeypatch.setattr(device, "usable_cores", lambda cores=cores: cores)
        tags.add(device._processor_tag())
    assert len(tags) == folders
