"""All that a run knows of its way of training."""

import abc
import contextlib
import functools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import jax

from drqv2.agents.parts.base import Preset
from drqv2.config.files import folders_in
from drqv2.config.schema import Config
from drqv2.datasets.dataset import Dataset, datasets_in, source_of
from drqv2.envs.base import Traits
from drqv2.envs.batch_pool import make_pool
from drqv2.envs.pool import EnvironmentPool
from drqv2.envs.tasks import is_custom_task
from drqv2.errors import UserError
from drqv2.evaluation.background import BackgroundEvaluator, evaluates_in_background
from drqv2.evaluation.episodes import open_evaluation_envs
from drqv2.evaluation.eval_tasks import Tests
from drqv2.evaluation.evaluators import Evaluator, InlineEvaluator
from drqv2.evaluation.policy import Policy
from drqv2.modes import placement
from drqv2.replay.base import Position, Replay
from drqv2.replay.online import empty_position
from drqv2.replay.store.manifest import Manifest
from drqv2.runs.checkpoints import Checkpoints, Saved
from drqv2.runs.provenance import NO_RENDERER
from drqv2.sampling.draws import Draws
from drqv2.specs import CORRECTED, ArraySpec, Spec
from drqv2.system.preemption import StopRequest
from drqv2.training.clock import Clock, clock_of_frames
from drqv2.training.learner import Learner
from drqv2.training.source import Source

_UPDATES_PER_GPU_DISPATCH = 8


