"""A few updates of each agent. Only public names are used, so that any version can run this."""

import json
import logging
from pathlib import Path

import numpy as np

import drqv2

BOTH = "state", "pixels"
ONLINE = {
    **dict.fromkeys(("drqv2", "mrq", "tdmpc2"), ("pixels", "state")),
    **dict.fromkeys(("drq", "sac_ae"), ("pixels",)),
    **dict.fromkeys(("d4pg", "dmpo"), BOTH),
    **dict.fromkeys(("sac", "td3", "ddpg", "mpo", "mo_mpo", "svg0", "impala", "pets"), ("state",)),
}
IMITATORS = dict.fromkeys(("gail", "value_dice"), ("state",))
OFFLINE = dict.fromkeys(("bc", "td3_bc", "cql", "iql", "awac", "crr"), BOTH)
OFFLINE |= dict.fromkeys(("bcq", "bear", "brac", "abm"), ("state",))
AGENTS = ONLINE | IMITATORS | OFFLINE
SIDE = 20  # DrQ's encoder leaves 3x3 of it, so the order of the features matters.
_JAX_TASK = "task=examples.jax_environment:Reach simulator=device num_envs=2"

# A case's name is its settings. Each agent meets both presets and each of its observations, but
# not every pair of them: compiling a case takes seconds.
CASES = [
    f"agent={agent} observation={observation} preset={preset}"
    for agent, observations in AGENTS.items()
    for observation, preset in ((observations[0], "paper"), (observations[-1], "quick"))
]
CASES += [
    "agent=drqv2 observation=pixels preset=quick exploration=re3",
    "agent=drqv2 observation=pixels preset=quick agent.svea=random_conv",
    "agent=drqv2 observation=pixels preset=quick agent.prioritized_replay=true",
    "agent=sac observation=state preset=quick agent.prioritized_replay=true agent.critics=3",
    "agent=td3 observation=state preset=quick agent.critics=3 agent.reset_every=7",
    "agent=td3 observation=state preset=quick agent.prioritized_replay=true demos=data",
    "agent=ddpg observation=state preset=quick agent.prioritized_replay=true policy_average=4 "
    "env.normalize=running",
    "agent=gail+sac observation=state preset=quick",
]
# Each way to feed the updates that repeats by its seed, which actors and Reverb do not.
FEEDS = [
    "agent=drqv2 observation=pixels preset=quick replay.location=disk num_envs=2",
    "agent=sac observation=state preset=quick updates_per_step=2 updates_per_dispatch=2",
    "agent=drqv2 observation=pixels preset=quick demos=data",
    "agent=td3_bc observation=state preset=quick demos=data updates_per_dispatch=5",
    "agent=bc observation=pixels preset=quick replay.location=disk",
    "agent=sac observation=state preset=quick seeds=2",
    # In pairs, since a call of one update bundles the small arrays, and then rounds otherwise.
    "agent=drqv2 observation=pixels preset=quick kernels=auto updates_per_step=2 "
    "updates_per_dispatch=2",
    f"agent=sac observation=state preset=quick {_JAX_TASK}",
    f"agent=td3 observation=state preset=quick {_JAX_TASK} agent.prioritized_replay=true seeds=2",
]
_SHORT = {"task": "counting", "eval_episodes": 0, "env.action_repeat": 1}
_ONLINE = {"frames": 60, "seed_frames": 40, "first_updates": 2}
# No two widths are equal, so that a shape shows which one it has.
_WHERE_KNOWN = {
    "agent.batch_size": 8,
    "agent.hidden_size": 7,
    "agent.second_hidden_size": 6,
    "agent.latent_size": 16,
    "agent.vae_size": 9,
    "agent.discriminator_size": 10,
    "agent.sequence_length": 3,
    "agent.candidates": 70,
    # So that a short run goes through every phase.
    "agent.cloning_updates": 4,
    "agent.behaviour_updates": 3,
    "agent.target_every": 2,
    "agent.refresh_every": 5,
    "kernels": "xla",
    "agent.clone_by_share": False,  # As they were released.
    "agent.decay_updates": 10_000,
}
_FOR_PIXELS = {"agent.channels": 4, "agent.trunk_size": 5, "env.image_size": SIDE}
_OWN = {
    "impala": {"frames": 200},  # It works out the rest of its pace.
    "mo_mpo": _ONLINE | {"updates_per_step": 0.5},
}


def settings_of(case):
    pairs = (word.split("=") for word in case.split())
    return {name: json.loads(x) if x.isdigit() or x == "true" else x for name, x in pairs}


def values_of(config):
    return {setting.name: setting.value for setting in config.walk()}


def tiny_settings(case):
    settings = _SHORT | settings_of(case)
    choices = {name: settings[name] for name in ("agent", "observation", "preset")}
    known, wanted = values_of(drqv2.make_config(choices)), dict(_WHERE_KNOWN)
    if settings["agent"] == "pets":
        wanted["agent.horizon"] = 3
    if settings["observation"] == "pixels":
        too_large = settings["agent"] in ("mrq", "tdmpc2")
        wanted |= _FOR_PIXELS | ({"agent.encoder": "small"} if too_large else {})
    return {name: value for name, value in wanted.items() if name in known} | settings


def write_random_dataset(folder, observation, **source):
    """It has the counting task's sizes."""
    random = np.random.default_rng(0)
    seen = {
        "pixels": random.integers(256, size=(31, SIDE, SIDE, 3), dtype=np.uint8),
        "state": random.normal(1, 2, (31, 2)).astype(np.float32),
    }
    episode = {
        "observation": seen[observation],
        "action": random.uniform(-1, 1, (31, 2)),
        "reward": random.random(31),
    }
    drqv2.write_dataset(folder, [episode], action_leads=True, **source)
    return folder


def folder_of(root, case):
    """Of a pack, that of its last seed."""
    return Path(root, case.replace(":", " "))


def train(root, cases, changes=None):
    """The offline agents learn from a dataset. A finished run is not trained again."""
    logging.disable(logging.WARNING)
    for case in cases:
        settings, folder = tiny_settings(case), folder_of(root, case)
        if any(folder.glob("checkpoints/state-*[1-9]*.npz")):
            continue
        print(case, flush=True)
        agent, data = settings["agent"], Path(root, f"{settings['observation']} data")
        if not data.exists():
            write_random_dataset(data, settings["observation"], task="counting", action_repeat=1)
        offline = {"dataset": data, "updates": 12} if agent in OFFLINE else {}
        settings |= offline or _OWN.get(agent, _ONLINE)
        if "demos" in settings or agent.partition("+")[0] in IMITATORS:
            settings["demos"] = data
        if settings.get("simulator") == "device":
            settings.setdefault("stagger_frames", 0)
        if "exploration" in settings and hasattr(drqv2.make_config().re3, "uniform_neighbours"):
            settings["re3.uniform_neighbours"] = False  # As a run that was stored has it.
        settings |= (changes or {}) | {"run_dir": folder}
        others = [{"seed": 2, "run_dir": f"{folder} beside"}] * (settings.pop("seeds", 1) - 1)
        configs = [drqv2.make_config(settings | own) for own in (*others, {})]
        drqv2.train_seeds(configs) if others else drqv2.train(*configs)


def last_checkpoint(run, kind):
    """Its header and its arrays."""
    with np.load(max(Path(run).glob(f"checkpoints/{kind}-*.npz"))) as saved:
        header = json.loads(saved["header.json"])
        return header, {name: saved[name] for name in header["arrays"]}
