"""Summarises authors' curves for `drqv2 plot`: `python -m benchmarks.published_curves OUT CSV...`.

Each CSV has the columns task, seed, frame and episode_reward, and may have hour. OUT is a file in
drqv2/analysis/published/.
"""

import csv
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from drqv2.analysis.bootstrap import mean_and_band


def summarise(output: Path, sources: list[Path]) -> None:
    tasks: dict[str, dict[str, dict[int, dict[str, str]]]] = defaultdict(lambda: defaultdict(dict))
    for source in sources:
        for row in csv.DictReader(source.read_text(encoding="utf-8-sig").splitlines()):
            tasks[row["task"]][row["seed"]][int(float(row["frame"]))] = row
    rows = []
    for task, by_seed in sorted(tasks.items()):
        seeds = [by_seed[seed] for seed in sorted(by_seed)]
        frames = sorted(set.intersection(*map(set, seeds)))  # So that no mean loses a seed.
        returns = np.array([[float(seed[f]["episode_reward"]) for f in frames] for seed in seeds])
        for frame, *band in zip(frames, *mean_and_band(returns), strict=True):
            summary: dict[str, object] = {"task": task, "seeds": len(seeds), "frame": frame}
            summary |= zip(("mean", "low", "high"), map(round, band), strict=True)
            if "hour" in seeds[0][frame]:
                summary["hours"] = f"{np.mean([float(seed[frame]['hour']) for seed in seeds]):.2f}"
            rows.append(summary)
    with output.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    summarise(Path(sys.argv[1]), [Path(name) for name in sys.argv[2:]])
