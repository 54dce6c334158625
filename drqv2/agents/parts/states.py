"""Networks and steps for the agents that see only states, joined into one vector."""

from typing import Any

import jax
import jax.numpy as jnp

from drqv2.agents.parts.steps import transition_of
from drqv2.batch import Batch
from drqv2.config.schema import AgentConfig
from drqv2.nn.distributions import SquashedGaussian, squashed_gaussian
from drqv2.nn.encoder import joined_states
from drqv2.nn.heads import beside, mlp, uniform_linear
from drqv2.nn.transform import Network, network
from drqv2.specs import Spec


def state_size(spec: Spec) -> int:
    return sum(array.shape[0] for array in spec.observation.values())


def state_encoder(config: AgentConfig) -> Network:
    """It has no weights, and takes any leading axes."""
    return network(lambda observations: joined_states(observations, config.precision))


def joined_transition(batch: Batch, config: Any, spec: Spec) -> Any:
    """A `Transition` whose two observations are arrays."""
    transition: Any = transition_of(batch, config, spec)
    return transition._replace(
        observation=joined_states(transition.observation, config.precision),
        next_observation=joined_states(transition.next_observation, config.precision),
    )


def squashed_actor(config: Any, spec: Spec) -> Network:
    def actor(x: jax.Array) -> SquashedGaussian:
        x = mlp(x, config.hidden_size, 2 * spec.action_size, config.head_layer_norm)
        return squashed_gaussian(x, config.min_log_std)

    return network(actor)


def twin_critic(config: Any) -> Network:
    def critic(x: jax.Array, action: jax.Array) -> jax.Array:  # [..., B, A] -> [2, ..., B]
        x, size, norm = beside(x, action), config.hidden_size, config.head_layer_norm
        heads = [mlp(x, size, 1, norm, f"q{number}_mlp", uniform_linear) for number in (1, 2)]
        return jnp.stack(heads)[..., 0]

    return network(critic)
