"""Trains a quick preset: `python -m benchmarks.learning VARIANT[:TASK] SEED...`.

The task is cartpole_swingup unless it is named. A seed that the ledger has is skipped. Pin it with
`taskset -c CORE`, which the result records.
"""

import itertools
import json
import statistics
import sys
from pathlib import Path
from typing import Any

import drqv2
from benchmarks.ledger import RETURN
from benchmarks.measuring import log_rows
from benchmarks.runs import Command, result_of, rounded
from drqv2.launch.presets import FAST, FAST_PIXELS
from drqv2.modes.device.mode import for_many_worlds


def _on_the_device(agent: str) -> list[str]:
    settings = for_many_worlds(drqv2.make_config({"agent": agent, "preset": "quick"}))
    settings |= {"agent": agent, "simulator": "device", "eval_episodes": 30, "video_size": 0}
    return [f"--{name}={value}" for name, value in settings.items()]


# DrQ-v2's `quick` as it is on a task of your own. Comparisons with many seeds use it, spelled out,
# so that their results still hold when the preset is tuned.
FEW_STEPS = [
    "--frames=190000",
    "--updates_per_step=1",
    "--eval_every=50000",
    "--checkpoint_every=10000",
    "--agent.encoder=drq",
    "--agent.n_step=3",
    "--agent.discount=0.97",
    "--agent.learning_rate=1.5e-3",
    "--agent.noise_start=0.8",
    "--agent.noise_end=0.15",
    "--agent.noise_steps=5000",
    "--agent.motion_gain=6",
]
_WITH_FEW_STEPS = {
    "quick_1_env": [],
    "quick_4_envs": ["--num_envs=4"],
    "quick_4_envs_bfloat16": ["--num_envs=4", "--agent.precision=bfloat16"],
    "quick_fast": [
        *(f"--{name}={value}" for name, value in (FAST | FAST_PIXELS).items()),
        "--renderer=warp_batch",  # The same pixels as quick's, without Warp in every worker.
    ],
    "quick_reverb": ["--replay.backend=reverb"],
    "quick_2_actors": ["--distributed.actors=2"],
    "quick_2_actors_high_lag": [
        "--distributed.actors=2",
        "--distributed.send_every=16",
        "--distributed.publish_every=32",
    ],
}
VARIANTS = {
    "quick": [],
    "quick_privileged": ["--env.privileged=state"],
    **{name: [*FEW_STEPS, *flags] for name, flags in _WITH_FEW_STEPS.items()},
    **{agent: [f"--agent={agent}"] for agent in ("drq", "sac_ae", "sac", "td3", "ddpg")},
    "tdmpc2": ["--agent=tdmpc2"],
    **{agent: [f"--agent={agent}"] for agent in ("d4pg", "mpo", "dmpo", "svg0", "pets", "impala")},
    **{f"{name}_pixels": [f"--agent={name}", "--observation=pixels"] for name in ("d4pg", "dmpo")},
    "impala_lagging": [
        "--agent=impala",
        "--distributed.actors=2",
        "--distributed.publish_every=4",
        "--distributed.send_every=16",
    ],
    "tdmpc2_state": ["--agent=tdmpc2", "--observation=state"],
    "ddpg_gaussian": ["--agent=ddpg", "--agent.noise=gaussian"],
    "sac_fetch": ["--agent=sac", "--env.python=.venv-fetch/bin/python", "--env.normalize=running"],
    "drqv2_state": ["--observation=state"],
    **{f"{agent}_64_worlds": _on_the_device(agent) for agent in ("drqv2", "sac")},
}


def _actors_figures(folder: Path, seed_frames: int) -> dict[str, float]:
    """The least and the most updates per step in any row of the log after seeding, and the lag."""
    rows = [row for row in log_rows(folder / "metrics.csv") if int(row["frame"]) > seed_frames]
    if "policy_lag" not in rows[0]:
        return {}
    ratios = [
        (int(b["updates"]) - int(a["updates"])) / (int(b["step"]) - int(a["step"]))
        for a, b in itertools.pairwise(rows)
    ]
    return {
        "least_updates_per_step": min(ratios),
        "most_updates_per_step": max(ratios),
        "policy_lag": rounded(statistics.fmean(float(row["policy_lag"]) for row in rows)),
    }


def _figures(folder: Path, command: Command) -> dict[str, Any]:
    def in_dm_control(flag: str) -> float:
        report = command("evaluate", f"--run_dir={folder}", "--json", flag)
        return rounded(json.loads(report)["mean_return"])

    config = json.loads((folder / "config.json").read_text())
    figures = _actors_figures(folder, config["seed_frames"])
    episodes = log_rows(folder / "train.csv")
    seeding = [float(r[RETURN]) for r in episodes if int(r["frame"]) <= config["seed_frames"]]
    if seeding:  # With many environments, no episode ends within seeding.
        figures["random_return"] = rounded(statistics.fmean(seeding))
    if config["simulator"] == "device":
        figures["in_dm_control"] = in_dm_control("--episodes=30")
        if config["observation"] == "pixels":
            figures["in_dm_control_with_gl"] = in_dm_control("--renderer=gl")
    return figures


if __name__ == "__main__":
    variant, _, task = sys.argv[1].partition(":")
    task = task or "cartpole_swingup"
    flags = ["--preset=quick", f"--task={task}", *VARIANTS[variant]]
    for seed in sys.argv[2:]:
        result_of(
            f"{variant}_{task.rpartition(':')[2]}", int(seed), flags, _figures, ["is_success"]
        )
