"""From features to actions and values."""

import haiku as hk
import jax
import jax.numpy as jnp

from drqv2.nn.encoder import Features


def _linear(x: jax.Array, size: int, name: str) -> jax.Array:
    return hk.Linear(size, w_init=hk.initializers.Orthogonal(), name=name)(x)


def _layer_norm(x: jax.Array, name: str) -> jax.Array:
    return hk.LayerNorm(-1, create_scale=True, create_offset=True, eps=1e-5, name=name)(x)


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
    return _linear(x, output_size, f"{name}2")


def twin_q(state: jax.Array, action: jax.Array, hidden_size: int, layer_norm: bool) -> jax.Array:
    """Two independent estimates of Q: [2, B]."""
    x = jnp.concatenate([state, action], -1)
    return jnp.stack([mlp(x, hidden_size, 1, layer_norm, f"q{i}_mlp")[:, 0] for i in (1, 2)])
