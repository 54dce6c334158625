"""DrQ-v2 with unit features: Bjorck, Gomes and Weinberger, 2021 (arXiv 2110.11222)."""

import jax
import jax.numpy as jnp

from drqv2 import Spec, nn
from drqv2.agents import DrQV2, DrQV2Config
from drqv2.nn.heads import hidden_layer, orthogonal_linear


class UnitFeatures(DrQV2):
    """The actor's last layer reads a vector of length 1, so only its own weights can saturate."""

    def __init__(self, config: DrQV2Config, spec: Spec) -> None:
        super().__init__(config, spec)

        def actor(features: nn.Features) -> jax.Array:
            x = nn.trunk(features, config.trunk_size)
            for name in ("mlp0", "mlp1"):
                x = hidden_layer(
                    x, config.hidden_size, config.head_layer_norm, name, orthogonal_linear
                )
            x = x / jnp.sqrt(jnp.square(x).sum(axis=-1, keepdims=True) + 1e-8)
            return orthogonal_linear(x, spec.action_size, "mlp2")

        self.actor = nn.network(actor)
