"""What is checked, recorded and said before a run's first step."""

import logging
import math
import shutil
from collections.abc import Mapping
from typing import Any

import jax

from drqv2.agents.parts.base import reads_reward
from drqv2.agents.parts.vision import shifts
from drqv2.config.files import write_config
from drqv2.config.schema import Config
from drqv2.datasets.dataset import name_of
from drqv2.envs.rendering.gl import IN_SOFTWARE, NVIDIA_HINT
from drqv2.envs.tasks import is_custom_task, is_dm_control
from drqv2.errors import UserError
from drqv2.launch.assembly import Parts
from drqv2.launch.presets import changed_settings, differences_from_paper, idle_settings
from drqv2.launch.resolve import recorded_config
from drqv2.modes import mode_of
from drqv2.modes.base import Mode
from drqv2.runs import provenance
from drqv2.runs.checkpoints import Checkpoints, Saved
from drqv2.runs.folder import RunFolder
from drqv2.runs.recorded import refuse_changes
from drqv2.runs.schedule import Schedule
from drqv2.specs import PRIVILEGED, Spec
from drqv2.system import device
from drqv2.training.learner import Learner

_log = logging.getLogger(__name__)
_COMPRESSED_SHARE = 0.35  # Of an image's bytes, on the suite's busier scenes.


def check_folder(folder: RunFolder, config: Config) -> None:
    folder.check_usable()
    if folder.holds_run():
        refuse_changes(recorded_config(str(folder.path)), config)


def find_checkpoint(folder: RunFolder, at_most: float = math.inf) -> Saved | None:
    """None if the run starts from nothing, which must not overwrite what it once learned."""
    checkpoints = Checkpoints(folder.checkpoints)
    saved = checkpoints.load_newest("state", at_most)
    # The first checkpoint comes before the first step.
    trained = any(checkpoints.frames("policy")) or len(list(folder.replay.glob("chunk-*"))) > 1
    if saved is None and trained:
        raise UserError(
            f"The run cannot continue: {folder.checkpoints} has no state files. "
            "Restore them if it had any, or choose another --run_dir."
        )
    return saved


def is_finished(state: Mapping[str, Any], config: Config) -> bool:
    """By the header of its newest state."""
    clock = mode_of(config).clock(config)
    spare = 0 if state["finished"] else clock.tick
    return state["frame"] - spare >= clock.length and not Schedule.of(state).pending


def has_finished(config: Config) -> bool:
    states = Checkpoints(RunFolder(config.run_dir).checkpoints).headers("state")
    return bool(states) and is_finished(states[max(states)], config)


def relabel(config: Config) -> None:
    """The one setting that still matters to a finished run."""
    folder, recorded = RunFolder(config.run_dir), recorded_config(config.run_dir)
    if recorded.label != config.label:
        relabelled = recorded.updated({"label": config.label})
        write_config(folder.config, relabelled, folder.recorded_provenance())


