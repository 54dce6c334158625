"""The presets and the small steps that the offline agents have in common."""

from typing import Any

import jax
import jax.numpy as jnp

from drqv2.agents import presets
from drqv2.agents.base import Metrics, Params, Preset
from drqv2.agents.losses import critic_metrics, fit
from drqv2.batch import Transition
from drqv2.nn.encoder import Features
from drqv2.nn.transform import Network

# Frames and action repeats are for fine-tuning online: a dataset brings its own repeat.
PAPER: Preset = presets.PAPER_STATES | {"updates": 1_000_000}
PAPER_PIXELS: Preset = {"updates": 550_000, "updates_per_step": 0.5, "env.action_repeat": 2}
VD4RL = PAPER_PIXELS | {
    "agent.learning_rate": 3e-4,
    "agent.hidden_size": 1024,
    "agent.noise_steps": 125_000,  # Its 250,000 iterations, of which every second is an update.
    "agent.noise_clip": 0.3,
}
QUICK: Preset = presets.QUICK_STATES | {"updates": 10_000}
QUICK_PIXELS: Preset = presets.QUICK_PIXELS | {"updates": 6000, "agent.shift": 1}
QUICK_NOISE = {"agent.noise_start": 0.3, "agent.noise_end": 0.1, "agent.noise_steps": 5000}
QUICK_DRQV2 = QUICK_PIXELS | QUICK_NOISE | presets.QUICK_DETERMINISTIC | {"agent.noise_clip": 0.3}


def fit_critic(
    agent: Any, state: Any, transition: Transition, target: jax.Array
) -> tuple[Any, Features, Metrics]:
    """Trains the agent's encoder and every Q head on the squared error to `target`.

    Also returns the features from before this step.
    """

    def loss(encoder: Params, critic: Params) -> tuple[jax.Array, tuple[Features, Metrics]]:
        features = agent.encoder.apply(encoder, transition.observation)
        q = agent.critic.apply(critic, features, transition.action)
        error = jnp.square(q - target).mean(axis=1).sum()
        return error, (features, critic_metrics(error, q, target, transition.reward))

    state, (features, metrics) = fit(state, ["encoder", "critic"], loss, agent.optimizer)
    return state, features, metrics


def fit_actor(
    agent: Any, state: Any, features: Features, action: jax.Array, weight: jax.Array
) -> tuple[Any, Metrics]:
    """Raises the log-likelihood of each stored action, in proportion to its `weight`."""

    def loss(actor: Params) -> tuple[jax.Array, Metrics]:
        log_prob = agent.actor.apply(actor, features).log_prob(action)
        value = -(weight * log_prob).mean()
        return value, {"actor_loss": value, "log_likelihood": log_prob.mean()}

    return fit(state, ["actor"], loss, agent.actor_optimizer)


def q_of_each(critic: Network, params: Params, seen: Any, actions: jax.Array) -> jax.Array:
    """Scores [N, B, A] actions at the same B observations: [N, heads, B]. A trunk runs once."""
    q: jax.Array = jax.vmap(lambda action: critic.apply(params, seen, action))(actions)
    return q
