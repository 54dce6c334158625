"""What a run counts its progress in."""

from typing import NamedTuple


class Clock(NamedTuple):
    """Logs and checkpoints call the count `frame`, whatever its unit."""

    unit: str
    length: int
    tick: int  # How far a run can pass a point before it notices.
    per_step: int  # Counts for each step of the agent's schedules.
    rate_column: str
    rate_title: str
    columns: tuple[str, ...] = ("frame",)  # Those of eval.csv that hold the count.

    def at(self, count: int) -> str:
        return f"{self.unit} {count}"
