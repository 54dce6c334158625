"""Plays a policy's mean actions, to score it or to film it."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from drqv2.agents.protocol import Params
from drqv2.config.schema import Config
from drqv2.envs.base import PhysicsError
from drqv2.envs.factory import make_environment
from drqv2.envs.wrappers import FrameStack
from drqv2.errors import Preempted
from drqv2.reporting.video import video_writer
from drqv2.specs import Observation
from drqv2.training.policy import Policy
from drqv2.training.preemption import StopRequest
from drqv2.training.seeds import Purpose, derive_seed

_log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    reward: float
    frames: int
    physics_error: bool


def play_episode(
    env: FrameStack,
    policy: Policy,
    params: Params,
    seed: int,
    number: int,
    watch: Callable[[Observation], None] = lambda _: None,
) -> Outcome:
    """Episode `number` starts the same way in every evaluation. `watch` sees each observation."""
    env.seed(derive_seed(seed, Purpose.EVALUATION_EPISODES, number))
    policy.start_episode()
    timestep, reward, steps = env.reset(), 0.0, 0
    watch(timestep.observation)
    while not timestep.last():
        try:
            timestep = env.step(policy.act(params, timestep.observation, steps))
        except PhysicsError:
            break
        reward += timestep.reward
        steps += 1
        watch(timestep.observation)
    return Outcome(reward, steps * env.spec.action_repeat, physics_error=not timestep.last())


class Evaluator:
    """A run's evaluations, in an environment of their own."""

    def __init__(self, config: Config, policy: Policy) -> None:
        self._config, self._policy = config, policy
        self._env = make_environment(config.task, config.env, config.renderer)

    def evaluate(self, params: Params, video: Path, stop: StopRequest) -> list[Outcome]:
        """Films the first episode. Raises Preempted as soon as a signal asks the run to stop."""
        config, env = self._config, self._env

        def play(number: int, film: Callable[[], None] = lambda: None) -> Outcome:
            def watch(_: Observation) -> None:
                if stop.signal_name:
                    raise Preempted
                film()

            return play_episode(env, self._policy, params, config.seed, number, watch)

        outcomes = []
        if config.video_size:
            try:
                with video_writer(video, fps=1 / env.seconds_per_step()) as add:
                    outcomes.append(play(0, lambda: add(env.render(config.video_size))))
            except Preempted:
                raise
            except Exception as error:  # If it was not the video's, it comes again below.
                _log.warning(f"Could not write {video}: {error!s:.200}")
        return outcomes + [play(number) for number in range(len(outcomes), config.eval_episodes)]

    def close(self) -> None:
        self._env.close()
