"""The rewards and states of dm_control's tasks, for one world, from what its physics holds.

The formulas are those of Tassa et al., 2018 (arXiv 1801.00690), and tests hold each against
dm_control. Its models and its starts are used as they are.
"""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

Array = jax.Array

FRAMES = 1000  # In an episode of any task.


class View:
    """One world's arrays, under MuJoCo's names, and what tasks read from them."""

    def __init__(self, model: Any, arrays: Mapping[str, Array]) -> None:
        self.model, self._arrays = model, arrays
        self.qpos, self.qvel, self.ctrl = arrays["qpos"], arrays["qvel"], arrays["ctrl"]
        w, x, y, z = arrays["xquat"][1:].T
        # Entries of the rotation matrix of each body but the world.
        self.xx, self.zz = 1 - 2 * (y * y + z * z), 1 - 2 * (x * x + y * y)
        self.xz = 2 * (x * z + w * y)

    def body(self, name: str) -> Array:
        return self._arrays["xpos"][self.model.body(name).id]

    def centre_of_mass(self, name: str) -> Array:
        return self._arrays["xipos"][self.model.body(name).id]

    def geom(self, name: str) -> Array:
        return self._arrays["geom_xpos"][self.model.geom(name).id]

    def site(self, name: str) -> Array:
        return self._arrays["site_xpos"][self.model.site(name).id]

    def sensors(self, *names: str) -> Array:
        spans = [(self.model.sensor(name).adr[0], self.model.sensor(name).dim[0]) for name in names]
        return jnp.concatenate([self._arrays["sensordata"][a : a + size] for a, size in spans])

    @property
    def speed(self) -> Array:
        return self.sensors("torso_subtreelinvel")[0]


Task = Callable[[View], tuple[Array, list[Array]]]  # The reward, and the parts of the state.


def _bell(x: Array) -> Array:
    """1 at 0, and 0.1 at 1."""
    return jnp.exp(math.log(0.1) * jnp.square(x))


def _gentleness(view: View) -> Array:
    return (4 + jnp.maximum(1 - jnp.square(view.ctrl), 0).mean()) / 5


def _cartpole(view: View, sparse: bool = False) -> tuple[Array, list[Array]]:
    cart, cosines = view.qpos[0], view.zz[1:]
    state = [cart, jnp.stack([cosines, view.xz[1:]], -1), view.qvel]
    if sparse:
        return (jnp.abs(cart) <= 0.25) & (cosines >= 0.995).all(), state
    upright, centred = (1 + cosines.mean()) / 2, (1 + _bell(cart / 2)) / 2
    slow = (1 + _bell(view.qvel[1:] / 5).min()) / 2
    return upright * centred * slow * _gentleness(view), state


def _pendulum(view: View) -> tuple[Array, list[Array]]:
    return view.zz[0] >= math.cos(math.radians(8)), [view.zz, view.xz, view.qvel]


def _acrobot(view: View) -> tuple[Array, list[Array]]:
    distance = jnp.linalg.norm(view.site("target") - view.site("tip"))
    gap = jnp.maximum(distance - view.model.site("target").size[0], 0)
    return _bell(gap), [view.xz, view.zz, view.qvel]


def _reacher(view: View) -> tuple[Array, list[Array]]:
    to_target = (view.geom("target") - view.geom("finger"))[:2]
    reach = view.model.geom("target").size[0] + view.model.geom("finger").size[0]
    return jnp.linalg.norm(to_target) <= reach, [view.qpos, to_target, view.qvel]


def _cheetah(view: View) -> tuple[Array, list[Array]]:
    return jnp.clip(view.speed / 10, 0, 1), [view.qpos[1:], view.qvel]


def _hopper(view: View, hops: bool = False) -> tuple[Array, list[Array]]:
    height = (view.centre_of_mass("torso") - view.centre_of_mass("foot"))[2]
    standing = (height >= 0.6) & (height <= 2)
    reward = standing * (jnp.clip(view.speed / 2, 0, 1) if hops else _gentleness(view))
    return reward, [view.qpos[1:], view.qvel, jnp.log1p(view.sensors("touch_toe", "touch_heel"))]


def _walker(view: View, speed: float = 0) -> tuple[Array, list[Array]]:
    height = view.body("torso")[2]
    reward = (3 * _bell(jnp.maximum(1.2 - height, 0) / 0.6) + (1 + view.zz[0]) / 2) / 4
    if speed:
        reward *= (5 * jnp.clip(view.speed / speed, 0, 1) + 1) / 6
    return reward, [jnp.stack([view.xx, view.xz], -1), height, view.qvel]


def _finger(view: View, turns: bool = False) -> tuple[Array, list[Array]]:
    hinge = view.sensors("spinner")
    tip, target = (view.site("tip") - hinge)[::2], (view.site("target") - hinge)[::2]
    speeds = view.sensors("proximal_velocity", "distal_velocity", "hinge_velocity")
    touch = jnp.log1p(view.sensors("touchtop", "touchbottom"))
    state = [view.sensors("proximal", "distal"), tip, speeds, touch]
    if not turns:
        return speeds[2] <= -15, state
    gap = jnp.linalg.norm(target - tip) - view.model.site("target").size[0]
    return gap <= 0, [*state, target, gap]


def _cup(view: View) -> tuple[Array, list[Array]]:
    room = view.model.site("target").size[::2] - view.model.geom("ball").size[0]
    inside = jnp.abs(view.site("target") - view.body("ball"))[::2] < room
    return inside.all(), [view.qpos, view.qvel]


TASKS: dict[str, Task] = {
    "acrobot_swingup": _acrobot,
    "cartpole_balance": _cartpole,
    "cartpole_balance_sparse": functools.partial(_cartpole, sparse=True),
    "cartpole_swingup": _cartpole,
    "cartpole_swingup_sparse": functools.partial(_cartpole, sparse=True),
    "cheetah_run": _cheetah,
    "cup_catch": _cup,
    "finger_spin": _finger,
    "finger_turn_easy": functools.partial(_finger, turns=True),
    "finger_turn_hard": functools.partial(_finger, turns=True),
    "hopper_hop": functools.partial(_hopper, hops=True),
    "hopper_stand": _hopper,
    "pendulum_swingup": _pendulum,
    "reacher_easy": _reacher,
    "reacher_hard": _reacher,
    "walker_run": functools.partial(_walker, speed=8),
    "walker_stand": _walker,
    "walker_walk": functools.partial(_walker, speed=1),
}
