"""What came of an evaluation's episodes, in the same columns and words wherever they ran."""

import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from drqv2.config.schema import Config
from drqv2.envs.corrections import CORRECTED_SHARE, TAKEOVER_COLUMNS

_USUAL_LIMIT = 100_000  # Frames. An episode that is longer, and has no time limit, is endless.


class Outcome(NamedTuple):
    reward: float
    frames: int
    physics_error: bool
    values: Mapping[str, float] = {}
    cut: bool = False  # It had not ended.


def most_frames(config: Config, time_limit: int) -> int:
    return config.eval_max_frames or max(time_limit, _USUAL_LIMIT)


def figures_of(outcomes: Sequence[Outcome]) -> dict[str, float]:
    rewards = [outcome.reward for outcome in outcomes]
    return {
        "episode_length": statistics.fmean(outcome.frames for outcome in outcomes),
        "episode_reward": statistics.fmean(rewards),
        "episode_reward_std": statistics.pstdev(rewards),
        "physics_errors": sum(outcome.physics_error for outcome in outcomes),
        "cut_episodes": sum(outcome.cut for outcome in outcomes),
    }


def mean_values(outcomes: Sequence[Outcome]) -> dict[str, float]:
    """Each over the episodes that gave it. NAME_given has their share, if that is not all."""
    given: dict[str, list[float]] = {}
    for outcome in outcomes:
        for name, value in outcome.values.items():
            given.setdefault(name, []).append(value)
    for name in given.keys() & TAKEOVER_COLUMNS:  # Those before the first takeover had none.
        given[name] += [0.0] * (len(outcomes) - len(given[name]))
    means = {name: statistics.fmean(values) for name, values in given.items()}
    for name, values in given.items():
        if len(values) < len(outcomes) and f"{name}_sum" in given:
            means.setdefault(f"{name}_given", len(values) / len(outcomes))
    return means


def caveat_of(outcomes: Sequence[Outcome]) -> str:
    """Words to put after their score, or ""."""
    broken, cut = sum(each.physics_error for each in outcomes), [x for x in outcomes if x.cut]
    causes = [f"a physics error ended {broken}"] * bool(broken)
    causes += [f"eval_max_frames cut {len(cut)} at {cut[0].frames:,} frames"] if cut else []
    helped = sum(bool(each.values.get(CORRECTED_SHARE)) for each in outcomes)
    causes += [f"an operator helped in {helped}"] * bool(helped)
    return f" ({' and '.join(causes)}, of {len(outcomes)} episodes)" * bool(causes)
