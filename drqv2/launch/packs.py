"""Refuses seeds that cannot share one compiled update."""

from collections.abc import Sequence
from typing import Any

import jax

from drqv2.config.schema import Config
from drqv2.config.settings import values_of
from drqv2.errors import UserError
from drqv2.modes import mode_of
from drqv2.modes.base import Mode
from drqv2.specs import Spec
from drqv2.system import device
from drqv2.training.places.stack import Stack

MOST_SEEDS = 64
_EACH_SEEDS_OWN = ("seed", "run_dir", "label")


def check_distinct(seeds: Sequence[int]) -> None:
    if repeated := [seed for seed in seeds if seeds.count(seed) > 1]:
        raise UserError(f"The seed {repeated[0]} is given twice. Leave one out.")


def check_can_pack(configs: Sequence[Config]) -> None:
    """Seeds that share a compiled update must make the same updates at the same moments."""
    if not 0 < len(configs) <= MOST_SEEDS:
        raise UserError(f"{len(configs):,} seeds cannot train together. Give 1 to {MOST_SEEDS}.")
    check_distinct([config.seed for config in configs])
    first = configs[0]
    if not mode_of(first).can_pack or first.replay.backend != "local":
        raise UserError("Seeds cannot train together with actors or Reverb. Use `drqv2 sweep`.")
    ours = values_of(first)
    for config in configs:
        for name, value in values_of(config).items():
            if name not in _EACH_SEEDS_OWN and value != ours.get(name):
                raise UserError(
                    f"Seeds {first.seed} and {config.seed} cannot train together, since {name} is "
                    f"{ours.get(name)!r} for one and {value!r} for the other. Give the same "
                    f"--{name} to all, or train them apart."
                )


def check_room(mode: Mode, agent: Any, spec: Spec, stack: Stack) -> None:
    """By a lower bound: the agent's state, its gradients, and the replay that must lie there."""
    state, replay = jax.eval_shape(agent.init, jax.random.PRNGKey(0)), mode.bytes_on_device(spec)
    each = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(state)) * 5 // 4
    seeds = stack.lanes if jax.default_backend() == "cpu" else stack.lanes // stack.devices
    if (needed := seeds * (each + replay)) > (room := device.room_bytes()):
        remedy = " or a lower --replay.capacity" * bool(replay)
        remedy += ", or --replay.location=disk" * (mode.config.replay.location == "device")
        raise UserError(
            f"{len(stack.places)} seeds need at least {needed / 1e9:,.1f} GB on the device, which "
            f"has {room / 1e9:,.1f} GB free. Use fewer --seeds{remedy}.{device.more_room()}"
        )


def check_same_spec(one: Config, its_spec: Spec, other: Config, spec: Spec) -> None:
    if its_spec != spec:
        raise UserError(
            f"{one.task} has other observations or actions for seed {other.seed} than for seed "
            f"{one.seed}, so they cannot train together. Use `drqv2 sweep`."
        )
