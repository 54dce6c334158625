"""Runs the command of docs/guides/generalization.md: `python -m benchmarks.generalization`."""

import re
import shlex
import subprocess
import sys

from benchmarks.figures import IMAGES
from benchmarks.measuring import SCRATCH, log_rows, save

PAGE = IMAGES.parent / "guides/generalization.md"


def main() -> None:
    [command] = re.findall(r"^drqv2 sweep .*", PAGE.read_text().replace("\\\n", ""), re.M)
    folder = SCRATCH / "generalization"
    places = f"--run_dir={folder}", f"--plot={IMAGES / 'generalization.png'}"
    words = [*shlex.split(command)[1:], *places, *sys.argv[1:]]
    subprocess.run([sys.executable, "-m", "drqv2.scripts.cli", *words], check=True)
    runs = {}
    for log in sorted(folder.glob("*/eval.csv")):
        rows = log_rows(log)
        names = [name for name in rows[0] if name.partition("/")[0] == "episode_reward"]
        runs[log.parent.name] = {n: {r["frame"]: round(float(r[n])) for r in rows} for n in names}
    save("generalization", {"command": " ".join(command.split()), "runs": runs})


if __name__ == "__main__":
    main()
