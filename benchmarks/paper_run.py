"""`python -m benchmarks.paper_run` trains with every learning setting at the paper's.

It takes hours on a CPU. Stop it whenever you like: running it again continues the run.
"""

import csv
import json
import subprocess
import sys
from pathlib import Path

from benchmarks.measuring import RESULTS, SCRATCH, save

NAME = "paper_cartpole_balance_sparse_seed1"
FIGURE = Path(__file__).parents[1] / "docs/images/paper_run.png"
FLAGS = [
    "--task=cartpole_balance_sparse",
    "--seed=1",
    "--frames=50000",
    "--eval_every=20000",
    "--checkpoint_every=2000",
    "--video_size=0",
]


def _returns(path: Path) -> dict[str, float]:
    with path.open() as file:
        return {
            row["frame"]: round(float(row["episode_reward"]), 1) for row in csv.DictReader(file)
        }


if __name__ == "__main__":
    if (RESULTS / f"{NAME}.json").exists():
        print(f"{NAME} has a result. Delete {RESULTS / NAME}.json to run it again.")
        sys.exit()
    folder, drqv2 = SCRATCH / NAME, [sys.executable, "-m", "drqv2.scripts.cli"]
    subprocess.run([*drqv2, "train", *FLAGS, f"--run_dir={folder}"], check=True)
    names = "--rename=drqv2=This code"
    subprocess.run([*drqv2, "plot", str(folder), names, f"--output={FIGURE}"], check=True)
    provenance = json.loads((folder / "config.json").read_text())["provenance"]
    figures = {
        "command": " ".join(["drqv2 train", *FLAGS]),
        "kernels": provenance["kernels"],
        "renderer": provenance["renderer"],
        "return_by_frame": _returns(folder / "eval.csv"),
        "training_return_by_frame": _returns(folder / "train.csv"),
    }
    save(NAME, figures)
