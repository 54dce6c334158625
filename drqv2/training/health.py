"""The columns of metrics.csv that tell whether the networks can still learn."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from drqv2.agents.parts.base import Observations
from drqv2.agents.parts.wrapper import method_of
from drqv2.config.schema import Config
from drqv2.kernels.library import xla_only
from drqv2.nn.marks import FEATURES, HIDDEN, Marks, marks_of
from drqv2.reporting.vital_signs import COLUMNS, SATURATED, is_stuck
from drqv2.sampling.draws import Samples, abstract_samples
from drqv2.system.compilation import compile_ahead
from drqv2.training.learner import Learner

_log = logging.getLogger(__name__)
Readings = dict[str, jax.Array]
Examine = Callable[[Any, Samples, Any], Readings]  # Of a state, one batch and the step.

# An examination is compiled in haste, and costs about four updates. So as a run goes on, and its
# networks change more slowly, the gap grows to four times this.
UPDATES_BETWEEN = 250
LONG_STUCK = 5000  # Updates. At the paper's settings, many healthy seeds are stuck for 4,000.
_DORMANT = 0.025  # Of the layer's mean size: Xu et al., 2023 (arXiv 2310.19668).


class Examiner:
    """A program apart from the update, which therefore stays as it is. Seeds can share one."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._compiled: Examine | None = None

    def compiled_for(self, learner: Learner) -> Examine:
        if self._compiled is None:
            examples = learner.state, abstract_samples(learner.spec, learner.draws)
            with xla_only(self._config.xla_only):
                self._compiled = compile_ahead(
                    lambda *inputs: _readings(learner, *inputs),
                    *examples,
                    np.int32(0),
                    deterministic=self._config.deterministic,
                    seldom=True,
                )
        return self._compiled


@dataclasses.dataclass
class _Memory:
    """In updates. A checkpoint holds it."""

    examined: int = 0
    stuck_since: int | None = None
    has_warned: bool = False


class Health:
    """Examines at most one batch for each row of the log."""

    def __init__(self, examiner: Examiner, learner: Learner, saved: Mapping[str, Any]) -> None:
        """`saved` is a `snapshot`, or empty."""
        self._examiner, self._learner = examiner, learner
        self._memory = _Memory(**saved.get("memory", {}))
        self._readings: Mapping[str, Any] | None = saved.get("readings")
        learner.on_batch = self._offer

    def prepare(self, updates: int) -> None:
        """For a run of so many updates. A robot should not wait for the compiler in an episode."""
        if updates > UPDATES_BETWEEN:
            self._examiner.compiled_for(self._learner)

    def _offer(self, batch: Callable[[], Samples], step: int) -> None:
        learner, memory = self._learner, self._memory
        gap = min(max(memory.examined // 4, UPDATES_BETWEEN), 4 * UPDATES_BETWEEN)
        if self._readings is None and learner.updates >= memory.examined + gap:
            examine = self._examiner.compiled_for(learner)
            self._readings = examine(learner.state, batch(), np.int32(step))
            memory.examined = learner.updates

    def row(self) -> dict[str, float | None]:
        """What was read since the last row. An agent's own metric keeps its name."""
        readings, self._readings = self._fetched() or {}, None
        if "saturation" in readings:
            self._follow_actor(is_stuck(readings["saturation"], readings["action_spread"]))
        own = {name.lower() for name in self._learner.metric_names}
        return {name: readings.get(name) for name in COLUMNS if name not in own}

    def snapshot(self) -> dict[str, Any]:
        return {"memory": dataclasses.asdict(self._memory), "readings": self._fetched()}

    def _fetched(self) -> dict[str, float] | None:
        return None if self._readings is None else {k: float(x) for k, x in self._readings.items()}

    def _follow_actor(self, stuck: bool) -> None:
        memory = self._memory
        memory.stuck_since = (memory.stuck_since or memory.examined) if stuck else None
        lasted = memory.examined - (memory.stuck_since or memory.examined)
        if lasted >= LONG_STUCK and not memory.has_warned:
            memory.has_warned = True
            _log.warning(
                f"The actor has been stuck for {lasted:,} updates: it gives the same "
                "action whatever it sees. `drqv2 doctor --run_dir=...` says what to try."
            )


def _readings(learner: Learner, state: Any, samples: Samples, step: jax.Array) -> Readings:
    agent, key = learner.agent, jax.random.PRNGKey(0)  # None of the run's own keys.
    draws = learner.draws.by_name
    batch = samples[min(draws, key=lambda name: draws[name].source == "demos")].batch
    seen, readings, marks = batch.observation_after(0), {}, []

    def actions(state: Any, seen: Observations) -> Any:
        if actor_alone := method_of(agent, "actor_actions", state, seen):
            return actor_alone()
        carry = agent.initial_carry(len(batch.mask))
        return agent.act(agent.policy_params(state), carry, key, seen, jnp.int32(0), False)[0]

    def values(state: Any, seen: Observations) -> Any:
        critic = method_of(agent, "critic_values", state, seen)
        return critic and critic(batch.action[:, 0])

    with leaving_out("The actor's health metrics are"):
        if (chosen := actions(state, seen)) is not None:
            marks += marks_of(actions, state, seen)
            readings["saturation"] = (jnp.abs(chosen) > SATURATED).mean()
            readings["action_spread"] = chosen.astype(jnp.float32).std(axis=0).mean()
    with leaving_out("The critic's hidden units are"):
        marks += marks_of(values, state, seen)
    readings |= _of_layers(marks)
    with leaving_out("The gradients' norms are"):
        for name, leaves in marks_of(learner.agent_update, state, samples, key, step):
            if name in COLUMNS and name not in readings:
                squares = sum(jnp.square(x.astype(jnp.float32)).sum() for x in leaves)
                readings[name] = jnp.sqrt(squares)
    return readings


def _of_layers(marks: Marks) -> Readings:
    readings, dormant = {}, []
    for name, (x, *_) in marks:
        x = x.reshape(-1, x.shape[-1]).astype(jnp.float32)
        if name == HIDDEN:
            sizes = jnp.abs(x).mean(axis=0)
            dormant.append(sizes <= _DORMANT * sizes.mean())
        elif name == FEATURES and "feature_spread" not in readings:
            readings["feature_spread"] = (x - x[0]).std(axis=0).mean()  # Exactly 0 if all alike.
    return readings | ({"dormant": jnp.concatenate(dormant).mean()} if dormant else {})


@contextlib.contextmanager
def leaving_out(what: str) -> Iterator[None]:
    """A user's agent that can train should do so, even if it cannot be examined."""
    try:
        yield
    except Exception as error:
        _log.warning(f"{what} left out of the logs, since the agent raised {error!r:.200}")
