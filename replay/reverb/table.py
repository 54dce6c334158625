"""A table on a server, and waits that end. Reverb's own go on for ever once a server is lost."""

import contextlib
import time
from collections.abc import Callable
from typing import Any, TypeVar

import reverb
import tree

from drqv2.errors import UserError, WorkerError
from drqv2.replay.reverb.items import signature
from drqv2.specs import Spec

T = TypeVar("T")

DEFAULT_NAME = "drqv2"
_ASKING_SECONDS = 5
_ASKINGS = 2  # So that a job that was suspended during one is not taken for a lost server.
_CHECKING_SECONDS = 4
_MOST_IDLE_CHECKS = 3


class Table:
    """`address` is HOST:PORT[/NAME]. `check_alive` raises if the server's process has ended."""

    def __init__(self, address: str, check_alive: Callable[[], None] = lambda: None) -> None:
        self.address, _, name = address.partition("/")
        self.name, self.client = name or DEFAULT_NAME, reverb.Client(self.address)
        self._check_alive = check_alive
        self._checked_at, self._calls, self._waited, self._size = time.monotonic(), 0, 0, 0

    def __str__(self) -> str:
        return f"table {self.name} on the Reverb server at {self.address}"

    def check_fits(self, spec: Spec) -> reverb.reverb_types.TableInfo:
        try:
            tables = self._ask()
        except WorkerError as error:
            raise UserError(
                f"{error}\nCheck the address and http_proxy, or give --replay.address= with no "
                "value to start a server."
            ) from error
        if self.name not in tables:
            raise UserError(
                f"There is no {self}: it has {', '.join(sorted(tables)):.200}.\n"
                f"Name one, as in --replay.address={self.address}/{min(tables):.40}."
            )
        info, wanted = tables[self.name], signature(spec)
        if info.sampler_options.is_deterministic or info.max_times_sampled > 0:
            raise UserError(
                f"The {self} is a queue, a stack or a heap, or drops the items that it gives.\n"
                "Give it sampler=Uniform() and max_times_sampled=0, or learning would go wrong."
            )
        if (found := info.signature) is not None and _describe(found) != _describe(wanted):
            raise UserError(
                f"The {self} has another signature: {_describe(found):.300}.\n"
                f"This run needs {_describe(wanted)}. Give it a table with that, or with none."
            )
        return info

    def wait_for(self, attempt: Callable[[], T]) -> T:
        """Repeats `attempt`, which should time out within a second, while there is hope."""
        idle = 0
        while idle < _MOST_IDLE_CHECKS:
            self._check_alive()
            if time.monotonic() > self._checked_at + _CHECKING_SECONDS:
                idle = idle + 1 if self._is_blocked() else 0
            with contextlib.suppress(TimeoutError, reverb.DeadlineExceededError):
                return attempt()
        raise WorkerError(
            f"The {self} holds {self._size} items, and blocks the run. "
            "Its rate limiter should be MinSize(1)."
        )

    def _is_blocked(self) -> bool:
        """Whether the rate limiter has held calls since the last time, and let none through."""
        info = self._ask().get(self.name)
        if info is None or info.current_size < self._size // 2:
            raise WorkerError(f"The {self} has lost its items: it was restarted or reset.")
        limiter, worker = info.rate_limiter_info, info.table_worker_time
        calls = limiter.insert_stats.completed + limiter.sample_stats.completed
        waited = worker.waiting_for_inserts_ms + worker.waiting_for_sampling_ms
        blocked = bool(calls == self._calls and waited > self._waited)
        self._calls, self._waited = calls, waited
        self._checked_at, self._size = time.monotonic(), info.current_size
        return blocked

    def _ask(self) -> dict[str, reverb.reverb_types.TableInfo]:
        for _ in range(_ASKINGS):
            try:
                return dict(self.client.server_info(_ASKING_SECONDS))
            except reverb.DeadlineExceededError:
                self._check_alive()
            except (RuntimeError, ValueError) as error:
                cause = " ".join(str(error).split())
                raise WorkerError(
                    f"{self.address} does not answer as a Reverb server ({cause:.120})."
                ) from error
        raise WorkerError(
            f"The Reverb server at {self.address} gave no answer in {_ASKINGS * _ASKING_SECONDS} s."
        )


def _describe(columns: Any) -> str:
    return ", ".join(
        f"{'/'.join(map(str, path))} {column.dtype.name}{column.shape}".strip()
        for path, column in tree.flatten_with_path(columns)
    )
