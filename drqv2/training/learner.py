"""Holds an agent's state on the device, and dispatches its updates."""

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
        self.metric_sums = self._zero_sums()  # One for each metric, then their count.

        def update(
            state: Any, sums: jax.Array, batch: Batch, key: jax.Array, counters: jax.Array
        ) -> tuple[Any, jax.Array]:
            index, step = counters
            metrics: Metrics
            state, metrics = agent.update(state, batch, jax.random.fold_in(key, index), step)
            return state, sums + jnp.array([*(metrics[name] for name in self.metric_names), 1.0])

        examples = (self.state, self.metric_sums, batch, self._key, counters)
        self._update = compile_ahead(update, *examples, donate=(0, 1), deterministic=deterministic)

    @property
    def policy_params(self) -> Params:
        return self._agent.policy_params(self.state)

    def update(self, batch: Batch, step: int) -> None:
        """Returns at once, while the device works."""
        counters = np.array([self.updates, step], np.int32)
        self.state, self.metric_sums = self._update(
            self.state, self.metric_sums, batch, self._key, counters
        )
        self.updates += 1

    def wait(self) -> None:
        self.metric_sums.block_until_ready()

    def metric_means(self) -> dict[str, float]:
        """Since the last `clear_metrics`. Empty if there has been no update."""
        *sums, count = np.array(self.metric_sums).tolist()
        return {n: s / count for n, s in zip(self.metric_names, sums, strict=True)} if count else {}

    def clear_metrics(self) -> None:
        self.metric_sums = self._zero_sums()

    def _zero_sums(self) -> jax.Array:
        sums: jax.Array = jax.device_put(np.zeros(len(self.metric_names) + 1, np.float32))
        return sums
