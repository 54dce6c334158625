"""Every random draw follows from the run's seed, a purpose and counters: there is no state."""

import enum

import jax
import numpy as np


class Purpose(enum.IntEnum):
    WEIGHTS = 0
    UPDATES = 1
    ACTION_NOISE = 2
    RANDOM_ACTIONS = 3
    BATCHES = 4
    TRAINING_EPISODES = 5
    EVALUATION_EPISODES = 6
    DEMONSTRATIONS = 7
    ACTORS = 8
    RECORDED_EPISODES = 9
    HELD_OUT_EPISODES = 10  # For a policy that the evaluations chose.


def derive_seed(seed: int, purpose: Purpose, *counters: int) -> int:
    """A 32-bit seed."""
    return int(np.random.SeedSequence(seed, spawn_key=(purpose, *counters)).generate_state(1)[0])


def derive_key(seed: int, purpose: Purpose) -> jax.Array:
    return jax.random.PRNGKey(np.uint32(derive_seed(seed, purpose)))
