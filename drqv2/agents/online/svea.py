"""SVEA: Hansen, Su and Wang, 2021 (arXiv 2107.00644). DrQ-v2's critic step with --agent.svea."""

from typing import Any

import jax
import jax.numpy as jnp

from drqv2.agents.parts.base import Metrics, Params, Weight
from drqv2.agents.parts.steps import critic_metrics, fit
from drqv2.agents.parts.vision import augmented_by
from drqv2.batch import Transition
from drqv2.nn.encoder import Features


def fit_critic(
    agent: Any,
    state: Any,
    transition: Transition,
    target: jax.Array,
    key: jax.Array,
    weight: Weight,
) -> tuple[Any, Features, Metrics]:
    """Q learns one target both from each image and from a strongly augmented copy of it."""
    plain, size = transition.observation, len(target)
    strong = augmented_by("svea", jax.random.fold_in(key, 2**31), plain, agent.config, agent.spec)
    both = {name: jnp.concatenate([plain[name], strong[name]]) for name in plain}

    def loss(encoder: Params, critic: Params) -> tuple[jax.Array, tuple[Features, Metrics]]:
        features = agent.encoder.apply(encoder, both)
        q = agent.critic.apply(critic, features, jnp.tile(transition.action, (2, 1)))
        error = (weight * jnp.square(q.reshape(-1, size) - target)).mean(axis=1).sum() / 2
        # The actor and the logs get the plain view.
        metrics = critic_metrics(error, q[:, :size], target, transition.reward, weight)
        return error, (jax.tree.map(lambda x: x[:size], features), metrics)

    state, (features, metrics) = fit(state, ["encoder", "critic"], loss, agent.optimizer)
    return state, features, metrics
