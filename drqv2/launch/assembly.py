"""Makes a run's agent, and has its mode make the rest."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from drqv2.agents import custom
from drqv2.agents.parts.adapter import draws_of
from drqv2.agents.parts.base import reads_reward
from drqv2.agents.parts.chunks import check_chunk_fits, chunk_length
from drqv2.agents.registry import AGENTS, find_agent, make_agent
from drqv2.config.schema import Config
from drqv2.envs.tasks import is_dm_control
from drqv2.errors import UserError
from drqv2.evaluation.eval_tasks import Tests, open_tests
from drqv2.kernels.library import xla_only
from drqv2.launch import batches, hindsight, packs, rules
from drqv2.matching import check_fits
from drqv2.modes import mode_of, placement
from drqv2.modes.base import Mode
from drqv2.replay.base import Replay
from drqv2.runs.checkpoints import Checkpoints, Saved
from drqv2.runs.folder import RunFolder
from drqv2.sampling.goals import Goals
from drqv2.specs import PRIVILEGED, Spec
from drqv2.system.device import check_devices, mesh_of, start_jax
from drqv2.training.health import Examiner
from drqv2.training.learner import Learner
from drqv2.training.loop import Loop
from drqv2.training.places.bundled import Bundled
from drqv2.training.places.single import Place
from drqv2.training.places.spread import Spread
from drqv2.training.source import Source

_SUITES_FRAMES = 1000  # In an episode.
OUT_OF_MEMORY = (
    "Use --replay.location=disk, a lower --updates_per_dispatch or --replay.prefetch_depth, or in "
    "a new run a lower --agent.batch_size or --env.image_size."
)


@dataclasses.dataclass
class Parts:
    """What can be made quickly, and before the run has a folder."""

    mode: Mode
    spec: Spec
    agent: Any
    source: Source
    group: int  # The updates in one call to the device.
    tests: Tests
    examiner: Examiner
    goals: Goals | None


def assemble(config: Config, stack: contextlib.ExitStack, like: Parts | None = None) -> Parts:
    """Finds the settings' last mistakes. `like` is another seed's, whose agent it shares."""
    mode = mode_of(config)(config, stack, like.mode if like else None)
    start_jax(config.device)
    check_devices(config.devices)
    spec = mode.open()
    agent = like.agent if like else make_agent(config, spec)
    draws = draws_of(agent)
    if like:
        packs.check_same_spec(like.mode.config, like.spec, config, spec)
    elif config.agent.name not in AGENTS:
        custom.warn_of_misspelt_overrides(kind := find_agent(config.agent.name))
        custom.check_wrappers(agent)
        custom.check_update_is_called(agent, spec)
        custom.check_options_used(kind, config.agent, spec)
    batches.check(mode, draws)
    for name, part in batches.parts_of(mode, draws).items():
        for dataset in mode.datasets.get(name, ()):
            dataset.check_fits(spec, config)
            placement.check_extras(config, part, dataset.directory, dataset.manifest)
    _check_beginning(mode, agent, spec)
    _check_acting(mode, agent, spec)
    goals = hindsight.open_goals(config, spec, draws, stack)
    placement.check_backend(config, spec)
    with contextlib.ExitStack() as passing:  # A background evaluator opens its own.
        keeper = passing if mode.in_background else stack
        tests = open_tests(rules.eval_task_configs(config), config, spec, keeper)
    source, group = mode.source(agent, spec, draws), mode.updates_per_dispatch(draws)
    examiner = like.examiner if like else Examiner(config)
    return Parts(mode, spec, agent, source, group, tests, examiner, goals)


def _check_acting(mode: Mode, agent: Any, spec: Spec) -> None:
    config = mode.config
    if chunk := chunk_length(agent):
        frames = mode.traits.time_limit or (
            _SUITES_FRAMES if is_dm_control(config.task) else math.inf
        )
        lengths = {config.task: frames / spec.action_repeat}
        lengths |= {str(each.directory): each.mean_episode for each in mode.all_datasets}
        for name, steps in lengths.items():
            check_chunk_fits(chunk, name, steps)
    if PRIVILEGED in spec.observation:
        custom.check_acts_unprivileged(agent, spec)


def _check_beginning(mode: Mode, agent: Any, spec: Spec) -> None:
    """A run that has begun keeps its meaning, and its task must still be what it learned on."""
    config = mode.config
    policies = Checkpoints(RunFolder(config.run_dir).checkpoints) if config.run_dir else None
    if policies and (headers := policies.headers("policy")):
        if config.task:
            check_fits(Spec.from_json(headers[max(headers)]["spec"]), spec, config.task)
        reordered = [each.directory for each in mode.all_datasets if each.reordering]
        if reordered and "env.state_order" not in RunFolder(config.run_dir).recorded_settings():
            raise UserError(
                f"{config.run_dir} learned from {reordered[0]} with the parts of the "
                "state in another order than its task's.\nTrain again in a new --run_dir."
            )
        return
    if mode.traits.flaw:
        raise UserError(mode.traits.flaw)
    for dataset in mode.all_datasets:
        dataset.check_meaning(spec, config, reads_reward(agent) and config.agent.name != "bc")
    if config.env.action_repeat % (repeat := mode.traits.action_repeat):
        raise UserError(
            f"{config.task} is made for an action repeat of {repeat}. "
            f"Give --env.action_repeat={repeat}, or change that in its own config."
        )


def make_learner(parts: Parts, place: Place | None = None) -> Learner:
    config = parts.mode.config
    place = place or place_for(config, parts.agent, parts.group)
    with xla_only(config.xla_only):
        return Learner(parts.agent, parts.spec, config.seed, place, parts.group, config.agent.name)


def place_for(config: Config, agent: Any, group: int) -> Place:
    if mesh := mesh_of(config.devices):
        return Spread(mesh, config.deterministic)
    # A call of many updates gains little. With --kernels=xla, it would change the rounding.
    if jax.default_backend() == "cpu" and group == 1 and not config.xla_only:
        return Bundled(config.deterministic, agent.policy_params)
    return Place(config.deterministic)


def make_loop(parts: Parts, learner: Learner, folder: Path, saved: Saved | None = None) -> Loop:
    """A replay that grows is kept in `folder`."""
    mode, shares = (
        parts.mode,
        batches.parts_of(parts.mode, learner.draws._replace(goals=parts.goals)),
    )
    if saved:
        learner.restore(saved)
    parts.source.attach(learner, saved)
    replays: dict[str, Replay] = {}
    if "demos" in shares:  # The few demonstrations get room first.
        demos = placement.open_dataset(
            mode.datasets["demos"], learner, shares["demos"], mode.config
        )
        replays["demos"] = mode.stack.enter_context(contextlib.closing(demos))
    own = mode.replay(learner, shares[mode.replay_name], folder, saved)
    for name, replay in (replays := {mode.replay_name: own} | replays).items():
        if saved:
            replay.restore(saved.under(name))
    return Loop(parts.source, replays, learner)


@contextlib.contextmanager
def bare_loop(config: Config, directory: Path) -> Iterator[Loop]:
    """Started, with no logs, evaluations or checkpoints around it. For measurements."""
    with contextlib.ExitStack() as stack:
        parts = assemble(config, stack)
        loop = make_loop(parts, make_learner(parts), directory)
        loop.start()
        yield loop
