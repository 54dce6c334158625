"""The faults that a run's logs can show, each with what to try."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from drqv2.agents.parts.presets import is_suites
from drqv2.analysis.columns import Floats
from drqv2.analysis.metric import RETURN
from drqv2.doctor.chart import Chart
from drqv2.reporting.vital_signs import FLAT_ACTIONS, is_saturated, is_stuck

_LASTING = 3  # Readings in a row, up to the last.
_FLAT_FEATURES = 1e-6
_BEYOND_REWARDS = 3  # Times the most that rewards could add up to.
_FEWEST_EPISODES = 24


class Finding(NamedTuple):
    seen: str
    remedy: str


class Unknown(NamedTuple):
    """The logs do not say."""

    why: str


Verdict = Finding | Unknown | None  # None if all is well.
_NO_READINGS = "the run has logged no {}"
_NOT_FINITE = "{} is NaN or infinite"
_TOO_RECENT = Unknown("the last reading shows it, but it may pass")


def stuck_actor(chart: Chart) -> Verdict:
    frames, saturation, spread = chart.together("metrics", "saturation", "action_spread")
    if unknown := _unreadable(spread, "action_spread"):
        return unknown
    if (since := _since(frames, is_saturated(saturation, spread))) is None:
        blind = Finding(
            "It gives nearly the same action whatever it sees, though not an extreme one.",
            "If the observations do vary, a layer before its output has died or saturated. Train "
            "again with a lower --agent.learning_rate.",
        )
        if np.median(spread[-_LASTING:]) < FLAT_ACTIONS:
            return blind
        return _TOO_RECENT if is_stuck(saturation[-1], spread[-1]) else None
    penalty = chart.number("agent.saturation_penalty", math.inf)
    cures = ["--agent.saturation_penalty=0.01"] * (penalty < 0.01)
    cures += ["--agent.head_layer_norm"] * (chart.settings.get("agent.head_layer_norm") is False)
    cure = f"Train again with {' and '.join(cures)}, or with" if cures else "Train again with"
    return Finding(
        f"Since {chart.at(since)}, it gives the same extreme action whatever it sees. Its tanh "
        "passes almost no gradient there, so it may never recover.",
        f"{cure} a lower --agent.learning_rate. At DrQ-v2's paper settings, many seeds are "
        "stuck for their first 20,000 frames, and then recover.",
    )


def dead_encoder(chart: Chart) -> Verdict:
    if chart.settings.get("observation") == "state":
        return None
    frames, spread = chart.together("metrics", "feature_spread")
    if unknown := _unreadable(spread, "feature_spread"):
        return unknown
    if (since := _since(frames, spread < _FLAT_FEATURES)) is None:
        return _TOO_RECENT if spread[-1] < _FLAT_FEATURES else None
    return Finding(
        f"Since {chart.at(since)}, it gives the same features for every image, so the agent is "
        "blind.",
        "If the figure's images are all alike, mend the camera. Otherwise the encoder's units have "
        "died: train again with a lower --agent.learning_rate.",
    )


def diverging_critic(chart: Chart) -> Verdict:
    remedy = (
        "Train again with a lower --agent.learning_rate, --agent.target_rate or --agent.discount. "
        + "On a dataset, use an agent that is made for that, such as td3_bc or iql."
        * bool(chart.settings.get("dataset"))
    ).strip()
    for name in ("critic_loss", "value_loss", "actor_loss"):
        frames, losses = chart.together("metrics", name)
        if len(failed := frames[~np.isfinite(losses)]):
            return Finding(f"{name} is NaN or infinite at {chart.at(failed[0])}.", remedy)
    frames, values = _learned_values(chart)
    if not len(frames):
        return Unknown(_NO_READINGS.format("target_q"))
    if not (most := _largest_return(chart)):
        return Unknown("the run has seen no reward to measure its values by")
    if abs(values[-1]) <= _BEYOND_REWARDS * most:
        return None
    return Finding(
        f"At {chart.at(frames[-1])} it expects {values[-1]:,.4g}, though the run's rewards could "
        f"add up to about {most:,.3g} at most.",
        remedy,
    )


def biased_critic(chart: Chart) -> Verdict:
    frames, value, bias = chart.together("eval", "q_value", "q_bias")
    value, bias = value[frames > 0][-2:], bias[frames > 0][-2:]
    if not len(bias):
        return Unknown(_NO_READINGS.format("q_bias after its start"))
    if len(bias) < 2:
        return Unknown("it takes two evaluations after the start to tell")
    if not np.isfinite(bias).all():
        return Unknown(_NOT_FINITE.format("q_bias"))
    real = value - bias
    # By a factor of two, and by enough to matter.
    off = np.abs(bias) > np.maximum(np.abs([value, real]).max(0) / 2, _largest_return(chart) / 10)
    # An agent for datasets is cautious on purpose.
    may_be_low = not chart.settings.get("dataset")
    if not (off.all() and ((bias > 0).all() or (may_be_low and (bias < 0).all()))):
        return None
    seen = (
        f"In the last evaluation it expected a discounted return of {value[-1]:,.4g}, and "
        f"{real[-1]:,.4g} followed."
    )
    if bias[-1] > 0:
        return Finding(
            f"{seen} The actor is led toward actions that only look good.",
            "Lower --updates_per_step or --agent.discount, or take the least of more Q heads. On a "
            "dataset, keep the actor closer to the data.",
        )
    return Finding(
        f"{seen} Later rewards have not reached its values yet.",
        "Train for longer, or raise --agent.target_rate or --agent.n_step.",
    )


def no_reward(chart: Chart) -> Verdict:
    returns, learned_from = chart.column("train", RETURN).values, chart.metric("batch_reward")
    if chart.settings.get("dataset") or chart.settings.get("demos"):
        if not len(learned_from):
            return Unknown(_NO_READINGS.format("batch_reward"))
        seen = "Every reward in its batches was 0." * (not learned_from.any())
    elif len(returns) < 2:
        return Unknown("fewer than two episodes have ended")
    else:
        flat = np.ptp(returns) == 0 and returns[0] <= 0
        seen = f"All {len(returns):,} training episodes had a return of {returns[0]:g}." * int(flat)
    remedy = (
        "Check that the task can pay. Then give --demos of some successes, try --exploration=re3, "
        "or add a denser reward."
    )
    return Finding(f"{seen} So nothing tells good actions from bad.", remedy) if seen else None


def still_improving(chart: Chart) -> Verdict:
    """Its last sixth against the sixth before: by a twentieth of all it gained, beyond chance."""
    offline = chart.run.unit == "update"
    log, what = ("eval", "evaluations") if offline else ("train", "episodes")
    returns = chart.column(log, RETURN).values
    size = max(len(returns) // 6, 2)
    if len(returns) < (fewest := 6 if offline else _FEWEST_EPISODES):
        return Unknown(f"it takes {fewest} {what} to tell")
    before, last = returns[-2 * size : -size], returns[-size:]
    gain, chance = last.mean() - before.mean(), math.sqrt((before.var() + last.var()) / (size - 1))
    if not gain > max((last.mean() - returns[:size].mean()) / 20, 0):
        return None
    if gain <= 2 * chance:
        return Unknown("its last returns rose, but by no more than chance allows")
    return Finding(
        f"Its mean return rose from {before.mean():,.4g} to {last.mean():,.4g} between its last "
        f"two stretches of {size} {what}.",
        f"Let it go on. A larger --{chart.run.unit}s extends a finished run.",
    )


FAULTS: dict[str, Callable[[Chart], Verdict]] = {
    "stuck actor": stuck_actor,
    "dead encoder": dead_encoder,
    "diverging critic": diverging_critic,
    "biased critic": biased_critic,
    "no reward seen": no_reward,
    "still improving": still_improving,
}


def _unreadable(readings: Floats, column: str) -> Unknown | None:
    if not len(readings):
        return Unknown(_NO_READINGS.format(column))
    if len(readings) < _LASTING:
        return Unknown(f"it takes {_LASTING} readings of {column} to tell")
    return None if np.isfinite(readings[-_LASTING:]).all() else Unknown(_NOT_FINITE.format(column))


def _since(frames: Floats, wrong: np.typing.NDArray[np.bool_]) -> float | None:
    """The first frame of the wrong readings at the end, if there are enough of them."""
    first = np.flatnonzero(~wrong)[-1] + 1 if not wrong.all() else 0
    return float(frames[first]) if len(frames) - first >= _LASTING else None


def _unit(chart: Chart) -> float:
    """The task's reward that the agent counts as 1."""
    per_frame = chart.settings.get("agent.reward_per_frame") is True
    return chart.number("env.action_repeat", 1) if per_frame else 1


