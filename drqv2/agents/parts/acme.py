"""The presets, the networks and the target copies that Acme's actor-critics have in common."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from drqv2.agents.parts import presets
from drqv2.agents.parts.base import Algorithm, Params, Preset
from drqv2.agents.parts.steps import copied, move_targets
from drqv2.kernels.units import elu
from drqv2.nn.distributions import Gaussian
from drqv2.nn.heads import beside, normalized, uniform_linear
from drqv2.nn.marks import hidden_units

NEAR_ZERO = 1e-3  # The bound of an actor's last weights at first.

_QUICK = {"agent.layers": 2, "agent.target_every": 10, "agent.reward_per_frame": True}
QUICK_STATES: Preset = presets.QUICK_STATES | _QUICK
QUICK_STATES |= {"frames": 60_000, "eval_every": 20_000, "agent.discount": 0.98}


QUICK_PIXELS: Preset = presets.QUICK_PIXELS | presets.QUICK_MODEL_PIXELS | _QUICK
QUICK_PIXELS |= {"frames": 170_000, "agent.discount": 0.97}


PAPER_PIXELS: Preset = {  # Acme's DMPO with the networks and the augmentation of DrQ-v2.
    "updates_per_step": 1.0,
    "env.action_repeat": 2,
    "agent.n_step": 3,
    "agent.learning_rate": 1e-4,
    "agent.hidden_size": 1024,
    "agent.layers": 2,
    "agent.max_return": 200.0,  # Two frames a step, at a discount of 0.99.
}


def layer_norm_mlp(
    x: jax.Array, config: Any, outputs: int, bound: float | None = None
) -> jax.Array:
    """LayerNorm and tanh follow the first layer, and ELU the others. The last starts in `bound`."""
    x = normalized(uniform_linear(x, config.hidden_size, "mlp0"), "mlp0_norm")
    x = hidden_units(jnp.tanh(x))
    for layer in range(1, config.layers):
        x = hidden_units(elu(uniform_linear(x, config.hidden_size, f"mlp{layer}")))
    return uniform_linear(x.astype(jnp.float32), outputs, f"mlp{config.layers}", bound)


def gaussian_head(x: jax.Array, config: Any, size: int, first_std: float) -> Gaussian:
    mean, raw = jnp.split(layer_norm_mlp(x, config, 2 * size, NEAR_ZERO), 2, axis=-1)
    return Gaussian(mean, jnp.log(first_std / jnp.log(2) * jax.nn.softplus(raw) + 1e-6))


def critic_head(x: jax.Array, action: jax.Array, config: Any, outputs: int) -> jax.Array:
    """[B, N] and [..., B, A] -> [..., B, outputs]. It sees an action as the environment would."""
    return layer_norm_mlp(beside(x, jnp.clip(action, -1, 1)), config, outputs)


def clipped_adam(config: Any) -> optax.GradientTransformation:
    clip = optax.clip_by_global_norm(config.max_gradient)
    return optax.chain(clip, optax.adam(config.learning_rate))


class State(NamedTuple):
    encoder: Params  # Empty with states.
    actor: Params
    critic: Params
    target_encoder: Params
    target_actor: Params
    target_critic: Params
    critic_optimizer: optax.OptState  # For the encoder too.
    actor_optimizer: optax.OptState
    updates: jax.Array


class TargetActs(Algorithm):
    """An encoder, an actor and a critic, each with a target copy. The copies are what acts."""

    optimizer: optax.GradientTransformation

    def init(self, key: jax.Array) -> Any:
        return State(**self._initial_fields(key))

    def _initial_fields(self, key: jax.Array) -> dict[str, Any]:
        names = "encoder", "actor", "critic"
        weights = dict(zip(names, self._initial_weights(key, *names), strict=True))
        return {
            **weights,
            **{f"target_{name}": copied(weights[name]) for name in names},
            "actor_optimizer": self.optimizer.init(weights["actor"]),
            "critic_optimizer": self.optimizer.init((weights["encoder"], weights["critic"])),
            "updates": jnp.zeros((), jnp.int32),
        }

    def policy_params(self, state: Any) -> Params:
        return {"encoder": state.target_encoder, "actor": state.target_actor}

    def update_target(self, state: Any) -> Any:
        """Counts the update too."""
        state = state._replace(updates=state.updates + 1)
        rate = self.config.target_rate * (state.updates % self.config.target_every == 0)
        return move_targets(state, ["encoder", "actor", "critic"], rate)
