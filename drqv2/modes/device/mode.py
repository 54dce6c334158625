"""What --simulator=device needs of the other settings, and the parts that it is made of."""

import importlib
import math
import sys
from typing import Any

import jax

from drqv2.agents.parts.base import Params
from drqv2.config.schema import Config
from drqv2.envs.custom.simulator import make_task
from drqv2.envs.device.own import Own
from drqv2.envs.device.tasks import TASKS
from drqv2.envs.device.worlds import Worlds
from drqv2.envs.tasks import is_custom_task
from drqv2.errors import UserError
from drqv2.evaluation.eval_tasks import Tests
from drqv2.evaluation.policy import Policy
from drqv2.launch.rules import on_host
from drqv2.modes.device.evaluator import DeviceEvaluator, Match
from drqv2.modes.device.program import Program
from drqv2.replay.ring import Ring
from drqv2.sampling.draws import Draws, Needs
from drqv2.sampling.selectors import Prioritized
from drqv2.specs import Spec
from drqv2.system import device
from drqv2.system.preemption import Interruptible
from drqv2.system.warp_runtime import start_warp


class DeviceRun:
    """Seeds that train together share one."""

    def __init__(self, config: Config, agent: Any, spec: Spec, needs: Needs) -> None:
        self.ring, self._agent = _make_ring(config, spec, needs), agent
        self.program = Program(config, agent, _make_worlds(config, spec), self.ring)
        self._match: Match | None = None
        draws = config.observation == "pixels" and not is_custom_task(config.task)
        card = f"mujoco-warp on {jax.local_devices()[0].device_kind}"
        self.renderer = card if draws and jax.default_backend() != "cpu" else ""  # Or the host's.

    def evaluator(
        self, config: Config, params: Params, stop: Interruptible, tests: Tests
    ) -> DeviceEvaluator:
        self._match = self._match or Match(config, self._agent, self.program.worlds, params)
        policy = (
            Policy(self._agent, self.ring.spec, params, on_host(config), False) if tests else None
        )
        return DeviceEvaluator(config, self._match, stop, tests, policy)


def _make_ring(config: Config, spec: Spec, needs: Needs) -> Ring:
    for name, draw in needs.by_name.items() if isinstance(needs, Draws) else ():
        if type(draw.select) not in (type(None), Prioritized):
            raise UserError(
                f"{config.agent.name} draws {name!r} with {type(draw.select).__name__}, which runs "
                "on the host. The device draws only uniformly or with drqv2.Prioritized itself. "
                "Use --simulator=host."
            )
    ticks = math.ceil(config.frames / config.env.action_repeat / config.num_envs)
    ring = Ring(spec, needs, config.num_envs, config.replay.capacity, ticks)
    if (needed := ring.bytes) > (room := device.room_bytes()):
        raise UserError(
            f"The replay needs {needed / 1e9:,.1f} GB on the device, which has {room / 1e9:,.1f} "
            "GB free. Lower --replay.capacity or --env.image_size, or use --simulator=host."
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
