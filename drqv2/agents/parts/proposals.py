"""What BCQ and BEAR share: a model of the data's actions, and the choice among candidates."""

import abc
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax

from drqv2.agents.parts.base import Algorithm, Metrics, Observations, Params
from drqv2.agents.parts.settings import ActorCriticConfig
from drqv2.agents.parts.states import fit_twin_critic, twin_critic
from drqv2.agents.parts.steps import copied, fit
from drqv2.config.settings import setting
from drqv2.nn.encoder import joined_states
from drqv2.nn.heads import beside, mlp, uniform_linear
from drqv2.nn.transform import Network, network
from drqv2.specs import Spec

_LARGEST_LATENT = 0.5  # Of a proposal, so that it is one of the data's likelier actions.


@dataclass(frozen=True)
class ProposalsConfig(ActorCriticConfig):
    hidden_size: int = 400
    vae_size: int = setting(750, "Width of the VAE's hidden layers.", minimum=1, maximum=16_384)
    kl_weight: float = setting(0.5, "The weight of the KL in the VAE's loss.", minimum=0)
    target_candidates: int = setting(
        10, "The actions of which a target takes the best.", minimum=1, maximum=1000
    )
    candidates: int = setting(
        100, "The actions of which the agent takes the best.", minimum=1, maximum=10_000
    )
    min_weight: float = setting(
        0.75, "The weight of the lesser Q head in a target: lambda.", minimum=0, maximum=1
    )


def best_value(q: jax.Array, min_weight: float) -> jax.Array:
    """[heads, N, B] -> [B]. The heads are mixed for each candidate, before the best is taken."""
    return (min_weight * q.min(axis=0) + (1 - min_weight) * q.max(axis=0)).max(axis=0)


class BestOfCandidates(Algorithm):
    """Fits a conditional VAE to the data's actions, and acts with the best of its `candidates`."""

    observes, offline = ("state",), True

    def __init__(self, config: ProposalsConfig, spec: Spec) -> None:
        super().__init__(config, spec)
        self._latent_size = 2 * spec.action_size

        def coder(outputs: int) -> Network:
            size, norm = config.vae_size, config.head_layer_norm
            return network(lambda *x: mlp(beside(*x), size, outputs, norm, linear=uniform_linear))

        self.vae_encoder, self.vae_decoder = coder(2 * self._latent_size), coder(spec.action_size)
        self.critic, self.optimizer = twin_critic(config), optax.adam(config.learning_rate)

    @abc.abstractmethod
    def candidates(self, params: Params, x: jax.Array, key: jax.Array, count: int) -> jax.Array:
        """[count, B, A], from `params["actor"]` and `params["vae_decoder"]`."""

    def _initial_fields(self, key: jax.Array, *actors_inputs: jax.Array) -> dict[str, Any]:
        x = joined_states(self.spec.blank_observations(1), self.config.precision)
        action, keys = jnp.zeros((1, self.spec.action_size)), jax.random.split(key, 4)
        actor = self.actor.init(keys[0], x, *actors_inputs)
        critic = self.critic.init(keys[1], x, action)
        encoder = self.vae_encoder.init(keys[2], x, action)
        decoder = self.vae_decoder.init(keys[3], x, jnp.zeros((1, self._latent_size)))
        return {
            "actor": actor,
            "critic": critic,
            "vae_encoder": encoder,
            "vae_decoder": decoder,
            "target_actor": copied(actor),
            "target_critic": copied(critic),
            "actor_optimizer": self.optimizer.init(actor),
            "critic_optimizer": self.optimizer.init(critic),
            "vae_decoder_optimizer": self.optimizer.init((encoder, decoder)),
        }

    def policy_params(self, state: Any) -> Params:
        return {name: getattr(state, name) for name in ("actor", "critic", "vae_decoder")}

    def act(
        self,
        params: Params,
        carry: Any,
        key: jax.Array,
        observations: Observations,
        step: jax.Array,
        explore: bool,
    ) -> tuple[jax.Array, Any]:
        x = self._actors_input(params, observations)
        actions = self.candidates(params, x, key, self.config.candidates)
        best = self.critic.apply(params["critic"], x, actions)[0].argmax(axis=0)
        return actions[best, jnp.arange(len(x))], carry

    def _actors_input(self, params: Params, observations: Observations) -> jax.Array:
        return joined_states(observations, self.config.precision)

    def actor_actions(self, state: Any, observations: Observations) -> jax.Array:
        """One candidate for each, from the same random numbers."""
        params, key = state._asdict(), jax.random.PRNGKey(0)
        x = self._actors_input(params, observations)
        return jax.vmap(lambda x: self.candidates(params, x[None], key, 1)[0, 0])(x)

    def propose(self, decoder: Params, x: jax.Array, key: jax.Array, count: int) -> jax.Array:
        """Actions like the data's, before their tanh: [count, B, A]."""
        latent = jax.random.normal(key, (count, len(x), self._latent_size))
        latent = jnp.clip(latent, -_LARGEST_LATENT, _LARGEST_LATENT)
        proposals: jax.Array = self.vae_decoder.apply(decoder, x, latent)
        return proposals

    def update_vae(
        self, state: Any, x: jax.Array, stored: jax.Array, key: jax.Array
    ) -> tuple[Any, Metrics]:
        def loss(encoder: Params, decoder: Params) -> tuple[jax.Array, Metrics]:
            mean, log_std = jnp.split(self.vae_encoder.apply(encoder, x, stored), 2, axis=-1)
            log_std = jnp.clip(log_std, -4, 15)
            latent = mean + jnp.exp(log_std) * jax.random.normal(key, mean.shape)
            error = jnp.square(jnp.tanh(self.vae_decoder.apply(decoder, x, latent)) - stored)
            kl = 0.5 * (jnp.square(mean) + jnp.exp(2 * log_std) - 1) - log_std
            value = error.mean() + self.config.kl_weight * kl.mean()
            return value, {"vae_loss": value}

        return fit(state, ["vae_encoder", "vae_decoder"], loss, self.optimizer)

    def update_critic(self, state: Any, transition: Any, key: jax.Array) -> tuple[Any, Metrics]:
        x, params = transition.next_observation, state._asdict() | {"actor": state.target_actor}
        actions = self.candidates(params, x, key, self.config.target_candidates)
        q = self.critic.apply(state.target_critic, x, actions)
        return fit_twin_critic(self, state, transition, best_value(q, self.config.min_weight))
