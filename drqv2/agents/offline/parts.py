"""The settings and the small steps that the offline agents have in common."""

from dataclasses import field
from typing import Any

import jax
import jax.numpy as jnp
import optax

from drqv2.agents.base import Metrics, Observations, Params
from drqv2.agents.parts import ShiftedEncoderConfig, critic_metrics, minimize
from drqv2.batch import Transition
from drqv2.nn.encoder import Features, check_image_sizes, encode
from drqv2.nn.transform import Network, network
from drqv2.specs import Spec

STATES = ("observation", "state")  # For `Rule.needs`.


def borrowed(config: Any, name: str, needs: tuple[str, str] | None = None) -> Any:
    """A setting as the class `config` declares it, but ignored without `needs`."""
    found = next(setting for setting in config().walk() if setting.name == name)
    return field(default=found.value, metadata={"rule": found.rule._replace(needs=needs)})


def drqv2_encoder(config: ShiftedEncoderConfig, spec: Spec, precision: str) -> Network:
    """Vectors pass through it, so from states it has no weights."""
    check_image_sizes(spec, config.shift)

    def encoder(observation: Observations) -> Features:
        return encode(observation, config.channels, spec.frame_stack, config.motion_gain, precision)

    return network(encoder)


def fit_critic(
    encoder: Network,
    critic: Network,
    optimizer: optax.GradientTransformation,
    state: Any,
    transition: Transition,
    target: jax.Array,
) -> tuple[Any, Features, Metrics]:
    """Trains the encoder and every Q head on the squared error to `target`.

    Also returns the features from before this step.
    """

    def loss(params: tuple[Params, Params]) -> tuple[jax.Array, tuple[Features, Metrics]]:
        features = encoder.apply(params[0], transition.observation)
        q = critic.apply(params[1], features, transition.action)
        error = jnp.square(q - target).mean(axis=1).sum()
        return error, (features, critic_metrics(error, q, target, transition.reward))

    params, moments, (features, metrics) = minimize(
        loss, (state.encoder, state.critic), optimizer, state.critic_optimizer
    )
    state = state._replace(encoder=params[0], critic=params[1], critic_optimizer=moments)
    return state, features, metrics


def fit_actor(
    actor: Network,
    optimizer: optax.GradientTransformation,
    state: Any,
    features: Features,
    action: jax.Array,
    weight: jax.Array,
) -> tuple[Any, Metrics]:
    """Raises the log-likelihood of each stored action, in proportion to its `weight`."""

    def loss(params: Params) -> tuple[jax.Array, Metrics]:
        log_prob = actor.apply(params, features).log_prob(action)
        value = -(weight * log_prob).mean()
        return value, {"actor_loss": value, "log_likelihood": log_prob.mean()}

    params, moments, metrics = minimize(loss, state.actor, optimizer, state.actor_optimizer)
    return state._replace(actor=params, actor_optimizer=moments), metrics


def q_of_each(critic: Network, params: Params, seen: Any, actions: jax.Array) -> jax.Array:
    """Scores [N, B, A] actions at the same B observations: [N, heads, B]. A trunk runs once."""
    q: jax.Array = jax.vmap(lambda action: critic.apply(params, seen, action))(actions)
    return q
