"""What --simulator=device needs of the other settings, and the parts that it is made of."""

import contextlib
import importlib
import math
import sys
from pathlib import Path
from typing import Any

import jax

from drqv2.agents.parts.base import Preset
from drqv2.config.schema import Config
from drqv2.config.settings import values_of
from drqv2.envs.batch_pool import make_pool
from drqv2.envs.custom.simulator import make_task
from drqv2.envs.device.own import Own
from drqv2.envs.device.tasks import FRAMES, TASKS
from drqv2.envs.device.worlds import Worlds
from drqv2.envs.tasks import is_custom_task
from drqv2.errors import UserError
from drqv2.evaluation.eval_tasks import Tests
from drqv2.evaluation.evaluators import Evaluator
from drqv2.evaluation.policy import Policy
from drqv2.modes.base import Mode
from drqv2.modes.device.evaluator import DeviceEvaluator, Match
from drqv2.modes.device.program import Program
from drqv2.modes.device.source import DeviceWorlds
from drqv2.replay.base import Replay
from drqv2.replay.mirror import Mirror
from drqv2.replay.ring import Ring
from drqv2.reporting.timer import StageTimer
from drqv2.runs.checkpoints import Checkpoints, Saved
from drqv2.sampling.corrections import Corrections
from drqv2.sampling.draws import Draws
from drqv2.sampling.selectors import Fading, Prioritized
from drqv2.specs import ArraySpec, Spec
from drqv2.system import device
from drqv2.system.preemption import StopRequest
from drqv2.system.warp_runtime import start_warp
from drqv2.training.learner import Learner
from drqv2.training.source import Source

_ALLOWED = {
    "agent.hindsight": (False,),
    "dataset": ("",),
    "demos": ("",),
    "distributed.actors": (0,),
    "env.as_images": ("",),
    "env.backgrounds": ("",),
    "env.success_classifier": ("",),
    "env.camera_shift": (0,),
    "env.color_shift": (0,),
    "env.python": ("",),
    "eval_in_training_env": (False,),
    "eval_mode": ("auto", "inline"),
    "replay.backend": ("local",),
    "replay.location": ("auto", "device"),
}
_HOSTS_OWN = {"env.replay_on_resume", "env.shadow_size", "env.timeout", "updates_per_dispatch"}
_HOSTS_OWN |= {"replay.lag", "replay.prefetch_depth", "replay.prefetch_threads"}
_SPARE_TICKS = 16
_WORLDS, _STRETCH = 64, 4
_MANY_WORLDS, _FEW_EPISODES = 32, 4


def _an_episode(task: str) -> int:
    """As `stagger_frames`. A user's task is not made yet, so its time limit is still unknown."""
    return FRAMES if task in TASKS else -1


def for_many_worlds(config: Config) -> dict[str, Any]:
    """As many updates, spread over more frames, since each world plays only a few episodes."""
    values = values_of(config)
    lengths = ["frames", "eval_every", "checkpoint_every", "video_every"]
    lengths += ["agent.noise_steps", "agent.early_steps", "agent.fading_steps"]
    return {
        "num_envs": _WORLDS,
        "stagger_frames": _an_episode(config.task),
        "updates_per_step": config.updates_per_step / _STRETCH,
        **{name: values[name] * _STRETCH for name in lengths if values.get(name)},
    }


