"""The paper's update on a CPU, with XLA's default settings and with ours."""

from typing import Any

import jax
import numpy as np

from benchmarks.measuring import median_seconds, save
from drqv2.agents.drqv2 import DrQV2, DrQV2Config
from drqv2.batch import abstract_batch
from drqv2.specs import ArraySpec, Spec
from drqv2.training.compilation import compiler_options

CHEETAH = Spec({"pixels": ArraySpec((84, 84, 3), "uint8")}, 6, frame_stack=3, action_repeat=2)


def seconds_per_update(options: dict[str, Any] | None) -> float:
    agent, key = DrQV2(DrQV2Config(), CHEETAH), jax.random.PRNGKey(0)
    random, blank = np.random.default_rng(0), abstract_batch(CHEETAH, agent.batch_spec)
    batch = jax.tree.map(lambda array: np.ones(array.shape, array.dtype), blank)
    batch.frames["pixels"] = random.integers(256, size=blank.frames["pixels"].shape, dtype=np.uint8)
    state, batch = jax.jit(agent.init)(key), jax.device_put(batch)
    compiled = jax.jit(agent.update, donate_argnums=0).lower(state, batch, key, 0).compile(options)

    def update() -> None:
        nonlocal state
        state, _ = jax.block_until_ready(compiled(state, batch, key, 0))

    return median_seconds(update, repeats=3)


if __name__ == "__main__":
    default, ours = seconds_per_update(None), seconds_per_update(compiler_options())
    save("update", {"default_seconds": default, "our_seconds": ours, "ratio": default / ours})