def _learned_values(chart: Chart) -> tuple[Floats, Floats]:
    """The critic's targets by frame, in the task's own units."""
    if len(chart.metric("reward_scale")):  # MR.Q, or an agent that extends it.
        frames, targets, scale = chart.together("metrics", "target_q", "reward_scale")
        return frames, targets * scale
    frames, targets = chart.together("metrics", "target_q")
    return frames, targets * _unit(chart)


def _largest_return(chart: Chart) -> float:
    """Roughly the largest discounted sum that the run's rewards, and any bonus, allow."""
    repeat, unit = chart.number("env.action_repeat", 1), _unit(chart)
    returns, frames = (chart.column("train", name).values for name in (RETURN, "episode_length"))
    steps = np.maximum(frames / repeat, 1) if len(frames) == len(returns) else np.inf
    _, temperature, entropy = chart.together("metrics", "temperature", "entropy")
    batches = unit * chart.metric("batch_reward") / chart.number("agent.n_step", 1)
    rewards = [*returns / steps, *batches, repeat * is_suites(chart.run.task)]
    per_step = _largest(np.array(rewards)) + unit * _largest(temperature * entropy)
    return max(per_step / max(1 - chart.number("agent.discount", 1), 1e-4), _largest(returns / 10))


def _largest(values: Floats) -> float:
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))
