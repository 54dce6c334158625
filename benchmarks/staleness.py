"""Usage: python -m benchmarks.staleness [--settings] [--check]

Marks the ledger's results that the working tree would no longer give, and unmarks those that it
would. Run `make docs` afterwards, so that the manual's tables say so.

Each result has a fingerprint from its own commit, in results/fingerprints.jsonl: its settings, and
the means of its metrics over the first 20 updates of a short run. If those differ, that commit is
run again on this processor, which needs git's history.
"""

import argparse
import json
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks import ledger
from benchmarks.measuring import RESULTS
from benchmarks.released import ROOT, checkout_of, python_of
from drqv2.runs.migrations import completed

FINGERPRINTS = RESULTS / "fingerprints.jsonl"
_TOLERANCE, _NEAR_ZERO = 0.02, 2e-3  # What another processor's rounding may do in 20 updates.
_LEARNING = "what it learns has changed"
Fingerprint = dict[str, Any]


def take(checkout: Path, recipes: Sequence[str], train: bool = True) -> list[Fingerprint]:
    program = str(Path(__file__).with_name("short_run.py"))
    printed = python_of(checkout, program, json.dumps([recipes, train]), JAX_PLATFORMS="cpu")
    fingerprints: list[Fingerprint] = json.loads(printed.splitlines()[-1])
    return fingerprints


def remember(checkout: Path, commit: str, recipe: str) -> None:
    """Before a result is added to the ledger. `checkout` holds that commit."""
    if (recipe, commit) not in map(_key, ledger.read_lines(FINGERPRINTS)):
        line = {"recipe": recipe, "commit": commit, "stale": "", **take(checkout, [recipe])[0]}
        ledger.put_line(FINGERPRINTS, line, _key)


def why_stale(entry: ledger.Entry) -> str:
    """As it was last marked. Empty if the result holds."""
    marks = {_key(line): line["stale"] for line in ledger.read_lines(FINGERPRINTS)}
    return str(marks[entry.recipe, entry.commit])


def difference(then: Fingerprint, now: Fingerprint) -> str:
    """A new setting of the agent may act too late for the metrics to show it."""
    late = [name for name in now["settings"] if name.startswith(("agent.", "policy_average"))]
    for name, value in completed(then["settings"], late).items():
        if (new := now["settings"].get(name, value)) != value:
            return f"{name} was {value}, and is {new}"
    if not now["metrics"]:  # Only the settings were looked at.
        return _LEARNING if then["stale"] == _LEARNING else ""
    shared = then["metrics"].keys() & now["metrics"].keys()
    pairs = [(then["metrics"][name], now["metrics"][name]) for name in shared]
    same = all(math.isclose(*pair, rel_tol=_TOLERANCE, abs_tol=_NEAR_ZERO) for pair in pairs)
    return "" if pairs and same else _LEARNING


def confirmed_difference(then: Fingerprint, now: Fingerprint) -> str:
    """Some recipes magnify a processor's rounding, so a new doubt is settled on this one."""
    if (why := difference(then, now)) != _LEARNING or then["stale"] == _LEARNING:
        return why
    with checkout_of(then["commit"]) as checkout:
        return difference(then | take(checkout, [_as_it_was_given(then, now)])[0], now)


def _as_it_was_given(then: Fingerprint, now: Fingerprint) -> str:
    """A recipe may pin a setting that its commit did not have yet, and would refuse."""
    newer = tuple(f"--{name}=" for name in now["settings"].keys() - then["settings"].keys())
    return " ".join(word for word in then["recipe"].split(" ") if not word.startswith(newer))


def mark(train: bool, write: bool) -> list[str]:
    """Returns a line for each mark that has to change. Fingerprints without a result go."""
    used = {(entry.recipe, entry.commit) for entry in ledger.entries()}
    recipes = sorted({recipe for recipe, _ in used})
    now, changes = dict(zip(recipes, take(ROOT, recipes, train), strict=True)), {}
    for line in (line for line in ledger.read_lines(FINGERPRINTS) if _key(line) in used):
        if (why := confirmed_difference(line, now[line["recipe"]])) != line["stale"]:
            changes[_key(line)] = why
    if write:
        with ledger.rewriting(FINGERPRINTS) as lines:
            used = {(entry.recipe, entry.commit) for entry in ledger.entries()}
            lines[:] = [x | {"stale": changes.get(_key(x), x["stale"])} for x in lines]
            lines[:] = [line for line in lines if _key(line) in used]
    return [f"{recipe} ({commit}): {why or 'holds'}" for (recipe, commit), why in changes.items()]


def _key(line: Fingerprint) -> tuple[str, str]:
    return line["recipe"], line["commit"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=(__doc__ or "").removeprefix("Usage: "))
    parser.add_argument("--settings", action="store_true", help="compare those alone, in seconds")
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if it would")
    options = parser.parse_args()
    found = mark(train=not options.settings, write=not options.check)
    print("\n".join(found) or "Every mark is up to date.")
    sys.exit(bool(found and options.check))
