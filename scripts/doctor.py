"""Usage: drqv2 doctor [--tasks]
       drqv2 doctor --task=TASK [--play] [TRAIN'S FLAGS]
       drqv2 doctor --run_dir=D [--output=FIGURE]

Says what works here of JAX, the CPU kernels, the renderers and video, and how to mend the rest.
With --task, it checks that environment instead: it resets it once, and looks at what it gives.
With --run_dir, it reads that run, says what looks wrong, and draws its health.
"""

import contextlib
import re
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import jax
import numpy as np
from absl import flags

from drqv2.analysis.figure import FORMATS
from drqv2.analysis.tables import printable
from drqv2.config.schema import Config, EnvConfig
from drqv2.doctor import figure
from drqv2.doctor.chart import Chart
from drqv2.doctor.findings import FAULTS, Finding, Unknown
from drqv2.doctor.images import encoder_inputs
from drqv2.envs import tasks
from drqv2.envs.batch_pool import make_pool
from drqv2.envs.factory import make_environment
from drqv2.envs.rendering import gl
from drqv2.errors import UserError
from drqv2.kernels import library
from drqv2.launch.resolve import make_config
from drqv2.launch.task_check import examine
from drqv2.reporting.video import video_writer
from drqv2.runs import provenance
from drqv2.scripts.command import command, parse
from drqv2.scripts.config_flags import parse_config
from drqv2.scripts.plot import destination
from drqv2.storage.atomic import atomic_write
from drqv2.system.device import CUDA_HINT, has_nvidia_gpu, start_jax

_TIMED_FRAMES = 10
_NO_FINDING = (
    "If the return is low all the same, the settings may not suit the task. Try more --frames, a "
    "larger --env.image_size, another --env.action_repeat or another --agent."
)


def _jax() -> str:
    start_jax()
    jax.numpy.ones(1).block_until_ready()
    device = provenance.describe_device()
    if device != "cpu":
        return device
    if has_nvidia_gpu():
        return f"cpu. An NVIDIA GPU is here, but JAX does not use it.\n{CUDA_HINT}."
    return f"cpu. Use --preset=quick.\nOnly if you have an NVIDIA GPU: {CUDA_HINT}."


def _kernels() -> str:
    start_jax()
    if jax.default_backend() != "cpu":
        return "XLA's, as on any GPU"
    if reason := library.obstacle():
        raise UserError(f"The tuned CPU kernels are off, so XLA's slower code runs.\n{reason}")
    return "tuned for this processor"


def _renderer(name: str) -> str:
    with contextlib.closing(make_environment("cartpole_swingup", EnvConfig(), name)) as env:
        env.reset()
        start = time.perf_counter()
        for _ in range(_TIMED_FRAMES):
            env.render(84)
        milliseconds = (time.perf_counter() - start) * 1000 / _TIMED_FRAMES
        found = f"{env.describe_renderer()}, {milliseconds:.1f} ms for an 84x84 frame"
    if gl.IN_SOFTWARE in found:
        return f"{found}.\nIs there an NVIDIA GPU? {gl.NVIDIA_HINT}."
    return found


def _warp() -> str:
    """Also on the card, which `warp_batch` and --simulator=device use."""
    found = _renderer("warp")
    if not has_nvidia_gpu():
        return found
    config = make_config({"task": "cartpole_swingup", "renderer": "warp_batch"})
    with contextlib.closing(make_pool(config, 1)) as envs:
        envs.reset({0: 0})
        if "CPU" not in envs.renderer_description:
            return f"{found}, and {envs.renderer_description}"
    return f"{found}.\nWarp cannot use the GPU. It needs NVIDIA's driver 580 or newer."


def _video() -> str:
    with tempfile.TemporaryDirectory() as folder:
        for name in ("test.mp4", "test.gif"):
            with video_writer(Path(folder, name), fps=10) as add:
                add(np.zeros((16, 16, 3), np.uint8))
    return "mp4 and gif"


