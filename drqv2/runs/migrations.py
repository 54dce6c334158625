"""What a stored run had for the settings that did not exist yet. `plot` asks too, without JAX."""

from collections.abc import Iterable, Mapping
from typing import Any

# A new setting gets a line here, with the value that behaves as the code did without it.
BEFORE: dict[str, Any] = {
    # Only the first runs of format version 1 lack these.
    "observation": "pixels",
    "exploration": "none",
    "wandb_project": "",
    "init_from": "",
    "init_weights": "all",
    "dataset": "",
    "updates": 500000,
    "demos": "",
    "demo_share": 0.5,
    "first_updates": 1,
    "num_envs": 1,
    "device": "auto",
    "updates_per_dispatch": 0,
    "eval_max_frames": 10000,
    "eval_in_training_env": False,
    "env.replay_on_resume": False,
    "env.timeout": 300,
    "replay.backend": "local",
    "replay.address": "",
    "replay.location": "auto",
    "re3.beta": 0.05,
    "re3.decay": 1e-05,
    "re3.k": 3,
    "re3.channels": 32,
    "re3.embedding_size": 50,
    "distributed.actors": 0,
    "distributed.address": "",
    "distributed.send_every": 16,
    "distributed.publish_every": 32,
    "agent.precision": "float32",
    # Commit b8c1016 lacks these.
    "stagger_frames": 0,
    "kernels": "auto",
    "eval_mode": "auto",
    "video_every": 0,
    "simulator": "host",
    "devices": 1,
    "eval_tasks": "",
    "policy_average": 0,
    "env.shadow_size": 0,
    "env.normalize": "none",
    "env.as_images": "",
    "env.python": "",
    "env.color_shift": 0.0,
    "env.camera_shift": 0.0,
    "env.backgrounds": "",
    "env.arguments": {},
    "agent.encoder": "drq",
    "agent.encoder_file": "",
    "agent.encoder_sha256": "",
    "agent.augment": "shift",
    "agent.svea": "none",
    "agent.prioritized_replay": False,
    "agent.priority_exponent": 0.6,
    "agent.importance_exponent": 0.4,
    "agent.critics": 2,
    "agent.reset_every": 0,
    "agent.encoder_cloning": 0.0,
    "agent.delta_orthogonal": True,
    "agent.autoencoder_images": 0,
    "agent.centred_images": False,
    # Commit 86ffd23 lacks these.
    "env.state_order": "",
    "re3.uniform_neighbours": False,
}


def completed(stored: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """With a value for each of these dotted `names` that is newer than the run."""
    return {name: BEFORE[name] for name in names if name in BEFORE} | dict(stored)
