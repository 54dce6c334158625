"""What an import has made of each array and each row of its source."""

from collections import Counter
from collections.abc import Iterable, Mapping

_NO_USE = "a store has no place for it"


class Account:
    def __init__(self) -> None:
        self.used: dict[str, str] = {}  # Each array's role.
        self.left_out: dict[str, str] = {}  # The reason for each array, file or part.
        self.dropped = Counter[str]()  # Steps, by the reason.

    def sort(self, names: Iterable[str], roles: Mapping[str, str]) -> None:
        """Those that have no role are left out."""
        for name in names:
            if name in roles:
                self.used[name] = roles[name]
            else:
                self.left_out.setdefault(name, _NO_USE)

    def drop(self, steps: int, reason: str) -> None:
        if steps:
            self.dropped[reason] += steps

    def add(self, other: "Account") -> None:
        self.used |= other.used
        self.left_out |= other.left_out
        self.dropped += other.dropped

    def lines(self) -> list[str]:
        lines = [f"Used as {role}: {names}." for role, names in _by_value(self.used)]
        lines += [f"Left out {names}: {why}." for why, names in _by_value(self.left_out)]
        steps = self.dropped.items()
        return lines + [f"Left out {n:,} step{'s' * (n > 1)}: {why}." for why, n in steps]


def _by_value(values: Mapping[str, str]) -> list[tuple[str, str]]:
    names: dict[str, list[str]] = {}
    for name, value in values.items():
        names.setdefault(value, []).append(name)
    return [(value, ", ".join(each)) for value, each in names.items()]
