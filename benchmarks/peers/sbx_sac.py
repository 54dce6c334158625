"""SBX's SAC from states, at our sizes."""

from typing import Any

import jax
import sbx

from benchmarks.peers.environment import Settings, measure_model, shared_arguments


def train(settings: Settings, steps: int, turns: int) -> dict[str, Any]:
    networks = {
        "net_arch": [settings["agent.hidden_size"]] * 2,
        "layer_norm": settings["agent.head_layer_norm"],  # SBX has it in the critic alone.
    }
    model = sbx.SAC("MlpPolicy", policy_kwargs=networks, **shared_arguments(settings))

    def wait() -> None:
        jax.block_until_ready(model.policy.actor_state)

    return measure_model(model, steps, turns, wait) | {"version": sbx.__version__}
