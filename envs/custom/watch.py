"""Looks on at a user's environment, for what would make a run wrong. It never calls it."""

import contextlib
import logging
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

_log = logging.getLogger(__name__)
WATCHED_CALLS = 200
_STATISTICS = {"obs_rms": "observations", "return_rms": "rewards"}  # Gymnasium's wrappers'.


def _numpy_state() -> tuple[bytes, Any]:
    state: Any = np.random.get_state()  # noqa: NPY002
    return state[1].tobytes(), state[2:]


_GENERATORS: dict[str, tuple[Any, Callable[[], Any]]] = {
    "numpy.random": (np.random, _numpy_state),
    "random": (random, random.getstate),
}


class Watch:
    def __init__(self, env: Any) -> None:
        self._core = getattr(env, "unwrapped", env)
        self._generators, self._calls = dict(_GENERATORS), 0
        self._first_episode, self._restarted = True, False
        self.flaw = _about_statistics(env)

    @contextlib.contextmanager
    def generators(self) -> Iterator[None]:
        """Warns if the block draws from a global generator that the environment never seeded."""
        self._calls += 1
        watched = dict(self._generators) if self._calls <= WATCHED_CALLS else {}
        before = {name: state() for name, (_, state) in watched.items()}
        with contextlib.ExitStack() as stack:
            seeded = {
                name: stack.enter_context(_spy(m, "seed")) for name, (m, _) in watched.items()
            }
            yield
        for name, (_, state) in watched.items():
            if seeded[name] or state() != before[name]:
                del self._generators[name]
                if not seeded[name]:
                    _log.warning(
                        f"The environment draws from the global generator of {name}, so runs will "
                        "not repeat. Draw from one that its reset seeds, such as self.np_random."
                    )

    @contextlib.contextmanager
    def restarts(self) -> Iterator[None]:
        with (
            _spy(self._core, "reset") if self._first_episode else contextlib.nullcontext() as calls
        ):
            yield
        self._restarted = bool(calls)

    def ended_in_a_restart(self) -> bool:
        """Call it after an episode's last step."""
        if self._first_episode and self.flaw:
            _log.warning(self.flaw)
        self._first_episode = False
        return self._restarted


@contextlib.contextmanager
def _spy(owner: Any, name: str) -> Iterator[list[None]]:
    """Gives a list that grows with each call of the method."""
    calls: list[None] = []
    attributes, method = getattr(owner, "__dict__", {}), getattr(owner, name)
    had_it = name in attributes

    def counting(*arguments: Any, **options: Any) -> Any:
        calls.append(None)
        return method(*arguments, **options)

    attributes[name] = counting
    try:
        yield calls
    finally:
        if had_it:
            attributes[name] = method
        else:
            del attributes[name]


def _about_statistics(env: Any) -> str:
    while hasattr(env, "unwrapped") and env is not env.unwrapped and "env" in vars(env):
        for name, what in _STATISTICS.items():
            if name in vars(env) and getattr(env, "update_running_mean", True):
                remedy = "use --env.normalize=running" if name == "obs_rms" else "fix their scale"
                return (
                    f"The environment's {type(env).__name__} keeps running statistics of its "
                    f"{what}. No checkpoint holds them, so evaluations, resumed runs and saved "
                    f"policies each get others.\nFor a new run, remove it and {remedy}."
                )
        env = env.env
    return ""
