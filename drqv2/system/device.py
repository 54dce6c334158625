"""Starts JAX on the device that was asked for, and knows how much room is left there."""

import contextlib
import hashlib
import itertools
import math
import os
import platform
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import jax

from drqv2.errors import DeviceMemoryError, UserError
from drqv2.system.memory import available_bytes, keep_freed_memory

CUDA_HINT = 'Run `pip install -e ".[cuda]"` in the checkout'
# cuDNN and cuBLAS fail in their own words when another process has filled the card.
_NO_CUDNN = "dnn library initialization failed"
_SIGNS_OF_NO_MEMORY = (
    "resource_exhausted",
    "out of memory",
    "out_of_memory",
    "alloc_failed",
    _NO_CUDNN,
)
_SHARE = "XLA_PYTHON_CLIENT_MEM_FRACTION"


def start_jax(device: str = "auto") -> None:
    """Call this before anything is computed."""
    # By default JAX takes three quarters of the card, which leaves none for another seed.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if usable_cores() == 1:
        # A thread of its own would only take turns with the simulator, and empty its caches.
        jax.config.update("jax_cpu_enable_async_dispatch", False)
    if device == "cpu":
        jax.config.update("jax_platforms", "cpu")
    try:
        backend = jax.default_backend()
    except (RuntimeError, AssertionError) as error:  # The second if JAX_PLATFORMS finds nothing.
        cause = " ".join(str(error).split()) or f"it has no {jax.config.values['jax_platforms']}"
        remedy = "Free some of the GPU's memory" if _lacks_memory(error) else CUDA_HINT
        raise UserError(
            f"JAX could not start: {cause:.200}.\n{remedy}, or use --device=cpu."
        ) from error
    _cache_compilations()
    if backend == "cpu":
        keep_freed_memory()
    if device == "gpu" and backend != "gpu":
        raise UserError(
            f"device is gpu, but JAX has no GPU here.\n{CUDA_HINT}, and check `nvidia-smi`, "
            "CUDA_VISIBLE_DEVICES and JAX_PLATFORMS. Or use --device=cpu."
        )
    if device == "cpu" and backend != "cpu":
        raise UserError("device is cpu, but JAX is on a GPU already. Set JAX_PLATFORMS=cpu.")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def check_devices(count: int, across_hosts: bool = True) -> None:
    if count > 1 and not hasattr(jax, "shard_map"):
        raise UserError(f"--devices needs JAX 0.7 or newer, and this is {jax.__version__}.")
    if count > (found := jax.device_count() if across_hosts else jax.local_device_count()):
        on_cpu = jax.default_backend() == "cpu"
        remedy = f"set JAX_NUM_CPU_DEVICES={count}" if on_cpu else "check CUDA_VISIBLE_DEVICES"
        raise UserError(f"devices is {count}, but JAX has {found}. Lower --devices, or {remedy}.")


def mesh_of(count: int) -> jax.sharding.Mesh | None:
    """This host's first so many devices, or None for one."""
    check_devices(count, across_hosts=False)
    return jax.sharding.Mesh(jax.local_devices()[:count], ("devices",)) if count > 1 else None


def room_bytes() -> float:
    """What this process could still allocate on one device, as far as can be told."""
    if jax.default_backend() != "cpu":
        return free_bytes()
    return available_bytes() if platform.system() == "Linux" else math.inf


def more_room() -> str:
    """The last sentence of a refusal, if JAX keeps part of a card free."""
    if jax.default_backend() == "cpu" or _SHARE in os.environ:
        return ""
    return f" JAX takes at most three quarters of a card, and {_SHARE}=0.9 lets it take more."


def has_nvidia_gpu() -> bool:
    """Whether the job was given one, whatever JAX and GL make of it."""
    return _free_on_the_card() is not None


def takes_several_processes() -> bool:
    """Some clusters set their cards to serve one process alone."""
    return "Exclusive" not in _ask_of_the_card("compute_mode")


def visible_gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        listed = ",".join((_ask_nvidia_smi("--query-gpu=uuid") or "").split())
    names = (name.strip() for name in listed.split(","))
    return list(itertools.takewhile(lambda name: name not in ("", "-1"), names))


def free_bytes() -> int:
    """What this process could still allocate on the device. 0 on a CPU."""
    stats = jax.local_devices()[0].memory_stats() or {}
    in_use = stats.get("bytes_in_use", 0)
    allowed: int = stats.get("bytes_limit", 0) - in_use
    unclaimed = _free_on_the_card() if allowed else None  # JAX cannot see other processes.
    if unclaimed is None:
        return allowed
    return min(allowed, unclaimed + int(stats.get("pool_bytes", in_use) - in_use))


def left_for_others(size: int) -> float:
    """The card's free bytes once JAX has allocated `size`, for renderers and an evaluator.

    JAX's pool asks for the next power of two, and then for a tenth less until the card gives it.
    """
    stats, unclaimed = jax.local_devices()[0].memory_stats() or {}, _free_on_the_card()
    if unclaimed is None:
        return math.inf
    pool = stats.get("pool_bytes", 0)
    if size <= pool - stats.get("bytes_in_use", 0):  # As when JAX has preallocated.
        return unclaimed
    allowed = stats.get("bytes_limit", 0) - pool
    taken: float = min(1 << (size - 1).bit_length(), allowed)
    while taken > max(unclaimed, size):
        taken *= 0.9
    return unclaimed - max(taken, size)


@contextlib.contextmanager
def blame_memory(remedy: str) -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        cause = f" ({error!s:.100})" if str(error) else ""
        raise UserError(f"The machine ran out of memory{cause}.\n{remedy}") from error
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if not _lacks_memory(error):
            raise
        cause = " ".join(str(error).split())
        message = f"The device probably ran out of memory ({cause:.100}).\n{remedy}{more_room()}"
        if _NO_CUDNN in cause.lower():
            message += (
                f"\nIf the card has room, its cuDNN is the wrong one. {CUDA_HINT}, in a new "
                "environment, and take other copies out of LD_LIBRARY_PATH."
            )
        raise DeviceMemoryError(message) from error


def _lacks_memory(error: Exception) -> bool:
    return any(sign in str(error).lower() for sign in _SIGNS_OF_NO_MEMORY)


def _free_on_the_card() -> int | None:
    try:
        return int(_ask_of_the_card("memory.free")) * 2**20
    except ValueError:
        return None


def _ask_of_the_card(fact: str) -> str:
    card = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    if card in ("", "-1"):
        return ""
    return _ask_nvidia_smi(f"--id={card}", f"--query-gpu={fact}") or ""


def _ask_nvidia_smi(*query: str) -> str | None:
    command = ["nvidia-smi", *query, "--format=csv,noheader,nounits"]
    try:
        return subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=30, text=True)
    except (OSError, subprocess.SubprocessError):
        return None


def _cache_compilations() -> None:
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    with contextlib.suppress(OSError, RuntimeError):  # With no home to write in, there is no cache.
        root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        directory = root / "drqv2" / f"jax-{_processor_tag()}"
        directory.mkdir(parents=True, exist_ok=True)
        if os.access(directory, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(directory))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _processor_tag() -> str:
    """A cluster's nodes share a home, but CPU code fits one instruction set.

    It is also tuned to a number of cores, which matters only where the CPU does the training.
    """
    facts = [platform.machine()]
    if platform.system() == "Linux":
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        facts += sorted({line for line in lines if line.startswith(("flags", "Features"))})
    if jax.default_backend() == "cpu":
        facts.append(f"{usable_cores()} of {os.cpu_count()}")
    return hashlib.sha256(" ".join(facts).encode()).hexdigest()[:8]
