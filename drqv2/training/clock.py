"""What a run counts its progress in. `plot` asks too, so this imports no JAX."""

from typing import NamedTuple

from drqv2.config.schema import Config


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


def clock_of_frames(config: Config) -> Clock:
    repeat = config.env.action_repeat
    return Clock("frame", config.frames, config.num_envs * repeat, repeat, "fps", "FPS")


def clock_of_updates(config: Config) -> Clock:
    rate = "updates_per_second", "updates/s"
    return Clock("update", config.updates, 1, 1, *rate, columns=("frame", "updates"))