def record_and_announce(folder: RunFolder, parts: Parts, saved: Saved | None) -> None:
    mode, config, renderer = parts.mode, parts.mode.config, parts.mode.renderer
    changed = [name for name in changed_settings(config) if name != "run_dir"]
    if saved:
        provenance.report_changes(folder.recorded_provenance(), renderer, config)
    else:
        names = {flag: name_of(datasets) for flag, datasets in mode.datasets.items()}
        record = provenance.gather(renderer, config) | names | {"changed": changed}
        if mode.traits.has_privileged or PRIVILEGED in parts.spec.observation:
            record["has_privileged"] = True
        write_config(folder.config, config, record)
    verb = f"Continuing from {parts.source.clock.at(saved.frame)}" if saved else "Training"
    _log.info(f"{verb}: {config.agent.name} on {mode.subject()} ({config.preset}) in {folder.path}")
    announce_machine(mode)
    if mode.in_background:
        _log.info("Evaluations run in the background.")
    for dataset in mode.all_datasets:
        dataset.warn_of_differences(parts.spec, config)
    if not config.task:
        _log.info("With no --task to play, the run makes no evaluations.")
    if getattr(parts.agent, "offline", False) and not (mode.datasets or config.init_from):
        _log.warning(
            f"{config.agent.name} is made to learn from data, and has only its own steps. "
            "Give it --dataset, --demos or --init_from."
        )
    clock = parts.source.clock
    updates = parts.source.updates_by(clock.length // clock.per_step)
    for doubt in filter(None, [config.agent.doubt_about(config, updates), *mode.doubts()]):
        _log.warning(doubt)
    if parts.spec.objectives and reads_reward(parts.agent):
        _log.info(f"The agent learns from the sum of {parts.spec.objectives} objectives.")
    if is_custom_task(config.task):
        _log.info(f"The agent sees {describe_inputs(parts.spec)}, and nothing else.")
    for name, why in _idle_on_this_task(mode, parts.spec).items():
        if name in changed:
            _log.warning(f"{name} has no effect on training, since {why}.")
    for name, needed in idle_settings(config, changed).items():
        _log.warning(f"{name} has no effect without {needed}.")
    if config.preset != "quick" and provenance.describe_device() == "cpu":
        _log.info("The paper's settings take hours or days on a CPU. --preset=quick takes minutes.")


def _idle_on_this_task(mode: Mode, spec: Spec) -> dict[str, str]:
    config, reasons = mode.config, mode.ignored()
    if is_custom_task(config.task):
        reasons["env.shadow_size"] = "the environment draws its own images"
        sides = {spec.observation[name].shape[0] for name in spec.images}
        if sides and config.env.image_size not in sides and () not in spec.sources.values():
            reasons["env.image_size"] = "the environment's images keep their own size"
    elif not is_dm_control(config.task):
        reasons["env.camera"] = reasons["env.shadow_size"] = "there is no scene to draw"
    if not shifts(config.agent):
        reasons["agent.shift"] = "agent.augment has no shift"
    return reasons


def describe_inputs(spec: Spec) -> str:
    inputs = []
    for name, array in spec.observation.items():
        keys, size = spec.sources[name], "x".join(map(str, array.shape))
        source = " + ".join(key or "the observation" for key in keys) or "render()"
        kind, whose = "an image" if array.is_image else "a vector", " for its critic alone"
        inputs.append(f"{source} as {kind} of {size}{whose * (name == PRIVILEGED)}")
    return ", ".join(inputs)


def announce_machine(mode: Mode) -> None:
    config, renderer = mode.config, mode.renderer
    if config.preset == "fast":
        changes = (f"{n}={new} (from {old})" for n, (old, new) in differences_from_paper(config))
        _log.info(f"fast differs from paper in {', '.join(changes) or 'nothing here'}.")
    name = provenance.describe_device()
    kernels = f" Kernels: {provenance.describe_kernels(config)}." * (name == "cpu")
    _log.info(f"Device: {name}.{kernels} Renderer: {renderer}. {mode.described()}".strip())
    has_gpu = name != "cpu" or device.has_nvidia_gpu()
    if has_gpu and name == "cpu" and config.device != "cpu":
        _log.warning(
            "THIS MACHINE HAS A GPU, BUT JAX RUNS ON THE CPU, which is many times slower. "
            f"{device.CUDA_HINT}, or confirm with --device=cpu."
        )
    if name != "cpu" and config.renderer == "warp_batch" and renderer.endswith("on the CPU"):
        _log.warning(
            "JAX HAS A GPU, BUT WARP RENDERS ON THE CPU, which is many times slower. Warp may need "
            'a newer NVIDIA driver: `python -c "import warp; warp.init()"` says why.'
        )
    if has_gpu and IN_SOFTWARE in renderer:
        _log.warning(
            "THIS MACHINE HAS A GPU, BUT GL RENDERS IN SOFTWARE, which is many times slower. "
            f"{NVIDIA_HINT}."
        )
    elif IN_SOFTWARE in renderer:
        _log.warning("GL renders in software, which is slow. `drqv2 doctor` says more.")


def warn_of_small_disk(folder: RunFolder, mode: Mode, learner: Learner) -> None:
    step_bytes = 50 + 4 * learner.spec.action_size
    for array in learner.spec.observation.values():
        step_bytes += int(math.prod(array.shape) * (_COMPRESSED_SHARE if array.is_image else 4))
    state_bytes = sum(leaf.nbytes for leaf in jax.tree.leaves(learner.state))
    used = sum(path.stat().st_size for path in folder.path.glob("*/*.npz"))
    needed = mode.steps_on_disk() * step_bytes + 4 * state_bytes - used
    free = shutil.disk_usage(folder.path).free
    if needed > free:
        _log.warning(
            f"The run may need {needed / 1e6:,.0f} MB more, and its disk has {free / 1e6:,.0f} MB "
            "free. Free some, or start with a lower --replay.capacity or another --run_dir."
        )
