"""Trains several seeds in one process, with one compiled update."""

import collections
import contextlib
import logging
import math
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from drqv2.config.schema import Config
from drqv2.errors import Preempted, UserError
from drqv2.launch import packs, preflight
from drqv2.launch.assembly import assemble
from drqv2.launch.train import folder_name, opened, prepared
from drqv2.reporting.callbacks import Callbacks
from drqv2.reporting.progress import ProgressBar
from drqv2.runs.checkpoints import Checkpoints
from drqv2.runs.folder import RunFolder
from drqv2.system.device import blame_memory, mesh_of, start_jax
from drqv2.system.preemption import StopRequest
from drqv2.system.streams import outliving_readers
from drqv2.training.places.stack import Stack
from drqv2.training.run import Run, train_runs

_log = logging.getLogger(__name__)
Ending = Exception | None
_START = 0, 0, False  # As a point of `_points_of`.
_OUT_OF_MEMORY = "Give fewer --seeds at a time, or more --devices. Their checkpoints are kept."


def train_seeds(configs: Sequence[Config]) -> list[Path]:
    """Trains runs that differ only in their seeds, together, as `drqv2 train --seeds` does.

        drqv2.train_seeds(
            [drqv2.make_config({"seed": seed, "run_dir": f"runs/mine/{seed}"}) for seed in (1, 2)]
        )

    Each is an ordinary run, which `train` can also continue alone. If one fails, the others go on.

    Args:
        configs: Up to 64, from `make_config`. They may differ in `seed`, `run_dir` and `label`.
            With `devices` above 1, the seeds are shared among so many devices.

    Returns:
        The runs' folders, in the same order.

    Raises:
        UserError: The runs cannot train together, or some have failed. The message says why.
        Preempted: A signal, such as Ctrl-C, stopped the runs. The same call continues them.
    """
    configs = [prepared(config) for config in configs]
    packs.check_can_pack(configs)
    start_jax(configs[0].device)
    devices, endings = configs[0].devices, dict[int, Ending]()
    # Or a seed that is continued alone would ask for all the devices, to share its batch.
    runs = {config.seed: config.updated({"devices": 1}) for config in configs}
    with outliving_readers(), StopRequest() as stop:
        for seeds in _in_step(runs):
            if stop.signal_name:
                endings |= dict.fromkeys(seeds, Preempted())
            else:
                with blame_memory(_OUT_OF_MEMORY):
                    endings |= _train_pack(runs, seeds, devices, stop)
    folders = {seed: RunFolder(config.run_dir).path for seed, config in runs.items()}
    if stopped := [seed for seed, ending in endings.items() if isinstance(ending, Preempted)]:
        raise Preempted(
            f"{stop.signal_name} stopped {len(stopped)} of {len(runs)} seeds. The same command "
            f"continues them, with --run_dir={folders[stopped[0]].parent}"
        )
    if failed := [str(seed) for seed, ending in endings.items() if ending]:
        raise UserError(
            f"{len(failed)} of {len(runs)} seeds failed: {', '.join(failed)}. Each cause is above."
        )
    return list(folders.values())


def _in_step(runs: dict[int, Config]) -> list[dict[int, float]]:
    """The seeds that are at the same point, such as the start, each with its frame there.

    A pack that was killed between two seeds' checkpoints goes back to the last that all have.
    """
    points = {seed: _points_of(config) for seed, config in runs.items()}
    groups = collections.defaultdict[object, dict[int, float]](dict)
    waiting = {own[0][0] for own in points.values() if own}
    for seed, own in points.items():
        earlier = [each for each in own[1:] if each[0] in waiting]
        point, frame = [*earlier, *own, (_START, math.inf)][0]
        groups[point][seed] = frame
    return list(groups.values())


def _points_of(config: Config) -> list[tuple[object, float]]:
    """Its newest checkpoint, and the one before if a pack has brought it on from there."""

    def point(header: dict[str, Any]) -> object:
        ticks = header.get("ticks", header["frame"])  # Worlds that reset make a seed's frames less.
        return ticks, header["updates"], preflight.is_finished(header, config)

    folder = RunFolder(config.run_dir)
    try:
        saved = preflight.find_checkpoint(folder) if config.run_dir else None
    except UserError:  # Opening it will say so.
        saved = None
    if saved is None:
        return []
    headers = (
        Checkpoints(folder.checkpoints).headers("state") if saved.header.get("in_pack") else {}
    )
    older = [(point(header), frame) for frame, header in headers.items() if frame < saved.frame]
    return [(point(saved.header), math.inf), *older[-1:]]


def _train_pack(
    runs: dict[int, Config], frames: dict[int, float], devices: int, stop: StopRequest
) -> dict[int, Ending]:
    """Gives a folder to each of `runs` that has none."""
    endings, seeds = dict[int, Ending](), list(frames)

    def leave(seed: int, error: Ending) -> None:
        places[seed].leave()
        try:
            with stacks[seed]:
                if error:
                    raise error  # So that its run sees it, and adds the remedy.
            endings[seed] = None
        except Preempted as ending:
            endings[seed] = ending
        except Exception as ending:
            endings[seed] = ending
            bug = f"{ending!r}\n{traceback.format_exc().rstrip()}"
            _log.warning(f"Seed {seed} failed. {ending if isinstance(ending, UserError) else bug}")

    with contextlib.ExitStack() as everything:
        stack = Stack(len(seeds), mesh_of(min(devices, len(seeds))), runs[seeds[0]].deterministic)
        everything.callback(stack.close)  # At once, since the next seeds need the memory.
        places = dict(zip(seeds, stack.places, strict=True))
        bar = everything.enter_context(contextlib.closing(ProgressBar()))
        stacks = {seed: everything.enter_context(contextlib.ExitStack()) for seed in seeds}
        first = assemble(runs[seeds[0]], stacks[seeds[0]])
        packs.check_room(first.mode, first.agent, first.spec, stack)
        others = [assemble(runs[seed], stacks[seed], like=first) for seed in seeds[1:]]
        root, going = None, dict[int, Run]()
        with _saying_things_once():
            for seed, parts in zip(seeds, [first, *others], strict=True):
                if not runs[seed].run_dir:
                    root = root or RunFolder.new(folder_name(first.mode.config, "seeds")).path
                    runs[seed] = runs[seed].updated({"run_dir": str(root / f"seed={seed}")})
                    parts.mode.config = runs[seed]
                try:
                    _, run = stacks[seed].enter_context(
                        opened(parts, stop, bar, places[seed], Callbacks(), frames[seed])
                    )
                    going |= {seed: run} if run else {}
                except (UserError, Preempted) as error:
                    leave(seed, error)
        train_runs(going, stop, leave)
    return endings


@contextlib.contextmanager
def _saying_things_once() -> Iterator[None]:
    """Every seed would announce the same machine, and warn of the same settings."""
    firsts: dict[str, logging.LogRecord] = {}

    def is_new(record: logging.LogRecord) -> bool:
        return firsts.setdefault(record.getMessage(), record) is record

    with contextlib.ExitStack() as stack:
        for handler in logging.getLogger("drqv2").handlers:
            handler.addFilter(is_new)
            stack.callback(handler.removeFilter, is_new)
        yield
