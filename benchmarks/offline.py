"""Learns from data that it collects: `python -m benchmarks.offline EXPERIMENT`.

A seed that the ledger has is skipped. The collector has seed 1,
on which the presets were chosen.
"""

import functools
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.measuring import SCRATCH
from benchmarks.runs import fresh_result, result_of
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

Row = tuple[str, str, list[str]]  # An experiment's name, the data that it reads, and its flags.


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
        flags = [f"--agent={agent}", f"--dataset={FOLDER / data}"]
        yield f"{agent}_on_{data}", data, [*flags, "--eval_every=2500", "--video_size=0"]


def _with_and_without_demos() -> Iterator[Row]:
    flags = ["--agent=sac", SPARSE, "--frames=40000", "--eval_every=10000"]
    yield "without", "", flags
    for name, data in (("with", "sparse_demos"), ("with_noisy", "sparse_noisy_demos")):
        yield name, data, [*flags, f"--demos={FOLDER / data}"]


def _imitating(agent: str, task: str) -> Row:
    data = f"{task.partition('_')[0]}_demos"
    flags = [f"--agent={agent}", f"--task={task}", f"--demos={FOLDER / data}"]
    return f"{agent}_on_{task}", data, flags


EXPERIMENTS = {
    "states": [
        *_offline("state_expert", "bc"),
        *_offline("state_noisy_expert", "bc"),
        *_offline("state_collector", "bc", "td3_bc", "iql", "awac", "crr", "cql"),
    ],
    "constrained": [*_offline("state_collector", "bc", "bcq", "bear", "brac", "abm")],
    "imitation": [_imitating("gail", "cartpole_swingup"), _imitating("value_dice", "cheetah_run")],
    "pixels": [*_offline("pixels_expert", "td3_bc", "bc")],
    "demos": [*_with_and_without_demos()],
}


def _of_data(name: str, *_: object) -> dict[str, Any]:
    if not name:
        return {}
    facts = describe(store_in(collected(name)))
    mean = round(facts["total_reward"] / facts["episodes"])
    return {"data_steps": facts["steps"], "data_return": mean}


def run(group: str) -> None:
    for name, data, flags in EXPERIMENTS[group]:
        experiment, flags = f"offline_{group}_{name}", ["--preset=quick", *flags]
        for seed in (2, 3, 4) if group == "demos" else (2, 3):
            if not fresh_result(experiment, seed, flags):
                _of_data(data)  # It collects them.
                result_of(experiment, seed, flags, functools.partial(_of_data, data))


if __name__ == "__main__":
    run(sys.argv[1])
