"""The presets and the small steps that the offline agents have in common."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from drqv2.agents.parts import presets
from drqv2.agents.parts.base import Algorithm, Metrics, Params, Preset
from drqv2.agents.parts.steps import copied, critic_metrics, fit
from drqv2.batch import Transition
from drqv2.config.schema import Config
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
QUICK_PROPOSALS = {
    "updates": 6000,
    "policy_average": 1000,
    "agent.vae_size": 128,
    "agent.target_candidates": 4,
    "agent.candidates": 20,
}


def too_short(config: Config, updates: float, warm_up: int, settings: str) -> str:
    if updates > warm_up or config.init_from:
        return ""
    return (
        f"{config.agent.name} only clones the data in its first {warm_up:,} updates, and the run "
        f"ends before that. Make it longer, or lower {settings}."
    )


class WeightedCloning(Algorithm):
    """An actor that clones the stored actions, each with a weight that comes from a critic."""

    observes, offline = ("state", "pixels"), True
    optimizer: optax.GradientTransformation
    actor_optimizer: optax.GradientTransformation

    def _initial_fields(self, key: jax.Array, *more_networks: str) -> dict[str, Any]:
        names = "encoder", "actor", "critic", *more_networks
        weights = dict(zip(names, self._initial_weights(key, *names), strict=True))
        return weights | {
            "target_critic": copied(weights["critic"]),
            "critic_optimizer": self.optimizer.init((weights["encoder"], weights["critic"])),
            "actor_optimizer": self.actor_optimizer.init(weights["actor"]),
        }

    def _fit_critic(
        self, state: Any, transition: Transition, target: jax.Array
    ) -> tuple[Any, Features, Metrics]:
        """Trains the encoder and every Q head on the squared error to `target`.

        Also returns the features from before this step.
        """

        def loss(encoder: Params, critic: Params) -> tuple[jax.Array, tuple[Features, Metrics]]:
            features = self.encoder.apply(encoder, transition.observation)
            q = self.critic.apply(critic, features, transition.action)
            error = jnp.square(q - target).mean(axis=1).sum()
            return error, (features, critic_metrics(error, q, target, transition.reward))

        state, (features, metrics) = fit(state, ["encoder", "critic"], loss, self.optimizer)
        return state, features, metrics

    def _fit_actor(
        self, state: Any, features: Features, action: jax.Array, weight: jax.Array
    ) -> tuple[Any, Metrics]:
        """Raises the log-likelihood of each stored action, in proportion to its `weight`."""

        def loss(actor: Params) -> tuple[jax.Array, Metrics]:
            log_prob = self.actor.apply(actor, features).log_prob(action)
            value = -(weight * log_prob).mean()
            return value, {"actor_loss": value, "log_likelihood": log_prob.mean()}

        return fit(state, ["actor"], loss, self.actor_optimizer)


def q_of_each(critic: Network, params: Params, seen: Any, actions: jax.Array) -> jax.Array:
    """Scores [N, B, A] actions at the same B observations: [N, heads, B]. A trunk runs once."""
    q: jax.Array = jax.vmap(lambda action: critic.apply(params, seen, action))(actions)
    return q
