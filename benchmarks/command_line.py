"""The command line of a benchmark whose parts can be trained one by one, or only reported."""

import argparse
from collections.abc import Collection


def parts_to_train(usage: str | None, kind: str, known: Collection[str]) -> list[str]:
    """Those that it names, or else all. With --report, none."""
    parser = argparse.ArgumentParser(usage=(usage or "").removeprefix("Usage: "))
    parser.add_argument("names", nargs="*", metavar=kind.upper(), help=", ".join(known))
    parser.add_argument("--report", action="store_true", help="print the scores, and train nothing")
    options = parser.parse_args()
    if unknown := set(options.names) - set(known):
        parser.error(f"there is no {kind} {min(unknown)!r}. Choose from {', '.join(known)}.")
    return [] if options.report else options.names or list(known)
