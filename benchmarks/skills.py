"""Usage: python -m benchmarks.skills [GROUP or EXPERIMENT...]

Trains flow policies, hindsight and a memory, each beside a run without. Every last policy
is scored on 100 episodes, or 10 of dm_control's. A seed that the ledger has is skipped.
The groups cube and goals need `make install-simulators`.
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks import runs
from benchmarks.measuring import SCRATCH, log_rows
from drqv2.runs.folder import OFFLINE_PHASE

FOLDER, SEEDS = SCRATCH / "skills", (2, 3, 4)
_STATES = ("--preset=quick", "--observation=state")
_OBSTACLE = "--task=examples.obstacle:Obstacle"
_CUBE = ("--task=examples.simulators.ogbench_cube:make", "--env.python=.venv-ogbench/bin/python")
DATA = {"both_ways": (_OBSTACLE, "--episodes=200"), "cube": (*_CUBE, "--episodes=200")}
_CLONING = (*_STATES, _OBSTACLE, f"--dataset={FOLDER}/both_ways", "--env.arguments.teacher=false")
_SHOWN_CUBE = (*_STATES, *_CUBE, f"--demos={FOLDER}/cube")
_PHASES = (*_SHOWN_CUBE, "--offline_updates=30000", "--frames=30000", "--eval_every=5000")
# These two get QC-FQL's discount, and lengths that take roughly its time, or a third less.
_IQL = ("--agent=iql", "--offline_updates=55000", "--agent.decay_updates=55000", "--frames=33000")
_RLPD = ("--agent=rlpd", "--frames=18000")
_FETCH: tuple[str, ...] = (
    *_STATES,
    "--agent=sac",
    "--env.python=.venv-fetch/bin/python",
    "--agent.n_step=1",
)
_FETCH += ("--env.normalize=running",)
_REACH = (*_FETCH, "--task=gymnasium_robotics:FetchReach-v4", "--frames=20000")
_PUSH = (*_FETCH, "--task=gymnasium_robotics:FetchPush-v4", "--frames=120000")
_RECURRENT = (*_STATES, "--agent=examples.recurrent:RecurrentTD3", "--task=cartpole_swingup")
_HINDSIGHT = "--agent.hindsight=true"

GROUPS: dict[str, dict[str, tuple[str, ...]]] = {  # The flags of each experiment, by its title.
    "obstacle": {
        "Cloning with a flow": (*_CLONING, "--agent=qc_fql", "--agent.clone_only=true"),
        "Cloning with bc": (*_CLONING, "--agent=bc"),
    },
    "cube": {
        "QC-FQL": (*_PHASES, "--agent=qc_fql"),
        "A chunk of 1": (*_PHASES, "--agent=qc_fql", "--agent.chunk=1"),
        "IQL": (*_SHOWN_CUBE, *_IQL, "--eval_every=5500", "--agent.discount=0.99"),
        "RLPD": (*_SHOWN_CUBE, *_RLPD, "--agent.discount=0.99"),
    },
    "goals": {
        "FetchReach, with hindsight": (*_REACH, _HINDSIGHT),
        "FetchReach, without": _REACH,
        "FetchPush, with hindsight": (*_PUSH, _HINDSIGHT),
        "FetchPush, without": _PUSH,
    },
    "memory": {"With memory": _RECURRENT, "With none": (*_RECURRENT, "--agent.memory=false")},
}


def experiment_of(group: str, title: str) -> str:
    words = "".join(letter if letter.isalnum() else " " for letter in title.lower()).split()
    return "_".join(["skills", group, *words])


def _record_data(flags: tuple[str, ...]) -> None:
    for name, own in DATA.items():
        if (
            any(flag.endswith(f"{FOLDER}/{name}") for flag in flags)
            and not (FOLDER / name).exists()
        ):
            how = "--observation=state", "--env.arguments.teacher=true", "--seed=100"
            command = [sys.executable, "-m", "drqv2.scripts.cli", "record", *own, *how]
            subprocess.run([*command, f"--output={FOLDER / name}"], check=True)


def _figures(folder: Path, command: runs.Command) -> dict[str, Any]:
    is_own = ":" in json.loads((folder / "config.json").read_text())["task"]
    episodes = f"--episodes={100 if is_own else 10}"
    report = json.loads(command("evaluate", f"--run_dir={folder}", episodes, "--json"))
    values = report.get("values", {})
    score = values.get("success", values.get("is_success", report["mean_return"]))
    figures: dict[str, Any] = {"score": runs.rounded(score)}
    return figures | ({"by_seconds": _success_by_seconds(folder)} if "success" in values else {})


def _success_by_seconds(folder: Path) -> dict[str, float]:
    """On one clock through the offline phase, if there is one, and the online phase."""
    curve, began = dict[str, float](), 0.0
    for log in (folder / OFFLINE_PHASE / "eval.csv", folder / "eval.csv"):
        if log.exists():
            rows = log_rows(log)
            for row in rows:
                curve[f"{began + float(row['total_time']):.0f}"] = runs.rounded(row["success"])
            began += float(rows[-1]["total_time"])
    return curve


def main(chosen: list[str]) -> None:
    experiments = {
        experiment_of(group, title): (group, flags)
        for group, members in GROUPS.items()
        for title, flags in members.items()
    }
    if unknown := set(chosen) - GROUPS.keys() - experiments.keys():
        sys.exit(f"There is no {min(unknown)!r}. Choose from {', '.join([*GROUPS, *experiments])}.")
    for name, (group, flags) in experiments.items():
        for seed in SEEDS if not chosen or {name, group} & set(chosen) else ():
            if not runs.fresh_result(name, seed, flags):
                _record_data(flags)
            entry = runs.result_of(name, seed, flags, _figures, ("success", "is_success"))
            print(f"{name}, seed {seed}: {json.dumps(entry.figures)}")


if __name__ == "__main__":
    main(sys.argv[1:])
