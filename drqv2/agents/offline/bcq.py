"""BCQ: Fujimoto, Meger and Precup, 2019 (arXiv 1812.02900)."""

import abc
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from drqv2.agents.parts import offline
from drqv2.agents.parts.base import Algorithm, Metrics, Observations, Params, Preset
from drqv2.agents.parts.settings import agent_settings
from drqv2.agents.parts.states import joined_transition, twin_critic
from drqv2.agents.parts.steps import copied, critic_metrics, fit, move_targets
from drqv2.batch import Batch
from drqv2.config.schema import AgentConfig
from drqv2.config.settings import setting
from drqv2.nn.encoder import joined_states
from drqv2.nn.heads import beside, mlp, uniform_linear
from drqv2.nn.transform import Network, network
from drqv2.specs import Spec

_LARGEST_LATENT = 0.5  # Of a proposal, so that it is one of the data's likelier actions.


@agent_settings
class BCQConfig(AgentConfig):
    """The settings of BCQ. Each is a flag: --agent.NAME."""

    batch_size: int = 100
    n_step: int = 1
    discount: float = 0.99
    learning_rate: float = 1e-3
    target_rate: float = 0.005
    hidden_size: int = 400
    vae_size: int = 750
    kl_weight: float = 0.5
    target_candidates: int = 10
    candidates: int = 100
    min_weight: float = 0.75
    max_change: float = setting(
        0.05, "How far the actor may move a proposed action: Phi.", minimum=0, maximum=2
    )
    # These are not in the paper.
    reward_per_frame: bool = False
    head_layer_norm: bool = False


QUICK: Preset = offline.QUICK | {
    "updates": 6000,
    "policy_average": 1000,
    "agent.vae_size": 128,
    "agent.target_candidates": 4,
    "agent.candidates": 20,
}


class State(NamedTuple):
    actor: Params
    critic: Params
    vae_encoder: Params
    vae_decoder: Params
    target_actor: Params
    target_critic: Params
    actor_optimizer: optax.OptState
    critic_optimizer: optax.OptState
    vae_decoder_optimizer: optax.OptState  # For the VAE's encoder too.


def best_value(q: jax.Array, min_weight: float) -> jax.Array:
    """[heads, N, B] -> [B]. The heads are mixed for each candidate, before the best is taken."""
    return (min_weight * q.min(axis=0) + (1 - min_weight) * q.max(axis=0)).max(axis=0)


class BestOfCandidates(Algorithm):
    """Fits a conditional VAE to the data's actions, and acts with the best of its `candidates`.

    BEAR takes this part of BCQ over.
    """

    observes, offline = ("state",), True

    def __init__(self, config: Any, spec: Spec) -> None:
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
        next_q = self.critic.apply(state.target_critic, x, actions)
        target = transition.reward + transition.discount * best_value(
            next_q, self.config.min_weight
        )

        def loss(critic: Params) -> tuple[jax.Array, Metrics]:
            q = self.critic.apply(critic, transition.observation, transition.action)
            error = jnp.square(q - target).mean(axis=1).sum()
            return error, critic_metrics(error, q, target, transition.reward)

        return fit(state, ["critic"], loss, self.optimizer)


class BCQ(BestOfCandidates):
    """Q-learning over actions like the data's, which an actor may move only a little."""

    config_class = BCQConfig
    config: BCQConfig

    @staticmethod
    def preset(preset: str, task: str) -> Preset:
        if preset == "quick":
            return QUICK | {"updates": 8000, "agent.max_change": 0.7}
        return dict(offline.PAPER)

    def __init__(self, config: BCQConfig, spec: Spec) -> None:
        super().__init__(config, spec)
        size, norm = config.hidden_size, config.head_layer_norm

        def actor(x: jax.Array, proposal: jax.Array) -> jax.Array:
            change = mlp(beside(x, proposal), size, spec.action_size, norm, linear=uniform_linear)
            return jnp.clip(proposal + config.max_change * jnp.tanh(change), -1, 1)

        self.actor = network(actor)

    def init(self, key: jax.Array) -> State:
        return State(**self._initial_fields(key, jnp.zeros((1, self.spec.action_size))))

    def candidates(self, params: Params, x: jax.Array, key: jax.Array, count: int) -> jax.Array:
        proposals = jnp.tanh(self.propose(params["vae_decoder"], x, key, count))
        actions: jax.Array = self.actor.apply(params["actor"], x, proposals)
        return actions

    def update(
        self, state: State, batch: Batch, key: jax.Array, step: jax.Array
    ) -> tuple[State, Metrics]:
        config, (vae_key, critic_key, actor_key) = self.config, jax.random.split(key, 3)
        transition = joined_transition(batch, config, self.spec)
        x = transition.observation
        state, vae_metrics = self.update_vae(state, x, transition.action, vae_key)
        state, metrics = self.update_critic(state, transition, critic_key)
        state, actor_metrics = self.update_actor(state, x, actor_key)
        state = move_targets(state, ["actor", "critic"], config.target_rate)
        return state, metrics | actor_metrics | vae_metrics

    def update_actor(self, state: State, x: jax.Array, key: jax.Array) -> tuple[State, Metrics]:
        def loss(actor: Params) -> tuple[jax.Array, Metrics]:
            action = self.candidates(state._asdict() | {"actor": actor}, x, key, 1)
            value = -self.critic.apply(state.critic, x, action)[0].mean()
            return value, {"actor_loss": value}

        return fit(state, ["actor"], loss, self.optimizer)