class Mode(abc.ABC):
    """Its class methods answer for the settings alone, and an instance serves one run.

    As it stands, it suits a run that collects steps into a replay of its own. `stack` closes all
    that it opens. `like` is that of another seed in the same pack.
    """

    replay_name: ClassVar[str] = "replay"  # In a checkpoint.
    can_pack: ClassVar[bool] = True  # Whether seeds make the same updates at the same moments.
    why_no_profile: ClassVar[str] = ""

    @classmethod
    def clock(cls, config: Config) -> Clock:
        return clock_of_frames(config)

    @classmethod
    def given(cls, config: Config, given: Mapping[str, Any]) -> dict[str, Any]:
        """The settings that count as the user's."""
        for path in folders_in(str(given.get("demos") or "")):
            if Path(path).expanduser().is_dir():
                Dataset("demos", path).check_repeat_is_known(given.get("task", config.task), given)
        return dict(given)

    @classmethod
    def fast(cls, paper: Config, fast: Preset) -> Preset:
        """What that preset changes, of what it usually does."""
        return fast

    @classmethod
    def defaults(cls, config: Config, preset: Preset) -> Preset:
        """A user's task has no action repeat, and `quick` keeps to as many steps."""
        if not (config.preset == "quick" and is_custom_task(config.task)):
            return preset
        lengths = "frames", "seed_frames", "eval_every", "checkpoint_every"
        repeat = preset.get("env.action_repeat", 1)
        return preset | {
            name: preset.get(name, getattr(config, name)) // repeat for name in lengths
        }

    @classmethod
    def check(cls, config: Config) -> None:
        """Refuses settings that cannot work here."""
        if not config.task:
            raise UserError("task is empty, which only a run on a --dataset allows. Name one.")
        if config.frames < config.seed_frames:
            raise UserError(
                f"frames ({config.frames}) is less than seed_frames ({config.seed_frames}), so the "
                "run would end before it learns. Raise --frames or lower --seed_frames."
            )
        if config.stagger_frames < 0 and cls.on_host(config) is config:
            raise UserError("stagger_frames is -1 only on the device. Give an episode's length.")
        placement.check_processes(cls.on_host(config))

    @classmethod
    def refusal_of(cls, name: str) -> str:
        """Why a user may not change this setting here, or ""."""
        if name.startswith("distributed."):
            return f"{name} has no effect without actors. Add --distributed.actors=N."
        if name == "stall_seconds":
            return "stall_seconds has no effect alone. Add --control_rate=HZ."
        if name == "updates":
            return "updates is the length of a run on a --dataset. Add one, or use --frames."
        return ""

    @classmethod
    def resolved(cls, config: Config) -> dict[str, Any]:
        """The settings that it fills in."""
        return {}

    @classmethod
    def on_host(cls, config: Config) -> Config:
        """The settings with which the host plays the run's policy."""
        return config

    def __init__(self, config: Config, stack: contextlib.ExitStack, like: Self | None) -> None:
        self.config, self.stack, self.like = config, stack, like
        self.datasets = {"demos": datasets_in("demos", config.demos)} if config.demos else {}
        self.streams = config.num_envs  # Environments that add to the replay.
        self.renderer, self.traits = NO_RENDERER, Traits()
        self.envs: EnvironmentPool | None = None  # Those that this process holds from the start.
        self.may_reset = is_custom_task(config.task)  # To check that starts follow the seed.

    @property
    def all_datasets(self) -> list[Dataset]:
        return [dataset for some in self.datasets.values() for dataset in some]

    @functools.cached_property
    def in_background(self) -> bool:
        return evaluates_in_background(self.config)

    def open(self) -> Spec:
        """Opens the environments that evaluate here. If there are none, it tries one."""
        if self.config.eval_episodes and not self.in_background:
            return self.hold(open_evaluation_envs(self.config, self.may_reset))
        with contextlib.closing(make_pool(self.config, 1)) as envs:
            return self.meet(envs)

    def hold(self, envs: EnvironmentPool) -> Spec:
        self.envs = self.stack.enter_context(contextlib.closing(envs))
        return self.meet(envs)

    def meet(self, envs: EnvironmentPool) -> Spec:
        config, self.renderer, self.traits = self.config, envs.renderer_description, envs.traits
        if config.eval_episodes and config.video_size and not envs.spec.images:
            envs.render(config.video_size)  # Only the videos will need the renderer.
        return envs.spec

    def check_draws(self, draws: Draws) -> None:
        config, longest = self.config, max(draw.steps for draw in draws.by_name.values())
        if min(config.seed_steps, config.replay.capacity) < (steps := longest * self.streams):
            raise UserError(
                f"The agent learns from windows of {longest} steps. Set --seed_frames to at least "
                f"{steps * config.env.action_repeat}, and --replay.capacity to at least {steps}."
            )

    @abc.abstractmethod
    def source(self, agent: Any, spec: Spec, draws: Draws) -> Source: ...

    def updates_per_dispatch(self, draws: Draws) -> int:
        """0 if the source makes the updates itself."""
        due = math.floor(self.config.num_envs * self.config.updates_per_step)
        return max(1, min(self._largest_dispatch(draws), due))

    def _largest_dispatch(self, draws: Draws) -> int:
        config, on_cpu = self.config, jax.default_backend() == "cpu"
        most = config.updates_per_dispatch or (1 if on_cpu else _UPDATES_PER_GPU_DISPATCH)
        # A later batch would need this group's priorities.
        return most if draws.plain else min(most, config.replay.lag)

    def replay(self, learner: Learner, part: Draws, folder: Path, saved: Saved | None) -> Replay:
        """It gives that `part` of each batch, and keeps its steps in `folder`."""
        position = self._position(learner, part, folder, saved)
        how = learner.spec, part, self.config, learner.group, self.streams
        replay = placement.open_replay(folder, position, *how)
        return self.stack.enter_context(contextlib.closing(replay))

    def marks(self) -> dict[str, ArraySpec]:
        """What a new store keeps of each step, beside what the agent records."""
        return {CORRECTED: ArraySpec((), "bool")} if is_custom_task(self.config.task) else {}

    def _position(
        self, learner: Learner, part: Draws, folder: Path, saved: Saved | None
    ) -> Position:
        source = source_of(self.config, learner.spec)
        empty = empty_position(learner.spec, source, {**learner.draws.extras, **self.marks()})
        position: Position = saved.header[self.replay_name] if saved else empty
        placement.check_extras(self.config, part, folder, Manifest.from_json(position["store"]))
        return position

    def evaluator(
        self, learner: Learner, checkpoints: Checkpoints, stop: StopRequest, tests: Tests
    ) -> Evaluator:
        config, spec = self.config, learner.spec
        if self.in_background:
            configs = {name: its_config for name, (its_config, _) in tests.items()}
            return BackgroundEvaluator(config, spec, checkpoints, stop, self.may_reset, configs)
        policy = Policy(learner.agent, spec, learner.policy_params, config, explore=False)
        return InlineEvaluator(config, policy, self.evaluation_envs(), stop, tests)

    def evaluation_envs(self) -> EnvironmentPool:
        assert self.envs
        return self.envs

    def bytes_on_device(self, spec: Spec) -> int:
        """That its replay must have there."""
        on_device = self.config.replay.location == "device"
        return placement.bytes_on_device(spec, self.config, self.streams) * on_device

    def steps_on_disk(self) -> float:
        """Evicted steps stay until neither of the two checkpoints needs them."""
        config, repeat = self.config, self.config.env.action_repeat
        kept = config.replay.capacity + 2 * config.checkpoint_every / repeat
        return min(config.frames / repeat, kept)

    def subject(self) -> str:
        """What it trains on."""
        return self.config.task

    def described(self) -> str:
        """What a run says of it at its start."""
        return f"Workers: {self.config.num_envs}." * (self.config.num_envs > 1)

    def doubts(self) -> list[str]:
        """Warnings for the run's start."""
        return []

    def ignored(self) -> dict[str, str]:
        """The settings that have no effect here, each with the reason."""
        config = self.config
        in_children = config.env.python or config.num_envs > 1 or self.in_background
        if in_children or config.replay.backend != "local":
            return {}
        why = "its one environment is in the run's own process. If it hangs, a second SIGTERM ends"
        return {"env.timeout": f"{why} the run"}
