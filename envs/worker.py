"""An environment in a process of its own, which hands its observations over in shared memory."""

import functools
import mmap
import os
import tempfile
from typing import Any

import dm_env
import numpy as np

from drqv2.config.schema import EnvConfig
from drqv2.envs.corrections import corrected, executed_in
from drqv2.envs.factory import make_environment
from drqv2.envs.link import Link, serve
from drqv2.envs.tasks import is_custom_task
from drqv2.specs import Observation, Spec
from drqv2.system.child import Child
from drqv2.system.processes import ONE_THREAD, follow_parent, shrug_off_signals

_STEP_TYPES = tuple(dm_env.StepType)
Recipe = tuple[str, EnvConfig, str, str]  # The task, its settings, the renderer, the observation.


class Worker:
    """`send` calls a method of the environment, and `receive` waits for its result.

    The first result is the environment's spec. An observation is valid until the next `send`.
    """

    def __init__(self, number: int, recipe: Recipe, passes_warnings: bool) -> None:
        self._number, self._tidy = number, is_custom_task(recipe[0])
        self._observation: Observation = {}
        self._memory = _nameless_file()
        child = Child(__name__, ONE_THREAD | os.environ, [self._memory])
        name = f"The worker of environment {number}"
        self._link = Link(name, child, recipe[1].timeout, passes_warnings)
        self.send("make", *recipe)

    def send(self, method: str, *arguments: Any) -> None:
        self._link.send(method, *arguments)

    def receive(self) -> Any:
        result = self._link.receive()
        if isinstance(result, Spec):
            self._observation = _map_observation(self._memory, result)
        if type(result) is tuple:
            kind, reward, discount, executed = result
            timestep = dm_env.TimeStep(_STEP_TYPES[kind], reward, discount, self._observation)
            return corrected(timestep, executed)
        return result

    def answers_within(self, seconds: int) -> bool:
        return self._link.child.answers_within(seconds)

    def close(self) -> None:
        self._link.close(self._tidy)
        if self._memory >= 0:
            os.close(self._memory)
            self._memory = -1


def _nameless_file() -> int:
    """The kernel frees it with the last process that has it, however that one ends."""
    if hasattr(os, "memfd_create"):  # macOS lacks it, and so does conda's Python.
        return os.memfd_create("drqv2-observation")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _map_observation(descriptor: int, spec: Spec) -> Observation:
    fields = [(name, dtype, shape) for name, (shape, dtype) in spec.observation.items()]
    layout = np.dtype(fields, align=True)
    os.ftruncate(descriptor, layout.itemsize)
    record = np.frombuffer(mmap.mmap(descriptor, layout.itemsize), layout)
    return {name: record[name][0] for name in spec.observation}


class _Shared:
    """In the worker: an environment whose observations go to the shared memory."""

    def __init__(self, memory: int, *recipe: Any) -> None:
        self._env = make_environment(*recipe)
        self._views = _map_observation(memory, self._env.spec)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def reset_with_seed(self, seed: int) -> tuple[int, Any, Any, Any]:
        return self._share(self._env.reset_with_seed(seed))

    def step(self, action: Any) -> tuple[int, Any, Any, Any]:
        return self._share(self._env.step(action))

    def _share(self, timestep: dm_env.TimeStep) -> tuple[int, Any, Any, Any]:
        for name, view in self._views.items():
            view[...] = timestep.observation[name]
        # Plain numbers, which are much quicker to unpickle than classes.
        return int(timestep.step_type), timestep.reward, timestep.discount, executed_in(timestep)


def _make(memory: int, *recipe: Any) -> tuple[_Shared, Spec]:
    env = _Shared(memory, *recipe)
    return env, env.spec


if __name__ == "__main__":
    pipe, memory = map(int, follow_parent())
    shrug_off_signals()
    serve(pipe, functools.partial(_make, memory))
