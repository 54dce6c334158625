import importlib.util
import os
import tempfile

import jax
import pytest

from drqv2.envs.rendering import gl
from drqv2.kernels import dense, library
from drqv2.replay.reverb import support
from drqv2.scripts import cli
from tests.support import isolated
from tests.support.runs import TINY, flags

# Tests spend most of their time compiling tiny programs, which these make three times as quick.
# An unknown flag aborts XLA, so they are only for versions that have them.
_QUICK_COMPILER = (
    "--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false "
    "--xla_cpu_parallel_codegen_split_count=1"
)


def pytest_configure(config):
    if jax.__version_info__[:2] == (0, 10):
        os.environ.setdefault("XLA_FLAGS", _QUICK_COMPILER)
    os.environ["IMAGEIO_FFMPEG_NO_PREVENT_SIGINT"] = "1"  # For reading videos: see video_frames.py.
    os.environ["XDG_STATE_HOME"] = tempfile.mkdtemp(dir=config.cache.mkdir("state"))
    # Many tests compile the same small programs, in every worker and its children.
    cache = str(config.cache.mkdir(f"jax-{jax.__version__}"))
    os.environ["JAX_COMPILATION_CACHE_DIR"] = cache
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    jax.config.update("jax_compilation_cache_dir", cache)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def pytest_runtest_setup(item):
    leave_out = pytest.fail if os.environ.get("CI") else pytest.skip  # CI leaves out no test.
    if item.get_closest_marker("gl") and gl.load_backend():
        leave_out(f"left out for want of OpenGL ({gl.INSTALL_HINT})")
    if item.get_closest_marker("torch") and not importlib.util.find_spec("torch"):
        leave_out("left out for want of PyTorch (make install-benchmark)")
    if any(map(item.get_closest_marker, ("ray", "hosts"))) and not isolated.is_inside():
        if not isolated.is_allowed():
            pytest.skip("left out: it runs only in a network namespace, and none is allowed here")
        leave_out("left out: it runs only in a network namespace (make test-ray)")
    if item.get_closest_marker("reverb"):
        if not importlib.util.find_spec("reverb"):
            leave_out("left out for want of Reverb (make test-reverb)")
        if isolated.is_allowed() and not isolated.is_inside():
            leave_out(
                "left out: Reverb listens on every interface (python -m tests.support.isolated)"
            )


@pytest.fixture
def reverb_server(tmp_path):
    """Starts a server such as a user would, in this process. Returns it and its address."""
    support.load()
    import reverb

    servers = []

    def start(name="drqv2", least=1, **options):
        usual = {"sampler": reverb.selectors.Uniform(), "remover": reverb.selectors.Fifo()}
        limiter = reverb.rate_limiters.MinSize(least)
        table = reverb.Table(name, max_size=1000, rate_limiter=limiter, **usual | options)
        checkpointer = reverb.checkpointers.DefaultCheckpointer(str(tmp_path / "server"))
        servers.append(reverb.Server([table], checkpointer=checkpointer))
        return servers[-1], f"127.0.0.1:{servers[-1].port}"

    yield start
    for server in servers:
        server.stop()


@pytest.fixture(params=["tuned", "xla"])
def both_kernels(request, monkeypatch):
    monkeypatch.setattr(dense, "_SHORTEST_SIDE", 2)  # So that tiny layers take it too.
    monkeypatch.setattr(dense, "_FEWEST_MULTIPLICATIONS", 1)
    with library.xla_only(request.param == "xla"):
        if request.param == "tuned" and not hasattr(jax, "make_user_context"):
            pytest.skip("left out: Reverb's JAX is too old for the tuned kernels")
        assert library.in_use() == (request.param == "tuned")
        yield


@pytest.fixture
def drqv2(capfd):
    """Runs a command in this process, and returns its status, stdout and stderr."""

    def run(*arguments):
        capfd.readouterr()
        status = cli.main([str(argument) for argument in arguments])
        return status, *capfd.readouterr()

    return run


@pytest.fixture
def refused(drqv2):
    """Runs a command that must fail with a short message, and returns the message."""

    def run(*arguments):
        status, out, err = drqv2(*arguments)
        assert (status, out) == (1, "")
        assert err.startswith("Error: ") and len(err.splitlines()) <= 2, err
        return err

    return run


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    """A finished run on the counting task. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("tiny") / "run"
    assert cli.main(["train", *flags(TINY), f"--run_dir={folder}"]) == 0
    return folder
