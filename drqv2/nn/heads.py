"""From features to actions and values.

Hidden layers compute in the features' precision. Norms and outputs are always float32: bfloat16
would round a Q of 100 to the nearest half.
"""

import haiku as hk
import jax
import jax.numpy as jnp

from drqv2.nn.encoder import Features


def _linear(x: jax.Array, size: int, name: str) -> jax.Array:
    return hk.Linear(size, w_init=hk.initializers.Orthogonal(), name=name)(x)


def _layer_norm(x: jax.Array, name: str) -> jax.Array:
    norm = hk.LayerNorm(-1, create_scale=True, create_offset=True, eps=1e-5, name=name)
    return norm(x.astype(jnp.float32)).astype(x.dtype)


def trunk(features: Features, size: int) -> jax.Array:
    """Narrows the image features to `size` numbers in (-1, 1), and joins the vectors to them."""
    if features.images.shape[-1] == 0:
        return features.vectors
    narrowed = jnp.tanh(_layer_norm(_linear(features.images, size, "trunk"), "norm"))
    return jnp.concatenate([narrowed, features.vectors], -1)


def mlp(
    x: jax.Array, hidden_size: int, output_size: int, layer_norm: bool, name: str = "mlp"
) -> jax.Array:
    """Two hidden layers with ReLU."""
    for layer in range(2):
        x = _linear(x, hidden_size, f"{name}{layer}")
        if layer_norm:
            x = _layer_norm(x, f"{name}{layer}_norm")
        x = jax.nn.relu(x)
    return _linear(x.astype(jnp.float32), output_size, f"{name}2")


def twin_q(state: jax.Array, action: jax.Array, hidden_size: int, layer_norm: bool) -> jax.Array:
    """Two independent estimates of Q: [2, B]."""
    x = jnp.concatenate([state, action.astype(state.dtype)], -1)
    return jnp.stack([mlp(x, hidden_size, 1, layer_norm, f"q{i}_mlp")[:, 0] for i in (1, 2)])
