"""Measures a short stretch of training, in a temporary folder."""

import contextlib
import gzip
import math
import resource
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from drqv2.config.schema import Config
from drqv2.errors import UserError
from drqv2.evaluation.background import evaluates_in_background
from drqv2.evaluation.episodes import play_episodes, seeds_of
from drqv2.evaluation.policy import Policy
from drqv2.launch import preflight
from drqv2.launch.assembly import OUT_OF_MEMORY, Parts, assemble, make_learner, make_loop
from drqv2.modes import mode_of
from drqv2.modes.placement import decoding_threads
from drqv2.runs import provenance
from drqv2.system.device import blame_memory, start_jax
from drqv2.training.loop import Loop

_WARM_UP_DISPATCHES = 2  # The first calls allocate memory, and fill the prefetcher.
_UPDATES_ALONE = 3


def profile(config: Config, seconds: float, trace: Path | None = None) -> dict[str, Any]:
    """Trains for `seconds` after seeding, or to the run's end if that comes first."""
    if why := mode_of(config).why_no_profile:
        raise UserError(why)
    start_jax(config.device)
    background = evaluates_in_background(config)
    # The first updates come once, and would not be timed. An evaluation is timed here, alone.
    config = config.updated({"first_updates": 1, "eval_mode": "inline"})
    with (
        tempfile.TemporaryDirectory(prefix="drqv2-profile-") as scratch,
        contextlib.ExitStack() as stack,
        blame_memory(OUT_OF_MEMORY),
    ):
        parts = assemble(config, stack)
        source = parts.source
        if trace:
            _check_writable(trace)
        preflight.announce_machine(parts.mode)
        source.timer.lap()
        loop = make_loop(parts, make_learner(parts), Path(scratch, "replay"))
        loop.start()  # Warp compiles at its first frame.
        compilation, _ = loop.timer.lap()
        while (
            loop.learner.updates < _WARM_UP_DISPATCHES * loop.learner.group
            or not source.has_started
        ):
            loop.tick()
        seeding, _ = loop.timer.lap()

        frame, updates = loop.frame, loop.learner.updates
        with _tracing(trace, Path(scratch)):
            source.lap(*loop.timer.lap())
            deadline = time.monotonic() + seconds
            done = False
            while not done:  # Ends just before an update, so that it covers whole cycles.
                loop.tick()
                late = time.monotonic() > deadline or loop.frame >= source.clock.length
                done = late and loop.learner.updates > updates and loop.updates_pending > 0
            with loop.timer.stage("updating"):
                loop.learner.wait()
            wall, stages = loop.timer.lap()
        updates = loop.learner.updates - updates
        frames = (loop.frame - frame) * (source.clock.unit == "frame")

        actors = source.lap(wall, stages)
        stages = {name: spent for name, spent in stages.items() if spent}
        evaluation = _seconds_per_evaluation(parts, loop.learner.policy_params)
        evaluating = evaluation * frames / config.eval_every
        together = max(wall, evaluating) if background else wall + evaluating
        return {
            "fps": frames / wall,
            "fps_with_evaluation": frames / together,
            "updates_per_second": updates / wall,
            "frames": frames,
            "wall_seconds": wall,
            "stages": stages,
            "bottleneck": max(stages, key=stages.__getitem__),
            "seconds_per_update_alone": _seconds_per_update(loop),
            "seconds_per_evaluation": evaluation,
            "compilation_seconds": compilation,
            "seeding_seconds": seeding,
            "peak_rss_bytes": peak_rss_bytes(),
            "device": provenance.describe_device(),
            "kernels": provenance.describe_kernels(config),
            "renderer": config.renderer,
            "renderer_description": parts.mode.renderer,
            "num_envs": config.num_envs,
            "replay_location": loop.replay.location,
            "prefetch_threads": decoding_threads(config),
            **actors.figures,
            **({"actor_stages": actors.stages} if actors.figures else {}),
        }


def peak_rss_bytes() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def _seconds_per_update(loop: Loop) -> float:
    """With nothing beside it. In the loop, the environment's step hides part of this."""
    batches, times = jax.block_until_ready(loop.take(loop.learner.group)), []
    for _ in range(_UPDATES_ALONE):
        start = time.perf_counter()
        loop.learner.update(batches, loop.source.step)
        loop.learner.wait()
        times.append(time.perf_counter() - start)
    return statistics.median(times) / loop.learner.group


def _seconds_per_evaluation(parts: Parts, params: Any) -> float:
    """Scaled up from one round of episodes, with no video."""
    config, envs = parts.mode.config, parts.mode.envs
    if not (config.eval_episodes and envs):
        return 0.0
    policy = Policy(parts.agent, parts.spec, params, config, explore=False)
    start = time.perf_counter()
    seeds = seeds_of(config, range(min(config.eval_episodes, config.num_envs)))
    play_episodes(envs, policy, params, config, seeds)
    return (time.perf_counter() - start) * math.ceil(config.eval_episodes / config.num_envs)


def _check_writable(path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.open("ab").close()
    except OSError as error:
        raise UserError(
            f"Cannot write {path}: {error.strerror}. Choose another --trace."
        ) from error


@contextlib.contextmanager
def _tracing(path: Path | None, scratch: Path) -> Iterator[None]:
    if path is None:
        yield
        return
    options: dict[str, Any] = {}
    if hasattr(jax.profiler, "ProfileOptions"):  # Tracing each Python call would skew the times.
        options["profiler_options"] = jax.profiler.ProfileOptions()
        options["profiler_options"].python_tracer_level = 0
    with jax.profiler.trace(str(scratch), create_perfetto_trace=True, **options):
        yield
    written = next(scratch.rglob("perfetto_trace.json.gz"))
    opener: Any = open if path.suffix == ".gz" else gzip.open
    with opener(written, "rb") as source, path.open("wb") as target:
        shutil.copyfileobj(source, target)
