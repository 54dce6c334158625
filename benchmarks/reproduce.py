"""Usage: python -m benchmarks.reproduce [ROW...] [--commit=COMMIT] [--at_once=N] [--verdicts]

Trains at the papers' settings, and says of each row whether the published result is reproduced.
A row's five seeds run in order, until three have passed or three have failed. It takes many hours
on a CPU. Stop it whenever you like: the same command goes on from there.
"""

import argparse
import os
import statistics
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import ledger, runs
from benchmarks.ledger import RETURN, Entry
from benchmarks.measuring import in_a_process, log_rows

SEEDS = (3, 4, 5, 6, 7)
_DECISIVE = 3
_LAST_EPISODES = 100
_BYTES_OF_A_RUN = 6e9  # On a card: the cheetah's replay, the update, and two processes' contexts.
_CORES_OF_A_RUN = 2  # Its evaluator has a process too.


class Row(NamedTuple):
    agent: str  # As the manual calls it.
    task: str
    frames: int
    published: str
    passes_at: float
    flags: tuple[str, ...]
    by_training: bool = False  # Whether its score is that of its last training episodes.
    needs_gpu: bool = False

    @property
    def all_flags(self) -> list[str]:
        return [f"--task={self.task}", f"--frames={self.frames}", *self.flags]

    def score(self, entry: Entry) -> float:
        return float(entry.figures["training_return"]) if self.by_training else entry.final()


# Evaluations as often as the published ones. Neither they nor checkpoints change what is learned.
_DRQV2 = ("--eval_every=20000", "--checkpoint_every=4000", "--video_size=0")
_TD3 = ("--agent=td3", "--eval_every=100000")
ROWS = {
    "cartpole_balance_sparse": Row(
        "DrQ-v2", "cartpole_balance_sparse", 40_000, "1,000 on all ten seeds", 900, _DRQV2
    ),
    "cartpole_balance": Row("DrQ-v2", "cartpole_balance", 60_000, "963 to 995", 900, _DRQV2),
    "td3": Row("TD3", "HalfCheetah-v4", 1_000_000, "9,583 ± 126", 8600, _TD3, by_training=True),
    "cheetah_run": Row("DrQ-v2", "cheetah_run", 200_000, "386 to 538", 350, _DRQV2, needs_gpu=True),
}


def experiment_of(name: str) -> str:
    return f"paper_{name}"


def recorded(name: str) -> list[Entry]:
    return [entry for entry in ledger.entries(experiment_of(name)) if entry.seed in SEEDS]


def results(name: str) -> dict[int, Entry]:
    """By seed, without any that is stale."""
    flags = ROWS[name].all_flags
    found = {seed: runs.fresh_result(experiment_of(name), seed, flags) for seed in SEEDS}
    return {seed: entry for seed, entry in found.items() if entry}


def verdict(passed: dict[int, bool]) -> str:
    """Three of the five settle it, since the other two could then change nothing."""
    passes = sum(passed.values())
    if passes >= _DECISIVE:
        return "reproduced"
    return "not reproduced" if len(passed) - passes >= _DECISIVE else ""


def passes(name: str) -> dict[int, bool]:
    row = ROWS[name]
    return {seed: row.score(entry) >= row.passes_at for seed, entry in results(name).items()}


def standing(name: str) -> str:
    if passed := passes(name):
        return f"{verdict(passed) or 'unfinished'}: {sum(passed.values())} of {len(passed)} passed"
    return "stale" if recorded(name) else "not run"


def _training_return(folder: Path, _: runs.Command) -> dict[str, Any]:
    last = log_rows(folder / "train.csv")[-_LAST_EPISODES:]
    return {"training_return": runs.rounded(statistics.fmean(float(r[RETURN]) for r in last))}


def seeds_that_fit() -> int:
    """0 if there is no GPU."""
    import jax

    from drqv2.system.device import room_bytes, start_jax

    start_jax()
    if jax.default_backend() == "cpu":
        return 0
    cores = len(os.sched_getaffinity(0))
    return max(1, int(min(room_bytes() / _BYTES_OF_A_RUN, cores / _CORES_OF_A_RUN)))


def reproduce(names: Sequence[str], version: str, at_once: int) -> list[str]:
    """Returns the runs that ended with an error. No seed takes the place of such a one."""
    broken: list[str] = []

    def run(name: str, seed: int) -> None:
        row = ROWS[name]
        if verdict(passes(name)) or any(each.startswith(f"{name},") for each in broken):
            return
        more = _training_return if row.by_training else lambda *_: {}
        try:
            runs.result_of(
                experiment_of(name), seed, row.all_flags, more, (), version, at_once == 1
            )
        except subprocess.CalledProcessError:
            broken.append(f"{name}, seed {seed}")

    # Every row's first three are sure to be needed, so side by side they go before the others.
    jobs = [(name, seed) for name in names for seed in SEEDS]
    jobs.sort(key=lambda job: at_once > 1 and job[1] not in SEEDS[:_DECISIVE])
    pool = ThreadPoolExecutor(at_once)
    try:
        list(pool.map(lambda job: run(*job), jobs))
    finally:
        pool.shutdown(cancel_futures=True)
    return broken


def main() -> None:
    parser = argparse.ArgumentParser(usage=(__doc__ or "").removeprefix("Usage: "))
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)}")
    parser.add_argument("--commit", default="HEAD", help="the code that new seeds train with")
    parser.add_argument("--at_once", type=int, default=0, help="default: 1, or what fits a GPU")
    parser.add_argument("--verdicts", action="store_true", help="print them, and train nothing")
    options = parser.parse_args()
    if unknown := set(options.rows) - ROWS.keys():
        parser.error(f"there is no row {min(unknown)!r}. Choose from {', '.join(ROWS)}.")
    names, broken = options.rows or list(ROWS), []
    if not options.verdicts:
        fitting = in_a_process("reproduce:seeds_that_fit")
        due = options.rows or [name for name in ROWS if fitting or not ROWS[name].needs_gpu]
        broken = reproduce(due, options.commit, max(options.at_once or fitting, 1))
    for name in names:
        row = ROWS[name]
        scores = "".join(f" Seed {s}: {row.score(x):,.0f}." for s, x in results(name).items())
        print(f"{row.agent} on {row.task}, passing at {row.passes_at:,}: {standing(name)}.{scores}")
    if broken:
        sys.exit(f"Stopped before the end: {'; '.join(broken)}. The same command goes on.")


if __name__ == "__main__":
    main()
