"""Runs the checks of an environment by themselves, for `drqv2 doctor --task`."""

import contextlib
import logging
from collections.abc import Iterator

import numpy as np

from drqv2.config.schema import Config
from drqv2.envs.batch_pool import make_pool
from drqv2.evaluation.outcomes import most_frames
from drqv2.launch.preflight import describe_inputs


def examine(config: Config, play: bool) -> tuple[str, list[str]]:
    """What the agent would see, and the warnings that a run would give.

    Without `play` it resets once and takes no action, since the task may be a robot.
    """
    random = np.random.default_rng(config.seed)
    with _collecting_warnings() as findings, contextlib.closing(make_pool(config, 1)) as envs:
        if not play:
            envs.reset({0: config.seed})
            return describe_inputs(envs.spec), findings
        envs.check_seeding(config.seed)
        envs.reset({0: config.seed})
        for _ in range(
            0, limit := most_frames(config, envs.traits.time_limit), config.env.action_repeat
        ):
            envs.begin_step({0: random.uniform(-1, 1, envs.spec.action_size).astype(np.float32)})
            [(_, result)] = envs.end_step()
            if isinstance(result, Exception):
                findings.append(f"A physics error ended the episode: {result}")
            if isinstance(result, Exception) or result.last():
                break
        else:
            findings.append(
                f"The episode did not end in {limit} frames, so train.csv may "
                "stay empty. Give it a time limit, or raise --eval_max_frames."
            )
        return describe_inputs(envs.spec), findings


@contextlib.contextmanager
def _collecting_warnings() -> Iterator[list[str]]:
    findings: list[str] = []

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            findings.append(record.getMessage())

    logger, collector = logging.getLogger("drqv2.envs"), Collector(logging.WARNING)
    logger.addHandler(collector)
    logger.propagate = False
    try:
        yield findings
    finally:
        logger.removeHandler(collector)
        logger.propagate = True