class OnDevice(Mode):
    """Seeds that train together share the first one's worlds and programs."""

    why_no_profile = (
        "A run with --simulator=device is one compiled loop, and has no stages to time apart. "
        "Train it for a short while, and read fps in its metrics.csv."
    )
    program: Program

    @classmethod
    def fast(cls, paper: Config, fast: Preset) -> Preset:
        fast = {k: x for k, x in fast.items() if k not in ("eval_mode", "env.shadow_size")}
        return fast | for_many_worlds(paper.updated(fast))

    @classmethod
    def defaults(cls, config: Config, preset: Preset) -> Preset:
        return {"stagger_frames": _an_episode(config.task)} | super().defaults(config, preset)

    @classmethod
    def check(cls, config: Config) -> None:
        if config.task not in TASKS and ":" not in config.task:
            raise UserError(
                f"{config.task or 'A dataset'} cannot run on the device. Use --simulator=host, "
                f"your own environment in JAX, or one of: {', '.join(TASKS)}."
            )
        if config.renderer == "gl" and config.task in TASKS:
            raise UserError("On the device, Warp draws the images. Leave out --renderer=gl.")
        values = values_of(config)
        for name in (name for name, allowed in _ALLOWED.items() if values[name] not in allowed):
            raise UserError(
                f"--{name}={values[name]!s:.60} does not go with --simulator=device. Leave one out."
            )
        super().check(config)

    @classmethod
    def resolved(cls, config: Config) -> dict[str, Any]:
        """For the host to show a policy what it was trained on."""
        return {"renderer": "warp"} if config.renderer == "auto" and config.task in TASKS else {}

    @classmethod
    def on_host(cls, config: Config) -> Config:
        return config.updated({"simulator": "host", "num_envs": 1, "stagger_frames": 0})

    @property
    def in_background(self) -> bool:
        return False

    def open(self) -> Spec:
        if self.like:
            self.renderer = self.like.renderer
            return self.like.program.ring.spec
        with contextlib.closing(make_pool(self.config, 1)) as envs:
            self.traits = envs.traits
            draws = envs.spec.images and not is_custom_task(self.config.task)
            card = f"mujoco-warp on {jax.local_devices()[0].device_kind}"
            on_card = draws and jax.default_backend() != "cpu"
            self.renderer = card if on_card else envs.renderer_description
            return envs.spec

    def check_draws(self, draws: Draws) -> None:
        super().check_draws(draws)
        for name, draw in draws.by_name.items():
            if draw.later:
                raise UserError(
                    f"{self.config.agent.name} draws {name!r} with a later step, which the device "
                    "cannot find. Use --simulator=host."
                )
            if type(draw.select) not in (type(None), Prioritized, Fading, Corrections):
                raise UserError(
                    f"{self.config.agent.name} draws {name!r} with {type(draw.select).__name__}, "
                    "which runs on the host. The device draws only uniformly or with "
                    "drqv2.Prioritized or drqv2.Fading itself. Use --simulator=host."
                )
        if self.config.devices > 1:
            raise UserError(
                "With --simulator=device, devices can share seeds, but not one run's batch. "
                "Add --seeds, or leave out --devices."
            )

    def source(self, agent: Any, spec: Spec, draws: Draws) -> Source:
        config, self._match = self.config, list[Match]()
        if self.like:
            self.program, self._match = self.like.program, self.like._match
        else:
            worlds = _make_worlds(config, spec)
            self.program = Program(config, agent, worlds, _make_ring(config, worlds, draws))
        return DeviceWorlds(config, self.clock(config), StageTimer(), self.program)

    def updates_per_dispatch(self, draws: Draws) -> int:
        return 0

    def replay(self, learner: Learner, part: Draws, folder: Path, saved: Saved | None) -> Replay:
        mirror = Mirror(folder, self._position(learner, part, folder, saved), self.program.ring)
        return self.stack.enter_context(contextlib.closing(mirror))

    def marks(self) -> dict[str, ArraySpec]:
        """Nobody corrects a world on the device."""
        return {}

    def evaluator(
        self, learner: Learner, checkpoints: Checkpoints, stop: StopRequest, tests: Tests
    ) -> Evaluator:
        config, agent, params = self.config, learner.agent, learner.policy_params
        if not self._match:
            self._match.append(Match(config, agent, self.program.worlds, params))
        policy = Policy(agent, learner.spec, params, self.on_host(config), False) if tests else None
        return DeviceEvaluator(config, self._match[0], stop, tests, policy)

    def bytes_on_device(self, spec: Spec) -> int:
        return self.program.ring.bytes

    def described(self) -> str:
        return f"Worlds on the device: {self.config.num_envs}."

    def doubts(self) -> list[str]:
        config, each = self.config, self.config.frames // self.config.num_envs
        if config.num_envs < _MANY_WORLDS:
            return []
        if not (stagger := config.stagger_frames):
            return ["The worlds all start together. Set --stagger_frames to an episode's length."]
        stagger = self.program.stagger_frames if stagger < 0 else stagger
        few = (
            f"Each world will play only {each:,} frames, which may be too few episodes to learn "
            "from. Raise --frames, or lower --num_envs."
        )
        return [few] * (each < _FEW_EPISODES * stagger)

    def ignored(self) -> dict[str, str]:
        return dict.fromkeys(_HOSTS_OWN, "the run is on the device")


def _make_ring(config: Config, worlds: Worlds, draws: Draws) -> Ring:
    ticks = math.ceil(config.frames / config.env.action_repeat / config.num_envs)
    # A reset takes a tick too, and a user's episodes may end at their first step.
    resets = min(0.05 + config.env.action_repeat / FRAMES, 1) if config.task in TASKS else 1
    ticks += math.ceil(ticks * resets) + _SPARE_TICKS
    sizes = config.num_envs, config.replay.capacity, ticks, len(worlds.logged)
    ring = Ring(worlds.spec, draws, *sizes)
    if (needed := ring.bytes) > (room := device.room_bytes()):
        raise UserError(
            f"The replay needs {needed / 1e9:,.1f} GB on the device, which has {room / 1e9:,.1f} "
            "GB free. Lower --replay.capacity or --env.image_size, or use --simulator=host."
            + device.more_room()
        )
    return ring


def _make_worlds(config: Config, spec: Spec) -> Worlds:
    if config.task in TASKS:
        try:
            suite = importlib.import_module("drqv2.envs.device.suite")
        except ImportError as error:
            raise UserError(
                f"{config.task} needs MuJoCo Warp to run on the device ({error}).\n"
                "Run `pip install mujoco-warp`, or use --simulator=host."
            ) from error
        start_warp()
        if jax.default_backend() != "cpu" and not sys.modules["warp"].is_cuda_available():
            raise UserError(
                "JAX has a GPU, but Warp cannot use it, and may need a newer NVIDIA driver.\n"
                '`python -c "import warp; warp.init()"` says why. Or use --simulator=host.'
            )
        worlds: Worlds = suite.Suite(config.task, spec, config.env.camera)
        return worlds
    env = make_task(config.task, config.env.arguments)
    if not hasattr(env, "action_size"):
        raise UserError(
            f"{config.task} is not written in JAX, so it cannot run on the device. Use "
            f"--simulator=host, an environment like Brax's, or one of: {', '.join(TASKS)}."
        )
    if config.video_size and not spec.images:
        raise UserError(f"{config.task} has no image to film. Use --video_size=0.")
    return Own(env, spec)
