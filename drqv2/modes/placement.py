"""Decides whether a run draws its batches from the disk, from the device or from Reverb."""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import jax

from drqv2.config.schema import Config, ReplayConfig
from drqv2.datasets.dataset import Dataset
from drqv2.errors import DeviceMemoryError, UserError
from drqv2.replay.base import Position, Replay
from drqv2.replay.device import device_bytes
from drqv2.replay.fixed import FixedReplay, StorePart
from drqv2.replay.local import LocalReplay
from drqv2.replay.reverb import memory, support
from drqv2.replay.store.manifest import Manifest
from drqv2.sampling.draws import Draws
from drqv2.seeds import Purpose, derive_seed
from drqv2.specs import OBJECTIVES, BatchSpec, Spec
from drqv2.system import device
from drqv2.training.learner import Learner

T = TypeVar("T")

_log = logging.getLogger(__name__)
_MOST_THREADS, _MOST_PROCESSES = 16, 128
_HEADROOM = 4 * 10**9  # Bytes, for the update, the renderers and the evaluator.
_SMALL_COPY = 3 * 10**8  # Bytes. On a CPU, decoding would take a sixth of such a run's time.


def check_backend(config: Config, spec: Spec) -> None:
    """Before any long work."""
    if config.replay.backend != "reverb":
        return
    support.load()
    from drqv2.replay.reverb.table import Table

    if config.replay.address:
        Table(config.replay.address).check_fits(spec)
        return
    step_bytes, free = memory.bytes_per_step(spec), memory.room_for_a_table()
    if (needed := step_bytes * config.replay.capacity) > free:
        _log.warning(
            f"A full Reverb table will take about {needed / 1e9:,.1f} GB of memory, and there are "
            f"{free / 1e9:,.1f} GB: enough for {free // step_bytes * spec.action_repeat:,} frames. "
            "Lower --replay.capacity, or use --replay.backend=local."
        )


def check_processes(config: Config) -> None:
    if config.num_envs > _MOST_PROCESSES:
        raise UserError(
            f"num_envs must be at most {_MOST_PROCESSES} on the host, where each gets a process. "
            "Lower it, or use --simulator=device."
        )


def check_extras(config: Config, draws: Draws, directory: Path, store: Manifest) -> None:
    for name, array in draws.extras.items():
        if store.extras.get(name) == array:
            continue
        if name == OBJECTIVES:
            raise UserError(
                f"{config.agent.name} needs {array.shape[0]} rewards for each step, and "
                f"{directory} does not hold those. Use the steps of a run on this task."
            )
        raise UserError(
            f"{config.agent.name} records {name} as {array.dtype}{list(array.shape)} with each "
            f"action, and {directory} does not hold that. Use steps that this agent stored."
        )


def bytes_on_device(spec: Spec, config: Config, streams: int) -> int:
    return device_bytes(spec.observation, _steps_in_reach(config, streams))


def open_replay(
    directory: Path,
    position: Position,
    spec: Spec,
    draws: Draws,
    config: Config,
    batches_per_take: int,
    streams: int,
) -> Replay:
    settings = _with_threads(config, batches_per_take)
    if config.replay.backend == "reverb":
        from drqv2.replay.reverb.online import ReverbReplay

        (draw,) = draws.by_name.values()  # Any but a plain one is refused.
        batch = BatchSpec(draw.size, draw.steps)
        return ReverbReplay(directory, position, spec, batch, settings, streams)
    seed = derive_seed(config.seed, Purpose.BATCHES)
    arguments = (directory, position, spec, draws, settings, seed, streams)
    make = functools.partial(LocalReplay, *arguments)
    return _place(
        make, _steps_in_reach(config, streams), spec, config, "Replay", ", and saved on disk"
    )


def open_dataset(
    datasets: Sequence[Dataset], learner: Learner, draws: Draws, config: Config
) -> FixedReplay:
    spec, flag = learner.spec, datasets[0].flag
    seed = derive_seed(config.seed, Purpose.DEMONSTRATIONS if flag == "demos" else Purpose.BATCHES)
    parts = [
        StorePart(
            each.directory, each.manifest, each.reordering.numbers if each.reordering else None
        )
        for each in datasets
    ]
    arguments = parts, spec, draws, _with_threads(config, learner.group), seed, learner.updates
    rows = sum(chunk.rows for part in parts for chunk in part.manifest.chunks)
    title = f"{flag.title()} of {sum(each.steps for each in datasets):,} steps"
    replay = _place(functools.partial(FixedReplay, *arguments), rows, spec, config, title)
    for dataset, actions in zip(datasets, replay.action_ranges(), strict=True):
        dataset.warn_of_raw_actions(spec, *actions)
    return replay


def _with_threads(config: Config, batches_per_take: int) -> ReplayConfig:
    threads = decoding_threads(config)
    depth = max(config.replay.prefetch_depth, threads + batches_per_take - 1)
    return dataclasses.replace(config.replay, prefetch_threads=threads, prefetch_depth=depth)


def _place(
    make: Callable[[int], T], steps: int, spec: Spec, config: Config, title: str, also: str = ""
) -> T:
    """`make` takes the number of steps to have room for on the device, or 0 for the disk."""
    on_cpu, location = jax.default_backend() == "cpu", config.replay.location
    needed = device_bytes(spec.observation, steps)
    if location == "auto" and on_cpu and needed <= _SMALL_COPY:
        location = "device"
    if not spec.images:  # Vectors are in the host's memory wherever the images would be.
        _log.info(f"{title}: states, in memory{also}.")
        return make(steps if location == "device" else 0)
    size = f"{needed / 1e9:.1f} GB" if needed >= 1e8 else f"{math.ceil(needed / 1e6)} MB"
    reason = f"its images would take {size} on the device"
    if location == "auto" and not on_cpu:
        free = device.free_bytes()
        reason += f", which has {free / 1e9:.1f} GB free"
        spare = min(free - needed, device.left_for_others(needed))
        location = "device" if spare >= _HEADROOM else "disk"
    if location == "device":
        remedy = f"The replay's images take {size}. Use --replay.location=disk."
        try:
            with device.blame_memory(remedy):
                replay = make(steps)
            _log.info(f"{title}: on the device ({size}){also}.")
            return replay
        except DeviceMemoryError:
            if config.replay.location == "device":
                raise
            reason += ", but another process was quicker"
    message = f"{title}: on disk, decoded by {decoding_threads(config)} threads ({reason})."
    if config.replay.location == "auto" and not on_cpu:
        _log.warning(f"{message} That may keep the GPU waiting: more cores help.")
    else:
        _log.info(message)
    return make(0)


def decoding_threads(config: Config) -> int:
    if config.replay.prefetch_threads:
        return config.replay.prefetch_threads
    if jax.default_backend() == "cpu":  # The update needs the cores.
        return 2
    return min(max(device.usable_cores(), 2), _MOST_THREADS)


def _steps_in_reach(config: Config, streams: int) -> int:
    """From the oldest that a scheduled batch may touch to the newest."""
    lag = math.ceil((config.replay.lag + 1) / config.updates_per_step)
    margin = (config.env.frame_stack + 2) * streams
    whole_run = config.frames // config.env.action_repeat
    return min(config.replay.capacity + lag, whole_run) + margin
