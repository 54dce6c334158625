"""A few updates of each agent. Only public names are used, so that any version can run this."""

import json
import logging
from pathlib import Path

import numpy as np

import drqv2

ONLINE = {
    "drqv2": ("pixels", "state"),
    "drq": ("pixels",),
    "sac_ae": ("pixels",),
    "sac": ("state",),
    "td3": ("state",),
    "ddpg": ("state",),
}
OFFLINE = dict.fromkeys(("bc", "td3_bc", "cql", "iql", "awac", "crr"), ("state", "pixels"))
# A case's name is its settings. Each agent meets both presets and each of its observations, but
# not every pair of them: compiling a case takes seconds.
CASES = [
    f"agent={agent} observation={observation} preset={preset}"
    for agent, observations in (ONLINE | OFFLINE).items()
    for observation, preset in ((observations[0], "paper"), (observations[-1], "quick"))
]
CASES += ["agent=drqv2 observation=pixels preset=quick exploration=re3"]
# Each way to feed the updates that repeats by its seed, which actors and Reverb do not.
FEEDS = [
    "agent=drqv2 observation=pixels preset=quick replay.location=disk num_envs=2",
    "agent=sac observation=state preset=quick updates_per_step=2 updates_per_dispatch=2",
    "agent=drqv2 observation=pixels preset=quick demos=data",
    "agent=td3_bc observation=state preset=quick demos=data updates_per_dispatch=5",
    "agent=bc observation=pixels preset=quick replay.location=disk",
]
_SHORT = {"task": "counting", "eval_episodes": 0, "env.action_repeat": 1}
_ONLINE = {"frames": 60, "seed_frames": 40, "first_updates": 2}
# No two widths are equal, so that a shape shows which one it has.
_WHERE_KNOWN = {
    "agent.batch_size": 8,
    "agent.hidden_size": 7,
    "agent.second_hidden_size": 6,
    "agent.cloning_updates": 4,  # So that a short run goes through both of CQL's phases.
    "agent.target_every": 2,
    "kernels": "xla",  # The others round differently.
}
# The two presets that learned too little and have changed, with the values that they had.
RETUNED = {
    "agent=td3_bc observation=pixels preset=quick": {
        "policy_average": 0,
        "agent.encoder_cloning": 0.0,
    },
    "agent=sac_ae observation=pixels preset=quick": {
        "frames": 180_000,
        "agent.encoder": "drq",
        "agent.delta_orthogonal": True,
        "agent.autoencoder_images": 0,
        "agent.centred_images": False,
    },
}
_FOR_PIXELS = {"agent.channels": 4, "agent.trunk_size": 5}


def settings_of(case):
    pairs = (word.split("=") for word in case.split())
    return {name: int(value) if value.isdigit() else value for name, value in pairs}


def values_of(config):
    return {setting.name: setting.value for setting in config.walk()}


def tiny_settings(case, side=16):
    settings = settings_of(case) | _SHORT
    known = values_of(drqv2.make_config(settings))
    wanted = _WHERE_KNOWN | RETUNED.get(case, {})
    settings = {name: value for name, value in wanted.items() if name in known} | settings
    if settings["observation"] == "pixels":
        settings |= _FOR_PIXELS | {"env.image_size": side}
    return settings


def write_random_dataset(folder, observation, side=16, **source):
    """It has the counting task's sizes."""
    random = np.random.default_rng(0)
    seen = {
        "pixels": random.integers(256, size=(31, side, side, 3), dtype=np.uint8),
        "state": random.normal(1, 2, (31, 2)).astype(np.float32),
    }
    episode = {
        "observation": seen[observation],
        "action": random.uniform(-1, 1, (31, 2)),
        "reward": random.random(31),
    }
    drqv2.write_dataset(folder, [episode], **source)
    return folder


def train(folder, cases, side=16):
    """Each into `folder`/CASE. The offline agents learn from a dataset."""
    logging.disable(logging.INFO)
    for case in cases:
        print(case, flush=True)
        settings = tiny_settings(case, side) | {"run_dir": Path(folder, case)}
        data = Path(folder, f"{case} data")
        write_random_dataset(data, settings["observation"], side, task="counting", action_repeat=1)
        settings |= {"dataset": data, "updates": 12} if settings["agent"] in OFFLINE else _ONLINE
        settings |= {"demos": data} if "demos" in settings else {}
        drqv2.train(drqv2.make_config(settings))


def last_checkpoint(run, kind):
    """Its header and its arrays."""
    with np.load(max(Path(run).glob(f"checkpoints/{kind}-*.npz"))) as saved:
        header = json.loads(saved["header.json"])
        return header, {name: saved[name] for name in header["arrays"]}
