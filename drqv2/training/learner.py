"""Holds an agent's state on the device, and dispatches its updates."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from drqv2.agents.protocol import Agent, Metrics, Params
from drqv2.batch import Batch, abstract_batch
from drqv2.specs import Spec
from drqv2.training.compilation import compile_ahead
from drqv2.training.seeds import Purpose, derive_seed


class Learner:
    """Metrics are summed on the device, so an update never has to be waited for to log them."""

    _sums: jax.Array  # One for each metric, then their count.

    def __init__(self, agent: Agent, spec: Spec, seed: int, deterministic: bool = False) -> None:
        self._agent = agent
        self._key = jax.random.PRNGKey(np.uint32(derive_seed(seed, Purpose.UPDATES)))
        weights_key = jax.random.PRNGKey(np.uint32(derive_seed(seed, Purpose.WEIGHTS)))
        init = compile_ahead(agent.init, weights_key, deterministic=deterministic)
        self.state = init(weights_key)
        self.updates = 0

        batch = abstract_batch(spec, agent.batch_spec)
        counters = np.zeros(2, np.int32)
        metrics = jax.eval_shape(agent.update, self.state, batch, self._key, counters[0])[1]
        self.metric_names: list[str] = list(metrics)
        self.reset_metrics()

        def update(
            state: Any, sums: jax.Array, batch: Batch, key: jax.Array, counters: jax.Array
        ) -> tuple[Any, jax.Array]:
            index, step = counters
            metrics: Metrics
            state, metrics = agent.update(state, batch, jax.random.fold_in(key, index), step)
            return state, sums + jnp.array([*(metrics[name] for name in self.metric_names), 1.0])

        examples = (self.state, self._sums, batch, self._key, counters)
        self._update = compile_ahead(update, *examples, donate=(0, 1), deterministic=deterministic)

    @property
    def policy_params(self) -> Params:
        return self._agent.policy_params(self.state)

    def update(self, batch: Batch, step: int) -> None:
        """Returns at once, while the device works."""
        counters = np.array([self.updates, step], np.int32)
        self.state, self._sums = self._update(self.state, self._sums, batch, self._key, counters)
        self.updates += 1

    def wait(self) -> None:
        self._sums.block_until_ready()

    def metric_sums(self) -> tuple[dict[str, float], int]:
        """Each metric's sum since the last `reset_metrics`, and the number of updates in it."""
        *sums, count = np.array(self._sums).tolist()
        return dict(zip(self.metric_names, sums, strict=True)), int(count)

    def metric_means(self) -> dict[str, float]:
        """Empty if there has been no update."""
        sums, count = self.metric_sums()
        return {name: total / count for name, total in sums.items() if count}

    def reset_metrics(self, sums: Mapping[str, float] | None = None, count: int = 0) -> None:
        if sums is None or not sums.keys() >= set(self.metric_names):  # The agent has a new one.
            sums, count = dict.fromkeys(self.metric_names, 0.0), 0
        values = np.array([*(sums[name] for name in self.metric_names), count], np.float32)
        self._sums = jnp.array(values)
