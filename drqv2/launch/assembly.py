"""Reads the flags that choose a kind of run, and makes its source, replays and evaluator."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from drqv2.agents.custom import check_used, warn_of_misspelt_overrides
from drqv2.agents.parts.adapter import needs_of
from drqv2.agents.parts.wrapper import standardizes
from drqv2.agents.registry import find_agent, make_agent
from drqv2.config.schema import Config
from drqv2.datasets.dataset import Dataset, source_of
from drqv2.envs.batch_pool import make_pool
from drqv2.envs.factory import environment_of
from drqv2.envs.pool import EnvironmentPool
from drqv2.envs.tasks import is_custom_task
from drqv2.evaluation.background import BackgroundEvaluator
from drqv2.evaluation.episodes import open_evaluation_envs
from drqv2.evaluation.eval_tasks import open_tests
from drqv2.evaluation.evaluators import Evaluator, InlineEvaluator
from drqv2.evaluation.policy import Policy
from drqv2.experiment.clock import clock_of
from drqv2.kernels.library import xla_only
from drqv2.launch import batches, packs, rules
from drqv2.modes import placement
from drqv2.modes.actors.cluster import Cluster
from drqv2.modes.actors.fleet import Fleet
from drqv2.modes.actors.source import STAGES, Actors
from drqv2.modes.device.mode import DeviceRun
from drqv2.modes.device.source import DeviceWorlds
from drqv2.modes.host import HostEnvs
from drqv2.modes.offline import Offline
from drqv2.replay.base import Position, Replay
from drqv2.replay.fixed import FixedReplay
from drqv2.replay.mirror import Mirror
from drqv2.replay.online import empty_position
from drqv2.replay.store.manifest import Manifest
from drqv2.reporting.timer import StageTimer
from drqv2.runs.checkpoints import Checkpoints, Saved
from drqv2.runs.provenance import NO_RENDERER
from drqv2.sampling.draws import Draws, Needs
from drqv2.specs import Spec
from drqv2.system.device import check_devices, mesh_of, start_jax, takes_several_processes
from drqv2.system.preemption import StopRequest
from drqv2.training.health import Examiner
from drqv2.training.learner import Learner
from drqv2.training.loop import Loop
from drqv2.training.places.single import Place
from drqv2.training.places.spread import Spread
from drqv2.training.source import Source

OUT_OF_MEMORY = (
    "Use --replay.location=disk, a lower --updates_per_dispatch or --replay.prefetch_depth, or in "
    "a new run a lower --agent.batch_size or --env.image_size."
)
_UPDATES_PER_GPU_DISPATCH = 8


def evaluates_in_background(config: Config) -> bool:
    """Call it once JAX has started."""
    if config.eval_mode == "inline" or config.simulator == "device" or not config.eval_episodes:
        return False
    on_gpu = jax.default_backend() != "cpu"
    has_room = not on_gpu or takes_several_processes()
    if config.eval_mode == "auto":
        # A CPU has no idle cores. A user's two environments may not be safe to move at once.
        hindered = is_custom_task(config.task) or rules.obstacle_to_background(config)
        return on_gpu and has_room and not hindered
    if not has_room:
        raise rules.no_background("the GPU is set to serve one process alone")
    return True


class Experiment:
    """Making one is quick, and finds the settings' last mistakes. Its methods do the long work.

    `stack` closes all that it opens. `like` is another seed's, whose agent is traced already.
    """

    def __init__(
        self, config: Config, stack: contextlib.ExitStack, like: "Experiment | None" = None
    ) -> None:
        self.config, self.clock, self.stack = config, clock_of(config), stack
        paths = {"dataset": config.dataset, "demos": config.demos}
        self.datasets = {flag: Dataset(flag, path) for flag, path in paths.items() if path}
        start_jax(config.device)
        check_devices(config.devices)
        self.in_background = evaluates_in_background(config)
        self.renderer_description = NO_RENDERER
        self.envs: EnvironmentPool | None = None  # Training's, or else evaluation's.
        actors = config.distributed.actors
        self._on_host = not (config.dataset or actors or config.simulator == "device")
        # With a dataset, the evaluation's environment may be the one robot.
        self._may_reset = is_custom_task(config.task) and not config.dataset
        timer = StageTimer(self._on_host and config.num_envs > 1, STAGES if actors else ())
        self.spec: Spec
        if like and like.on_device:  # The seeds share its worlds.
            self.spec, self.renderer_description = like.spec, like.renderer_description
        else:
            self.spec = self._meet_task(timer)
        self.agent: Any = like.agent if like else make_agent(config, self.spec)
        self.needs: Needs = needs_of(self.agent)
        if like:
            packs.check_same_spec(like.config, like.spec, config, self.spec)
        else:
            warn_of_misspelt_overrides(find_agent(config.agent.name))
            check_used(self.agent, config.agent, self.spec, self.needs)
        batches.check(config, self.needs)
        for name, part in batches.parts_of(config, self.needs).items():
            if dataset := self.datasets.get(name):
                dataset.check_fits(self.spec, config)
                batches.check_extras(config, part, dataset.directory, dataset.manifest)
        placement.check_backend(config, self.spec)
        self._test_configs = rules.eval_task_configs(config)
        with contextlib.ExitStack() as passing:  # A background evaluator opens its own.
            keeper = passing if self.in_background else stack
            self._tests = open_tests(self._test_configs, self.spec, keeper)
        self.on_device: DeviceRun | None = like.on_device if like else None
        if config.simulator == "device" and not like:
            self.on_device = DeviceRun(config, self.agent, self.spec, self.needs)
            self.renderer_description = self.on_device.renderer or self.renderer_description
        self.source = self._make_source(timer)
        self.examiner: Examiner = like.examiner if like else Examiner(config)

    @property
    def updates_per_dispatch(self) -> int:
        """0 if the device's own loop makes them."""
        config, on_cpu = self.config, jax.default_backend() == "cpu"
        most = config.updates_per_dispatch or (1 if on_cpu else _UPDATES_PER_GPU_DISPATCH)
        due = most if config.dataset else math.floor(config.num_envs * config.updates_per_step)
        if isinstance(self.needs, Draws):  # A later batch would need this group's priorities.
            most = min(most, config.replay.lag)
        return 0 if self.on_device else max(1, min(most, due))

    def make_learner(self, place: Place | None = None) -> Learner:
        config = self.config
        if place is None:
            mesh, repeats = mesh_of(config.devices), config.deterministic
            place = Place(repeats) if mesh is None else Spread(mesh, repeats)
        how = config.seed, place, self.updates_per_dispatch, config.agent.name
        with xla_only(config.xla_only):
            return Learner(self.agent, self.spec, *how)

    def make_evaluator(
        self, learner: Learner, checkpoints: Checkpoints, stop: StopRequest
    ) -> Evaluator | None:
        config, envs = self.config, self.envs
        if not config.eval_episodes:
            return None
        evaluator: Evaluator
        if self.on_device:
            evaluator = self.on_device.evaluator(config, learner.policy_params, stop, self._tests)
        elif self.in_background:
            evaluator = BackgroundEvaluator(
                config, self.spec, checkpoints, stop, self._may_reset, self._test_configs
            )
        else:
            policy = Policy(self.agent, self.spec, learner.policy_params, config, explore=False)
            if envs is None or (self._on_host and not config.eval_in_training_env):
                envs = open_evaluation_envs(config, self._may_reset, beside_training=True)
                self.stack.callback(envs.close)
            evaluator = InlineEvaluator(config, policy, envs, stop, self._tests)
        self.stack.callback(evaluator.close)
        return evaluator

    def make_loop(self, learner: Learner, directory: Path, saved: Saved | None = None) -> Loop:
        """A replay that grows is kept in `directory`. Each is named as checkpoints name it."""
        config, parts = self.config, batches.parts_of(self.config, self.needs)
        if saved:
            learner.restore(saved)
        self.source.attach(learner, saved)
        replays: dict[str, Replay] = {}
        for name, part in reversed(parts.items()):  # The few demonstrations get room first.
            how = self.spec, part, config, learner.group
            if name in self.datasets:
                replays[name] = placement.open_dataset(self.datasets[name], *how, learner.updates)
            else:
                position = saved.header[name] if saved else self._empty_position()
                batches.check_extras(config, part, directory, Manifest.from_json(position["store"]))
                replays[name] = (
                    Mirror(directory, position, self.on_device.ring)
                    if self.on_device
                    else placement.open_replay(directory, position, *how)
                )
            self.stack.callback(replays[name].close)
            if saved:
                replays[name].restore(saved.under(name))
        # Weights from another run come with the scale of the inputs that they learned on.
        data = replays.get("dataset")
        is_new = not (saved or config.inherits_policy)
        if isinstance(data, FixedReplay) and is_new and standardizes(self.agent):
            learner.state = self.agent.standardized(learner.state, data.moments())
        return Loop(self.source, {name: replays[name] for name in parts}, learner)

    def _empty_position(self) -> Position:
        extras = self.needs.extras if isinstance(self.needs, Draws) else {}
        return empty_position(self.spec, source_of(self.config, self.spec), extras)

    def _meet_task(self, timer: StageTimer) -> Spec:
        """Opens the environments that this process will use. If there are none, it tries one."""
        config = self.config
        if not config.task:
            return self.datasets["dataset"].spec(config)
        with contextlib.ExitStack() as passing:
            if config.dataset and not config.eval_episodes:  # It still needs the actions' range.
                spec: Spec = passing.enter_context(contextlib.closing(environment_of(config))).spec
                return spec
            if self._on_host:
                self.envs = make_pool(config, config.num_envs, lambda: timer.stage("rendering"))
            elif config.eval_episodes and not self.in_background and config.simulator == "host":
                self.envs = open_evaluation_envs(config, self._may_reset)
            envs = self.envs or make_pool(config, 1)
            (self.stack if self.envs else passing).callback(envs.close)
            self.renderer_description = envs.renderer_description
            films = config.eval_episodes and config.video_size and config.simulator == "host"
            if films and not envs.spec.images:
                envs.render(config.video_size)  # Only the videos will need the renderer.
            return envs.spec

    def _make_source(self, timer: StageTimer) -> Source:
        config = self.config
        if config.dataset:
            return Offline(config, self.clock, timer)
        if self.on_device:
            return DeviceWorlds(config, self.clock, timer, self.on_device.program)
        if self._on_host and self.envs:
            return HostEnvs(config, self.clock, timer, self.envs)
        cluster = self.stack.enter_context(contextlib.closing(Cluster(config)))
        fleet = Fleet(cluster, config, self.spec, self.renderer_description)
        return Actors(config, self.clock, timer, fleet)


@contextlib.contextmanager
def bare_loop(config: Config, directory: Path) -> Iterator[Loop]:
    """Started, with no logs, evaluations or checkpoints around it. For measurements."""
    with contextlib.ExitStack() as stack:
        experiment = Experiment(config, stack)
        loop = experiment.make_loop(experiment.make_learner(), directory)
        loop.start()
        yield loop
