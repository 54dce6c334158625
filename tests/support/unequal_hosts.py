"""Agents that differ between hosts. Importing this must compute nothing with JAX."""

import os

from drqv2.agents import TD3


class Edited(TD3):
    """As if host 1 had another version of the user's code."""

    def update(self, state, batch, key, step):
        state, metrics = super().update(state, batch, key, step)
        return state, metrics | {"scale": step * (2.0 + int(os.environ["HOST"]))}


class Broken(TD3):
    def init(self, key):
        assert os.environ["HOST"] == "0", "the weights are on another disk"
        return super().init(key)