def _check_task(config: Config, play: bool) -> None:
    play = play or not tasks.is_custom_task(config.task)
    inputs, findings = examine(config, play)
    print(f"The agent sees {inputs}.")
    for finding in findings:
        print(f"WARNING {finding}")
    if not play:
        print("It was reset once, and took no action. If it is safe to move at random, add --play.")
    elif not findings:
        print(
            "ok      Its starts follow the seed, and an episode of random actions showed no fault."
        )


def _check_run(run_dir: str, output: str | None) -> None:
    chart = Chart(run_dir)
    run, path = chart.run, destination("output", output, FORMATS) or chart.run.folder / "doctor.png"
    verdicts = {fault: check(chart) for fault, check in FAULTS.items()}
    found = {fault: each for fault, each in verdicts.items() if isinstance(each, Finding)}
    where = f"at {chart.at(chart.reached)} of {run.frames:,}"
    print(printable(f"{run.group} on {run.task}, {run.name}, is {where}."))
    for fault, (seen, remedy) in found.items():
        print(f"\nWARNING {fault.capitalize()}.")
        for text in (seen, remedy):
            print(textwrap.indent(textwrap.fill(text, 72, break_on_hyphens=False), " " * 8))
    print()
    if fine := [fault for fault, verdict in verdicts.items() if verdict is None]:
        print(
            textwrap.fill(f"ok      No sign of: {', '.join(fine)}.", 80, subsequent_indent=" " * 8)
        )
    for fault, verdict in verdicts.items():
        if isinstance(verdict, Unknown):
            print(f"unknown {fault.capitalize()}: {verdict.why}.")
    if not found:
        print(f"\n{textwrap.fill(_NO_FINDING, 80, break_on_hyphens=False)}")
    strips, note = encoder_inputs(chart)
    drawn = figure.render(chart, found, strips, path.suffix.lower())
    with atomic_write(path) as file:
        file.write(drawn)
    print(f"\nThe figure is {path}" + f"\n{printable(note)}" * bool(note))


@command
def main(arguments: list[str]) -> None:
    values = flags.FlagValues()
    if any(re.fullmatch(r"--?task(=.*)?", argument) for argument in arguments):
        text = "Reset the task four times, and play an episode of random actions. Not for a robot."
        flags.DEFINE_bool("play", False, text, values)
        _check_task(parse_config(values, arguments, __doc__), values.play)
        return
    flags.DEFINE_bool("tasks", False, "List the tasks instead.", values)
    flags.DEFINE_string("run_dir", None, "A run to read instead.", values)
    flags.DEFINE_string("output", None, "Its figure. Default: doctor.png in its folder.", values)
    parse(values, arguments, __doc__)
    if values.run_dir is not None or values.output:
        if not values.run_dir:
            raise UserError("Which run? Give its folder with --run_dir.")
        _check_run(values.run_dir, values.output)
        return
    if values.tasks:
        for task in tasks.all_tasks():
            print(task + " (warp)" * (task in tasks.WARP_TASKS))
        return

    print(", ".join(f"{name} {version}" for name, version in provenance.package_versions().items()))
    checks = {
        "jax": (_jax, "Reinstall JAX, or set JAX_PLATFORMS=cpu."),
        "kernels": (_kernels, "Use --kernels=xla."),
        "gl": (lambda: _renderer("gl"), f"{gl.INSTALL_HINT}."),
        "warp": (_warp, "Run pip install --upgrade mujoco-warp."),
        "video": (_video, "Run pip install --upgrade imageio-ffmpeg pillow."),
    }
    working = set()
    for name, (check, remedy) in checks.items():
        try:
            verdict = f"ok      {check()}"
            working.add(name)
        except UserError as error:
            verdict = f"MISSING {error}"
        except Exception as error:  # Finding what is broken is the job.
            verdict = f"BROKEN  {error!s:.200}\n{remedy}"
        print(f"{name:<8}" + verdict.replace("\n", "\n" + " " * 16), flush=True)
    if "jax" not in working or not working & {"gl", "warp"}:
        raise UserError("Training needs JAX and a renderer. See the remedies above.")


if __name__ == "__main__":
    sys.exit(main(None))
