"""What a run knows of an evaluator, and the one that plays while training waits."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import dm_env

from drqv2.agents.parts.base import Params
from drqv2.config.schema import Config
from drqv2.envs.pool import EnvironmentPool
from drqv2.errors import TaskError, WorkerError
from drqv2.evaluation.episodes import play_episodes, seeds_of
from drqv2.evaluation.eval_tasks import Tests, play_tests
from drqv2.evaluation.outcomes import Outcome
from drqv2.evaluation.pictures import Glimpses
from drqv2.evaluation.policy import Policy
from drqv2.evaluation.trails import MOST_TRAILS, Followed, Trail, followed
from drqv2.reporting.video import Film
from drqv2.specs import Observation
from drqv2.system.preemption import Interruptible


class Evaluation(NamedTuple):
    frame: int
    outcomes: list[Outcome]
    glimpses: Observation  # A few of the first environment's, for the agent's pictures.
    followed: Followed | None  # To hold the critic against.
    tests: Mapping[str, list[Outcome]]  # Of --eval_tasks.


class Evaluator(Protocol):
    """Each call that plays or waits raises Preempted as soon as a signal asks the run to stop."""

    def submit(self, frame: int, params: Params, video: Path | None) -> None:
        """The caller may overwrite `params` once this returns."""

    def results(self, wait: bool) -> list[Evaluation]:
        """The new ones, in the order of their submission. With `wait`, at least one."""

    def videos(self, wait: bool) -> list[tuple[int, Path]]:
        """Those newly written, by frame. With `wait`, that of every result so far is."""

    def close(self) -> None: ...


class WhileTrainingWaits:
    """The base of the evaluators that play in `submit`, and so have only videos to wait for."""

    def __init__(self) -> None:
        self._results: list[Evaluation] = []
        self._films: dict[int, Film] = {}

    def results(self, wait: bool) -> list[Evaluation]:
        results, self._results = self._results, []
        return results

    def videos(self, wait: bool) -> list[tuple[int, Path]]:
        done = [frame for frame, film in self._films.items() if film.is_done(wait)]
        return [(frame, self._films.pop(frame).path) for frame in done]

    def close(self) -> None:
        self.videos(wait=True)

    @contextlib.contextmanager
    def _filming(
        self, frame: int, video: Path | None, fps: float, size: int
    ) -> Iterator[Film | None]:
        if not video:
            yield None
            return
        film = self._films[frame] = Film(video, fps, size)
        try:
            yield film
        except BaseException:
            film.abandon()
            raise
        film.end()


class InlineEvaluator(WhileTrainingWaits):
    """The environments stay their maker's to close."""

    def __init__(
        self,
        config: Config,
        policy: Policy,
        envs: EnvironmentPool,
        stop: Interruptible,
        tests: Tests,
    ) -> None:
        super().__init__()
        self._config, self._policy, self._envs, self._stop = config, policy, envs, stop
        self._tests = tests

    def submit(self, frame: int, params: Params, video: Path | None) -> None:
        config, glimpses, trails = self._config, Glimpses(), list[Trail]()
        first = range(min(len(self._envs), config.eval_episodes))
        with self._filming(
            frame, video, 1 / self._envs.seconds_per_step, config.video_size
        ) as film:
            outcomes = self._play(params, first, glimpses, trails, film)
        others = range(len(first), config.eval_episodes)
        outcomes += self._play(params, others, glimpses, trails, None)
        tests = play_tests(self._tests, self._policy, params, self._stop)
        steps = followed(trails, config)
        self._results.append(Evaluation(frame, outcomes, glimpses.batch(), steps, tests))

    def _play(
        self,
        params: Params,
        numbers: range,
        glimpses: Glimpses,
        trails: list[Trail],
        film: Film | None,
    ) -> list[Outcome]:
        going: dict[int, Trail | None] = {}

        def keep(env: int, action: Any, timestep: dm_env.TimeStep) -> None:
            if action is None:
                going[env] = new = Trail() if len(trails) < MOST_TRAILS else None
                trails.extend([new] if new else [])
            elif trail := going[env]:  # The policy has yet to see this step's result.
                trail.glimpse(lambda: self._policy.observations, env, action)
                trail.add(timestep.reward, timestep.discount)

        def watch(observation: Observation | None) -> None:
            self._stop.check()
            if observation:
                glimpses.offer(lambda: self._policy.observations)
                if film and film.is_rolling:
                    self._shoot(film)

        seeds = seeds_of(self._config, numbers)
        return play_episodes(self._envs, self._policy, params, self._config, seeds, watch, keep)

    def _shoot(self, film: Film) -> None:
        try:
            film.add(self._envs.render(self._config.video_size))
        except (TaskError, WorkerError):
            raise
        except Exception as error:
            film.abandon(error)
