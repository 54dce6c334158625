"""Packs authors' curves for `drqv2 plot`: `python -m benchmarks.published_curves OUT CSV...`.

Each CSV has the columns task, seed, frame and episode_reward, and may have hour. OUT is a file in
drqv2/analysis/published/.
"""

import csv
import sys
from collections import defaultdict
from pathlib import Path


def pack(output: Path, sources: list[Path]) -> None:
    tasks: dict[str, dict[str, dict[int, dict[str, str]]]] = defaultdict(lambda: defaultdict(dict))
    for source in sources:
        for row in csv.DictReader(source.read_text(encoding="utf-8-sig").splitlines()):
            tasks[row["task"]][row["seed"]][int(float(row["frame"]))] = row
    rows = []
    for task, by_seed in sorted(tasks.items()):
        seeds = [by_seed[seed] for seed in sorted(by_seed)]
        for frame in sorted(set.intersection(*map(set, seeds))):  # So that no mean loses a seed.
            points = [seed[frame] for seed in seeds]
            returns = " ".join(str(round(float(x["episode_reward"]))) for x in points)
            rows.append({"task": task, "frame": frame, "returns": returns})
            if "hour" in points[0]:
                rows[-1]["hours"] = " ".join(f"{round(float(x['hour']), 2):g}" for x in points)
    with output.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    pack(Path(sys.argv[1]), [Path(name) for name in sys.argv[2:]])
