"""Network parts, as Haiku functions, and the random operations that go with them."""

from drqv2.kernels.library import xla_only
from drqv2.nn.augmentations import random_shift, shift_transition
from drqv2.nn.distributions import noisy_action
from drqv2.nn.encoder import Features, encode
from drqv2.nn.heads import critics_trunk, mlp, trunk, twin_q
from drqv2.nn.marks import hidden_units
from drqv2.nn.transform import network

__all__ = [
    "Features",
    "critics_trunk",
    "encode",
    "hidden_units",
    "mlp",
    "network",
    "noisy_action",
    "random_shift",
    "shift_transition",
    "trunk",
    "twin_q",
    "xla_only",
]
