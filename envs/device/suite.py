"""dm_control's own models and starts, stepped by MuJoCo Warp."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import mujoco_warp
import numpy as np

from drqv2.envs.control import DmControl
from drqv2.envs.device.bridge import Arrays, Work, jax_function
from drqv2.envs.device.camera import Camera
from drqv2.envs.device.tasks import FRAMES, TASKS, View
from drqv2.envs.device.worlds import Result, all_finite
from drqv2.envs.rendering.stage import DATA_FIELDS
from drqv2.matching import Layout, match
from drqv2.observations import sizes_of
from drqv2.specs import PRIVILEGED, Spec

STARTS = 2048
_MOST_CONTACTS, _MOST_CONSTRAINTS = (
    24,
    96,
)  # For each world. A cheetah that lies flat has 16 and 70.
_LARGEST = 1e10  # MuJoCo calls a simulation unstable past this.
_CARRIED = ("qpos", "qvel", "qacc_warmstart", "ctrl")  # All that the next frame depends on.
_DERIVED = ("xpos", "xquat", "xipos", "site_xpos", "site_xquat", "sensordata", *DATA_FIELDS)
# MuJoCo, too, goes on with the solver's best answer at these limits.
_HARMLESS = mujoco_warp.OverflowType.ITERATIONS | mujoco_warp.OverflowType.LS_ITERATIONS


class Suite:
    """A state is MuJoCo's arrays by name, and `frame`.

    An episode begins at one of `starts` that dm_control has drawn beforehand. Some tasks simulate
    or reject many times over to make one, which all the worlds would have to wait for.
    """

    time_limit = FRAMES
    logged: Sequence[str] = ()

    def __init__(self, task: str, spec: Spec, camera: str = "", starts: int = STARTS) -> None:
        self.spec, self._name, self._task = spec, task, TASKS[task]
        with contextlib.closing(DmControl(task, "warp", camera)) as env:
            self._starts = _drawn(env, range(starts))
            own = Layout(spec.observation, sizes_of(env.observation_spec()))
            self._order = match(own, Layout.of(spec))
            # As a reset leaves it: some tasks resize their targets.
            self._model = model = env.physics.model.copy().ptr
            self._camera = Camera(env.stage, env.physics, env.camera, model)
            self.seconds_per_frame = env.seconds_per_step()
        self._physics = jax_function(
            functools.partial(_frame, model, round(self.seconds_per_frame / model.opt.timestep))
        )

    def reset(self, keys: jax.Array) -> Arrays:
        count = len(self._starts["frame"])
        chosen = jax.vmap(lambda key: jax.random.randint(key, (), 0, count))(keys)
        return {name: jnp.asarray(array)[chosen] for name, array in self._starts.items()}

    def starts(self, seeds: Sequence[int]) -> Arrays:
        with contextlib.closing(DmControl(self._name, "warp")) as env:
            return _drawn(env, seeds)

    def advance(self, state: Arrays, actions: jax.Array) -> tuple[Arrays, Result]:
        after = self._physics({name: state[name] for name in _CARRIED} | {"ctrl": actions})
        overflowed = after.pop("overflow") & ~int(_HARMLESS) != 0
        # A reset may move a target in the model. It touches nothing, so only its place matters.
        for kind in ("geom", "site"):
            fixed, name = getattr(self._model, f"{kind}_bodyid")[:, None] == 0, f"{kind}_xpos"
            after[name] = jnp.where(fixed, state[name], after[name])
        after["frame"] = state["frame"] + 1
        reward, _ = jax.vmap(self._read)(after)
        largest = jnp.abs(jnp.concatenate([after[name] for name in _CARRIED], 1)).max(axis=1)
        broken = overflowed | ~all_finite(after) | (largest > _LARGEST)
        return after, Result(reward, jnp.ones_like(reward), after["frame"] >= FRAMES, broken)

    def observe(self, state: Arrays) -> Arrays:
        if self.spec.images:
            seen = {"pixels": self.picture(state, self.spec.observation["pixels"].shape[0])}
            if PRIVILEGED in self.spec.observation:
                seen[PRIVILEGED] = jax.vmap(self._read)(state)[1]
            return seen
        numbers = jax.vmap(self._read)(state)[1]
        return {"state": numbers[:, self._order.numbers] if self._order else numbers}

    def picture(self, state: Arrays, size: int) -> jax.Array:
        return self._camera.draw(state, size)

    def _read(self, arrays: Arrays) -> tuple[jax.Array, jax.Array]:
        reward, parts = self._task(View(self._model, arrays))
        return reward.astype(jnp.float32), jnp.concatenate([part.ravel() for part in parts])


def _drawn(env: DmControl, seeds: Sequence[int]) -> Arrays:
    drawn = []
    for seed in seeds:
        env.seed(seed)
        env.reset()
        drawn.append(state_of(env.physics))
    states: Arrays = jax.tree.map(lambda *arrays: np.stack(arrays), *drawn)
    return states


def state_of(physics: Any) -> dict[str, Any]:
    """One world's, from dm_control's physics, as the start of an episode."""
    state = {
        name: np.array(getattr(physics.data, name), np.float32) for name in _CARRIED + _DERIVED
    }
    return state | {"cam_xmat": state["cam_xmat"].reshape(-1, 3, 3), "frame": np.int32(0)}


def _frame(host_model: Any, substeps: int, count: int) -> Work:
    model = mujoco_warp.put_model(host_model)
    model.opt.warn_overflow = False
    data = mujoco_warp.make_data(host_model, count, _MOST_CONTACTS, njmax=_MOST_CONSTRAINTS)

    def run() -> None:
        data.overflow.zero_()
        for _ in range(substeps):
            mujoco_warp.step(model, data)
        # As in dm_control, all but the forces are then brought up to date with the new positions.
        for stage in ("kinematics", "com_pos", "camlight", "com_vel", "sensor_pos", "sensor_vel"):
            getattr(mujoco_warp, stage)(model, data)

    inputs = {name: getattr(data, name) for name in _CARRIED}
    return Work(inputs, run, inputs | {k: getattr(data, k) for k in (*_DERIVED, "overflow")})
