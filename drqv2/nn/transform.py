"""Turns a Haiku function into a pure pair."""

from collections.abc import Callable
from typing import Any, NamedTuple

import haiku as hk


class Network(NamedTuple):
    init: Callable[..., Any]  # (key, *inputs) -> params
    apply: Callable[..., Any]  # (params, *inputs) -> outputs


def network(forward: Callable[..., Any]) -> Network:
    transformed: Any = hk.without_apply_rng(hk.transform(forward))
    return Network(transformed.init, transformed.apply)
