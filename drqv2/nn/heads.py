"""From features to actions and values.

Hidden layers compute in the features' precision. Norms and outputs are always float32: bfloat16
would round a Q of 100 to the nearest half.
"""

from collections.abc import Callable, Sequence
from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp

from drqv2.kernels import units
from drqv2.kernels.dense import dot
from drqv2.nn.encoder import Features
from drqv2.nn.marks import hidden_units

Linear = Callable[[jax.Array, int, str], jax.Array]


class _Linear(hk.Module):
    """`hk.Linear`, on the tuned product."""

    def __call__(self, x: jax.Array, size: int, w_init: Any, b_init: Any) -> jax.Array:
        y = dot(x, hk.get_parameter("w", (x.shape[-1], size), x.dtype, w_init))
        return y + jnp.broadcast_to(hk.get_parameter("b", (size,), x.dtype, b_init), y.shape)


class _Norm(hk.Module):
    """`hk.LayerNorm`, on the tuned kernel."""

    def __call__(self, x: jax.Array) -> jax.Array:
        scale, offset = (
            jnp.broadcast_to(hk.get_parameter(name, x.shape[-1:], x.dtype, init), x.shape)
            for name, init in (("scale", jnp.ones), ("offset", jnp.zeros))
        )
        return scale * units.standardized(x) + offset


def orthogonal_linear(x: jax.Array, size: int, name: str) -> jax.Array:
    return _Linear(name)(x, size, hk.initializers.Orthogonal(), jnp.zeros)


def uniform_linear(x: jax.Array, size: int, name: str, bound: float | None = None) -> jax.Array:
    """Weights and biases start within `bound`, or within 1 / sqrt(inputs), as in PyTorch."""
    bound = bound or x.shape[-1] ** -0.5
    init = hk.initializers.RandomUniform(-bound, bound)
    return _Linear(name)(x, size, init, init)


def xavier(shape: Sequence[int], dtype: Any) -> jax.Array:
    return hk.initializers.VarianceScaling(1.0, "fan_avg", "uniform")(shape, dtype)


def linear_from(init: Any) -> Linear:
    """Its weights start as the Haiku initializer `init` says, and its biases at 0."""
    return lambda x, size, name: _Linear(name)(x, size, init, jnp.zeros)


def normalized(x: jax.Array, name: str, learned: bool = True) -> jax.Array:
    """LayerNorm, with a scale and an offset if they are `learned`."""
    if units.fits(x):
        return _Norm(name)(x) if learned else units.standardized(x)
    norm = hk.LayerNorm(-1, learned, learned, units.EPSILON, name=name)
    return norm(x.astype(jnp.float32)).astype(x.dtype)


def trunk(features: Features, size: int) -> jax.Array:
    """Turns an encoder's `Features` into one short vector per sample. Call it in a `network`.

    A linear layer, LayerNorm and tanh narrow the image features to `size` numbers in (-1, 1), and
    the M numbers of the vectors are joined to them. Returns [B, size + M], or [B, M] if there are
    no images.
    """
    if features.images.shape[-1] == 0:
        return features.vectors
    narrowed = jnp.tanh(normalized(orthogonal_linear(features.images, size, "trunk"), "norm"))
    return jnp.concatenate([narrowed, features.vectors], -1)


def critics_trunk(features: Features, size: int) -> jax.Array:
    """As `trunk`, with the observation's privileged vector joined on, if it has one."""
    x, privileged = trunk(features, size), getattr(features, "privileged", None)
    return x if privileged is None else jnp.concatenate([x, privileged], -1)


def trunk_params(params: dict[str, Any]) -> dict[str, Any]:
    """The trunk's part of an actor's or a critic's."""
    return {layer: params[layer] for layer in ("trunk", "norm")}


def beside(x: jax.Array, action: jax.Array) -> jax.Array:
    """[B, N] and any number of actions for each, [..., B, A] -> [..., B, N + A]"""
    x = jnp.broadcast_to(x, (*action.shape[:-1], x.shape[-1]))
    return jnp.concatenate([x, action.astype(x.dtype)], -1)


def hidden_layer(x: jax.Array, size: int, layer_norm: bool, name: str, linear: Linear) -> jax.Array:
    x = linear(x, size, name)
    return hidden_units(jax.nn.relu(normalized(x, f"{name}_norm") if layer_norm else x))


def mlp(
    x: jax.Array,
    hidden_size: int,
    output_size: int,
    layer_norm: bool = False,
    name: str = "mlp",
    linear: Linear = orthogonal_linear,
    layers: int = 2,
) -> jax.Array:
    """A fully connected network, with ReLU after each hidden layer. Call it in a `network`.

    Args:
        x: The input, [B, N].
        hidden_size: The width of each hidden layer.
        output_size: The width of the last layer, which has no activation.
        layer_norm: Whether LayerNorm comes before each ReLU.
        name: The start of its layers' names among the weights.
        linear: What makes a layer. The default starts with orthogonal weights.
        layers: The number of hidden layers.

    Returns:
        float32 [B, output_size].
    """
    for layer in range(layers):
        x = hidden_layer(x, hidden_size, layer_norm, f"{name}{layer}", linear)
    return linear(x.astype(jnp.float32), output_size, f"{name}{layers}")


def shared_log_std(mean: jax.Array) -> jax.Array:
    """One weight for each of the action's numbers, whatever the observation. They start at 0."""
    return hk.Bias(name="log_std")(jnp.zeros_like(mean))


def twin_q(
    state: jax.Array,
    action: jax.Array,
    hidden_size: int,
    layer_norm: bool = False,
    linear: Linear = orthogonal_linear,
    layers: int = 2,
) -> jax.Array:
    """Two independent estimates of Q, each from its own `mlp`. Call it in a `network`.

    `state` is [B, N], such as a `trunk` gives, and `action` is [B, A]. The other arguments are as
    for `mlp`. Returns float32 [2, B], so `.min(axis=0)` is the more cautious estimate.
    """
    return q_heads(2, state, action, hidden_size, layer_norm, linear, layers)


def q_heads(
    count: int,
    state: jax.Array,
    action: jax.Array,
    hidden_size: int,
    layer_norm: bool,
    linear: Linear = orthogonal_linear,
    layers: int = 2,
) -> jax.Array:
    """As `twin_q`, but [count, B]."""
    x = jnp.concatenate([state, action.astype(state.dtype)], -1)
    names = [f"q{number}_mlp" for number in range(1, count + 1)]
    return jnp.stack([mlp(x, hidden_size, 1, layer_norm, n, linear, layers)[:, 0] for n in names])
