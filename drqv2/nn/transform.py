"""Turns a Haiku function into a pure pair, whose weights are float32 in any precision."""

from collections.abc import Callable
from typing import Any, NamedTuple

import haiku as hk
import jax.numpy as jnp


class Network(NamedTuple):
    init: Callable[..., Any]  # (key, *inputs) -> params
    apply: Callable[..., Any]  # (params, *inputs) -> outputs


def network(forward: Callable[..., Any]) -> Network:
    """Turns the Haiku function `forward` into a pair of pure functions, `init` and `apply`.

        net = nn.network(lambda x: nn.mlp(x, hidden_size=64, output_size=2))
        params = net.init(jax.random.PRNGKey(0), jnp.zeros((1, 5)))
        outputs = net.apply(params, jnp.ones((32, 5)))  # [32, 2]

    `init(key, *inputs)` returns new weights for inputs of those shapes, and
    `apply(params, *inputs)` returns what `forward` does. `apply` takes no random key. The weights
    are float32, and each layer computes in the type of its input.
    """

    def create(next_creator: Any, shape: Any, dtype: Any, init: Any, context: Any) -> Any:
        return next_creator(shape, jnp.float32, init)

    def read(next_getter: Any, value: Any, context: Any) -> Any:
        return next_getter(value.astype(context.original_dtype))

    def with_float32_weights(*inputs: Any) -> Any:
        with hk.custom_creator(create), hk.custom_getter(read):
            return forward(*inputs)

    transformed: Any = hk.without_apply_rng(hk.transform(with_float32_weights))
    return Network(transformed.init, transformed.apply)
