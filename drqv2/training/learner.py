"""Holds an agent's state on the device, and dispatches its updates."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from drqv2.agents.custom import checked_metrics
from drqv2.agents.parts.adapter import check_priorities, draws_of, learning_of
from drqv2.agents.parts.base import Agent, Metrics, Occasional, Params
from drqv2.errors import DivergedError
from drqv2.runs.checkpoints import Saved
from drqv2.sampling.draws import Priorities, Samples, abstract_samples
from drqv2.sampling.report import Report
from drqv2.seeds import Purpose, derive_key
from drqv2.specs import Spec
from drqv2.system.compilation import compile_ahead
from drqv2.training.places.single import Arrays, Place

_NO_STEP = -1


class Learner:
    """Metrics are summed on the device, so an update never has to be waited for to log them."""

    def __init__(
        self,
        agent: Agent,
        spec: Spec,
        seed: int,
        place: Place | None = None,
        group: int = 1,
        name: str = "The agent",
    ) -> None:
        """`update` will take one batch, or `group` of them. `name` is for messages.

        With a `group` of 0 it takes none, and the source's own program calls `learn`.
        """
        self.agent, self.spec, self.group, self.name = agent, spec, group, name
        self.place, self.updates = place or Place(), 0
        # Hears of each update's step, and of a way to get its batch, before the state changes.
        self.on_batch: Callable[[Callable[[], Samples], int], None] = lambda *_: None
        key = derive_key(seed, Purpose.UPDATES)
        state = _initial_state(agent, derive_key(seed, Purpose.WEIGHTS))

        self.draws, counters = draws_of(agent), np.zeros(2, np.int32)
        self.agent_update = jax.jit(learning_of(agent), inline=True)  # So that it is traced once.
        samples = abstract_samples(spec, self.draws)
        result = self.agent_update.eval_shape(state, samples, key, counters[0])
        check_priorities(name, result, self.draws)
        metrics = checked_metrics(result, state)
        self.metric_names: list[str] = list(metrics)
        self._sum_names = list(_summands(jax.tree.map(jnp.zeros_like, metrics)))
        self.state = state
        self.place.put("key", key)
        self.reset_metrics()
        self._updates = {
            count: self.place.compile(
                self._learn_from_each, abstract_samples(spec, self.draws, (count,)), counters
            )
            for count in (sorted({1, group}) if group else ())
        }

    @property
    def state(self) -> Any:
        return self.place.get("state")

    @state.setter
    def state(self, state: Any) -> None:
        self.place.put("state", state)

    @property
    def policy_params(self) -> Params:
        return self.place.get("state", self.agent.policy_params)

    def learn(
        self, arrays: Arrays, batch: Samples, index: jax.Array, step: jax.Array
    ) -> tuple[Arrays, Priorities]:
        """Update number `index`, as a pure function of the place's arrays."""
        key = jax.random.fold_in(arrays["key"], index)
        state, metrics, priorities = self.agent_update(arrays["state"], batch, key, step)
        summands = _summands(metrics)
        sums = arrays["sums"] + jnp.array([*(summands[name] for name in self._sum_names), 1.0])
        return arrays | {"state": state, "sums": sums}, priorities

    def _learn_from_each(
        self, arrays: Arrays, batches: Samples, counters: jax.Array
    ) -> tuple[Arrays, Priorities]:
        def once(carry: Any, batch: Samples) -> tuple[Any, Priorities]:
            arrays, index = carry
            step = jnp.where(counters[1] == _NO_STEP, index, counters[1])
            arrays, priorities = self.learn(arrays, batch, index, step)
            return (arrays, index + 1), priorities

        if _count(batches) > 1:
            # On a GPU, one update's Adam step then also rounds the weights for the next.
            unroll = 1 if jax.default_backend() == "cpu" else 2
            carry, priorities = jax.lax.scan(once, (arrays, counters[0]), batches, unroll=unroll)
            return carry[0], priorities
        # A CPU's convolutions are slow inside a loop.
        carry, priorities = once((arrays, counters[0]), jax.tree.map(lambda x: x[0], batches))
        return carry[0], jax.tree.map(lambda x: x[None], priorities)

    def update(self, batches: Samples, step: int | None) -> Report | None:
        """Learns from each batch along the first axis. Returns at once, while the device works.

        With no `step`, the agent is told the number of each update instead. The result has the
        priorities, if it gives any.
        """
        count, told = _count(batches), self.updates if step is None else step
        self.on_batch(lambda: _first(batches), told)
        counters = np.array([self.updates, _NO_STEP if step is None else step], np.int32)
        priorities = self._updates[count](batches, counters)
        self.updates += count
        return Report(self.name, self.updates - count, count, priorities) if priorities else None

    def wait(self) -> None:
        self.place.wait()

    def metric_sums(self) -> tuple[dict[str, float], int]:
        """Each metric's sum since the last `reset_metrics`, and the number of updates in it."""
        *sums, count = np.array(self.place.get("sums")).tolist()
        return dict(zip(self._sum_names, sums, strict=True)), int(count)

    def metric_means(self) -> dict[str, float]:
        """Of those that have been measured since the last `reset_metrics`."""
        sums, count = self.metric_sums()
        counts = {name: sums.get(f"{name}/count", count) for name in self.metric_names}
        return {name: sums[name] / count for name, count in counts.items() if count}

    def check_metrics(self, when: str) -> None:
        if failed := [name for name, x in self.metric_means().items() if not math.isfinite(x)]:
            losses = " and ".join(name for name in failed if "loss" in name)
            raise DivergedError(losses or failed[0], when)

    def snapshot(self) -> dict[str, Any]:
        """What a checkpoint needs beside the state."""
        sums, count = self.metric_sums()
        return {"updates": self.updates, "metrics": {"sums": sums, "count": count}}

    def restore(self, saved: Saved) -> None:
        self.updates = saved.header["updates"]
        # Copied, since the update overwrites its state in place.
        self.state = jax.tree.map(jnp.array, saved.tree("agent", self.state))
        self.reset_metrics(**saved.header["metrics"])

    def reset_metrics(self, sums: Mapping[str, float] | None = None, count: int = 0) -> None:
        if sums is None or not sums.keys() >= set(self._sum_names):  # The agent has a new one.
            sums, count = dict.fromkeys(self._sum_names, 0.0), 0
        values = np.array([*(sums[name] for name in self._sum_names), count], np.float32)
        self.place.put("sums", jnp.array(values))  # The last is the number of updates.


def _count(batches: Samples) -> int:
    return len(jax.tree.leaves(batches)[0])


@jax.jit
def _first(batches: Samples) -> Samples:
    first: Samples = jax.tree.map(lambda x: x[0], batches)
    return first


def _initial_state(agent: Agent, key: jax.Array) -> Any:
    """Made on the CPU, since compiling orthogonal weights takes half a minute for a GPU."""
    try:
        host = jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX_PLATFORMS leaves it out.
        host = key.device
    with jax.default_device(host):
        state = compile_ahead(agent.init, np.asarray(key))(np.asarray(key))
    return state if host == key.device else jax.device_put(state, key.device)


def _summands(metrics: Metrics) -> dict[str, jax.Array]:
    summands = {}
    for name, metric in metrics.items():
        if isinstance(metric, Occasional):
            summands[name] = jnp.where(metric.measured, metric.value, 0)
            summands[f"{name}/count"] = metric.measured
        else:
            summands[name] = metric
    return summands
