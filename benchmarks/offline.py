"""Learns from data that it collects: `python -m benchmarks.offline EXPERIMENT`.

Each run's result is saved as it ends, and is skipped the next time. The collector has seed 1,
on which the presets were chosen.
"""

import csv
import functools
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.measuring import RESULTS, SCRATCH, save
from drqv2.replay.store.inspection import describe
from drqv2.replay.store.reading import store_in

FOLDER = SCRATCH / "offline"
SPARSE = "--task=cartpole_swingup_sparse"
SAC = "state_collector"
COLLECTORS = {SAC: "cartpole_swingup", "cheetah_collector": "cheetah_run"}
RECORDINGS = {  # The policy, and evaluate's flags.
    "state_expert": (SAC, ["--episodes=20"]),
    "state_noisy_expert": (SAC, ["--episodes=20", "--explore"]),
    "cartpole_demos": (SAC, ["--episodes=10", "--explore"]),
    "cheetah_demos": ("cheetah_collector", ["--episodes=10", "--explore"]),
    "pixels_expert": ("pretrained:cartpole_pixels", ["--episodes=40"]),
    "sparse_demos": (SAC, ["--episodes=10", SPARSE]),
    "sparse_noisy_demos": (SAC, ["--episodes=10", "--explore", SPARSE]),
}

Row = tuple[str, str, list[str]]  # A run's name, the data that it reads, and its flags.


def _drqv2(*arguments: str) -> None:
    command = [sys.executable, "-m", "drqv2.scripts.cli", *arguments]
    subprocess.run(command, check=True, stdout=sys.stderr)


@functools.cache
def collected(name: str) -> Path:
    """A collector's whole run, or episodes that its last policy plays from other starts."""
    folder = FOLDER / name
    if name in COLLECTORS:
        flags = ["--seed=1", "--agent=sac", f"--task={COLLECTORS[name]}", f"--run_dir={folder}"]
        _drqv2("train", "--preset=quick", *flags)
    elif not folder.exists():
        policy, flags = RECORDINGS[name]
        run = collected(policy) if policy in COLLECTORS else policy
        _drqv2("evaluate", f"--run_dir={run}", "--seed=100", *flags, f"--record={folder}")
    return folder


def _offline(data: str, *agents: str) -> Iterator[Row]:
    for agent in agents:
        for seed in (2, 3):
            flags = [f"--agent={agent}", f"--dataset={FOLDER / data}", f"--seed={seed}"]
            yield (
                f"{agent}_on_{data}_seed{seed}",
                data,
                [*flags, "--eval_every=2500", "--video_size=0"],
            )


def _with_and_without_demos() -> Iterator[Row]:
    for seed in (2, 3, 4):
        flags = ["--agent=sac", SPARSE, "--frames=40000", "--eval_every=10000", f"--seed={seed}"]
        yield f"without_seed{seed}", "sparse_demos", flags
        for name, data in (("with", "sparse_demos"), ("with_noisy", "sparse_noisy_demos")):
            yield f"{name}_seed{seed}", data, [*flags, f"--demos={FOLDER / data}"]


def _imitating(agent: str, task: str) -> Iterator[Row]:
    data = f"{task.partition('_')[0]}_demos"
    for seed in (2, 3):
        flags = [f"--agent={agent}", f"--task={task}", f"--demos={FOLDER / data}", f"--seed={seed}"]
        yield f"{agent}_on_{task}_seed{seed}", data, flags


EXPERIMENTS = {
    "states": [
        *_offline("state_expert", "bc"),
        *_offline("state_noisy_expert", "bc"),
        *_offline("state_collector", "bc", "td3_bc", "iql", "awac", "crr", "cql"),
    ],
    "constrained": [*_offline("state_collector", "bc", "bcq", "bear", "brac", "abm")],
    "imitation": [
        *_imitating("gail", "cartpole_swingup"),
        *_imitating("value_dice", "cheetah_run"),
    ],
    "pixels": [*_offline("pixels_expert", "td3_bc", "bc")],
    "demos": [*_with_and_without_demos()],
}


def _train(name: str, flags: list[str]) -> dict[str, Any]:
    folder, flags = FOLDER / name, ["train", "--preset=quick", *flags]
    shutil.rmtree(folder, ignore_errors=True)
    before = sum(os.times()[2:4])
    _drqv2(*flags, f"--run_dir={folder}")
    with (folder / "eval.csv").open() as file:
        curve = {row["frame"]: round(float(row["episode_reward"])) for row in csv.DictReader(file)}
    return {
        "command": " ".join(["drqv2", *flags]),
        "final_return": list(curve.values())[-1],
        "cpu_seconds": round(sum(os.times()[2:4]) - before),
        "returns": curve,
    }


def run(experiment: str) -> None:
    path = RESULTS / f"offline_{experiment}.json"
    results = json.loads(path.read_text()) if path.exists() else {"data": {}, "runs": {}}
    for name, data, flags in EXPERIMENTS[experiment]:
        if name not in results["runs"]:
            facts = describe(store_in(collected(data)))
            mean = round(facts["total_reward"] / facts["episodes"])
            results["data"][data] = {"steps": facts["steps"], "mean_return": mean}
            results["runs"][name] = _train(name, flags)
            save(path.stem, results)


if __name__ == "__main__":
    run(sys.argv[1])
