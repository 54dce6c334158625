"""Environments that step in lockstep: one in this process, or several in workers."""

import copy
import logging
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from typing import Any

import dm_env
import numpy as np
from numpy.typing import NDArray

from drqv2.config.schema import Config
from drqv2.envs.base import Environment, Traits
from drqv2.envs.factory import make_environment
from drqv2.envs.metronome import Metronome
from drqv2.envs.tasks import is_custom_task, is_dm_control
from drqv2.envs.worker import Recipe, Worker
from drqv2.envs.wrappers import Stopwatch
from drqv2.errors import PhysicsError, UserError, WorkerError
from drqv2.specs import Spec
from drqv2.system.user_code import only_here

_log = logging.getLogger(__name__)
_FIRST_FRAME_SECONDS = 120  # GL compiles nothing of ours, so this is plenty.


class _InProcess:
    """Like a Worker, but it works when its result is asked for."""

    def __init__(self, env: Environment) -> None:
        self._env = env

    def send(self, method: str, *arguments: Any) -> None:
        self._call = getattr(self._env, method), arguments

    def receive(self) -> Any:
        method, arguments = self._call
        return method(*arguments)

    def close(self) -> None:
        self._env.close()


class EnvironmentPool:
    """Environments go by their number. An observation is valid until its environment moves on."""

    spec: Spec

    def __init__(
        self,
        config: Config,
        count: int,
        rendering_stopwatch: Stopwatch = nullcontext,
        beside_training: bool = False,
    ) -> None:
        """`beside_training` keeps a user's environments out of this process, and quiet."""
        recipe = config.task, config.env, config.renderer, config.observation
        self._members: list[_InProcess | Worker] = []
        self._stepping: list[int] = []
        self.metronome = Metronome(config.control_rate)
        try:
            if count > 1:
                self._start_workers(recipe, count, quiet=beside_training)
                if config.renderer == "gl" and self.spec.images and is_dm_control(config.task):
                    self._draw_first_frames(config.env.image_size)
            elif not (
                beside_training and is_custom_task(config.task) and self._start_apart(recipe)
            ):
                env = make_environment(*recipe, rendering_stopwatch)
                self._members, self.spec = [_InProcess(env)], env.spec
            self.renderer_description: str = self._ask_first("describe_renderer")
            self.seconds_per_step: float = self._ask_first("seconds_per_step")
            self.traits: Traits = self._ask_first("traits")
        except BaseException:
            self.close()
            raise

    def __len__(self) -> int:
        return len(self._members)

    def reset(self, seeds: Mapping[int, int]) -> dict[int, dm_env.TimeStep]:
        self.metronome.restart()
        for env, seed in seeds.items():
            self._members[env].send("reset_with_seed", seed)
        return {env: self._members[env].receive() for env in seeds}

    def begin_step(self, actions: Mapping[int, NDArray[np.float32]]) -> None:
        """Returns as soon as the step is due, while the workers take it."""
        self.metronome.wait()
        for env, action in actions.items():
            self._members[env].send("step", action.tolist())  # A list pickles faster.
        self._stepping = list(actions)

    def end_step(self) -> Iterator[tuple[int, dm_env.TimeStep | PhysicsError]]:
        """Yields each result as it comes, in the order of the actions. Take them all."""
        for env in self._stepping:
            try:
                result = self._members[env].receive()
            except PhysicsError as error:
                result = error
            yield env, result

    def render(self, size: int) -> NDArray[np.uint8]:
        """The scene of environment 0."""
        image: NDArray[np.uint8] = self._ask_first("render", size)
        return image

    def episode_values(self, env: int) -> dict[str, float]:
        self._members[env].send("episode_values")
        values: dict[str, float] = self._members[env].receive()
        return values

    def check_seeding(self, seed: int) -> None:
        """Resets environment 0 three times, so it is not for one that may be a robot.

        `seed` is the one that comes next anyway: Gymnasium aims its camera by the first picture.
        """
        seeds = seed, seed ^ 1, seed
        first, _, again = (copy.deepcopy(self.reset({0: s})[0].observation) for s in seeds)
        if not all(np.array_equal(first[name], again[name]) for name in first):
            _log.warning(
                "The environment starts differently from the same seed, so runs and evaluations "
                "will not repeat. It should draw from the seed that its reset or its seed() is "
                "given, and keep nothing from one episode to the next."
            )

    def close(self) -> None:
        for member in self._members:
            member.close()

    def _start_workers(self, recipe: Recipe, count: int, quiet: bool) -> None:
        if why := only_here([recipe[0]]):
            raise UserError(f"Workers cannot make {recipe[0]}: {why}. Move that to a module.")
        for number in range(count):  # They would all warn alike.
            self._members.append(Worker(number, recipe, number == 0 and not quiet))
        self.spec, *_ = [worker.receive() for worker in self._members]

    def _start_apart(self, recipe: Recipe) -> bool:
        """Two instances in a process may share a GL context, a generator or a connection."""
        try:
            self._start_workers(recipe, 1, quiet=True)
        except (UserError, RuntimeError) as error:  # As when only this script defines the task.
            while self._members:
                self._members.pop().close()
            _log.warning(
                f"Another process cannot make the same {recipe[0]}, so evaluation shares this one, "
                f"and may disturb training. {str(error).strip().splitlines()[-1]:.300}"
            )
        return bool(self._members)

    def _draw_first_frames(self, size: int) -> None:
        """One at a time: first frames drawn together can hang (google-deepmind/mujoco#3444)."""
        for number, worker in enumerate(self._members):
            assert isinstance(worker, Worker)
            worker.send("render", size)
            if not worker.answers_within(_FIRST_FRAME_SECONDS):
                raise WorkerError(
                    f"The worker of environment {number} hangs in its first render with GL, after "
                    f"{_FIRST_FRAME_SECONDS} s. Some drivers do when several processes draw. "
                    "--renderer=warp_batch needs no GL."
                )
            worker.receive()

    def _ask_first(self, method: str, *arguments: Any) -> Any:
        self._members[0].send(method, *arguments)
        return self._members[0].receive()
