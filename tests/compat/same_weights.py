"""Usage: python -m tests.compat.same_weights [COMMIT] [--agents=drqv2,sac] [--keep=FOLDER]

Trains each agent briefly under COMMIT and under the working tree, and fails unless the final states
are equal bit for bit. Rounding differs between processors, so no weights are stored for this.
With --keep, COMMIT's runs stay in FOLDER, and are not trained again.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.released import RELEASED
from tests.compat import short_runs
from tests.compat.versions import ROOT, call_under


def compare(old_run, new_run):
    """Whether the agent's arrays are the same, and a line that says how far apart they are."""
    (header, old), (_, new) = (short_runs.last_checkpoint(r, "state") for r in (old_run, new_run))
    old, new = ({k: v for k, v in side.items() if k.startswith("agent/")} for side in (old, new))
    if not (old and header["updates"]):
        return False, "nothing was trained"
    one, other = ({(k, v.shape, v.dtype) for k, v in side.items()} for side in (old, new))
    if misfits := {name for name, *_ in one ^ other}:
        return False, f"{len(misfits)} arrays differ in name, shape or type, as {min(misfits)}"
    gaps = {
        name: np.abs(np.float64(old[name]) - new[name]).max()
        for name in old
        if old[name].tobytes() != new[name].tobytes()
    }
    if not gaps:
        return True, f"0 in {len(old)} arrays, after {header['updates']} updates"
    worst = max(gaps, key=gaps.get)
    return False, f"{gaps[worst]:.3g} in {worst} ({len(gaps)} of {len(old)} arrays differ)"


def main():
    parser = argparse.ArgumentParser(usage=__doc__.removeprefix("Usage: "))
    parser.add_argument("commit", nargs="?", default=RELEASED, help="or a checkout's folder")
    known = short_runs.AGENTS
    parser.add_argument("--agents", type=lambda text: text.split(","), default=list(known))
    parser.add_argument("--keep", type=lambda text: str(Path(text).absolute()))
    options = parser.parse_args()
    if unknown := set(options.agents) - known.keys():
        parser.error(f"there is no agent {min(unknown)!r}. Choose from {', '.join(known)}.")
    cases = short_runs.CASES + short_runs.FEEDS
    agents = {case: short_runs.settings_of(case)["agent"].partition("+")[0] for case in cases}
    cases = [case for case in cases if agents[case] in options.agents]
    with tempfile.TemporaryDirectory() as old, tempfile.TemporaryDirectory() as new:
        old = options.keep or old
        for version, folder in ((options.commit, old), (ROOT, new)):
            print(f"Training under {version}:", flush=True)
            call_under(version, short_runs.__name__, "train", folder, cases)
        results = {c: compare(*(short_runs.folder_of(x, c) for x in (old, new))) for c in cases}
    print("The largest differences:")
    for case, (same, line) in results.items():
        print(f"{'same' if same else 'DIFFERENT':<11}{case:<{max(map(len, cases))}}  {line}")
    return 0 if all(same for same, _ in results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
