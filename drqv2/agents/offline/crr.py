"""CRR: Wang et al., 2020 (arXiv 2006.15134), as in Acme. Images go through DrQ-v2's encoder."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from drqv2.agents.parts import offline
from drqv2.agents.parts.base import Metrics, Params, Preset
from drqv2.agents.parts.offline import WeightedCloning, q_of_each
from drqv2.agents.parts.settings import agent_settings, only_with
from drqv2.agents.parts.steps import copied, critic_metrics, fit, move_targets, transition_of
from drqv2.agents.parts.vision import augmented, make_encoder
from drqv2.batch import Batch, Transition
from drqv2.config.schema import AgentConfig
from drqv2.config.settings import setting
from drqv2.nn.distributions import SquashedGaussian, squashed_gaussian
from drqv2.nn.encoder import Features
from drqv2.nn.heads import mlp, trunk
from drqv2.nn.transform import network
from drqv2.specs import Spec

_EXPONENTIAL = ("agent.weighting", "exponential")


@agent_settings
class CRRConfig(AgentConfig):
    """The settings of CRR. Each is a flag: --agent.NAME."""

    batch_size: int = 256
    n_step: int = 1
    discount: float = 0.99
    learning_rate: float = 3e-4
    target_rate: float = 1.0
    target_every: int = 100
    hidden_size: int = 256
    min_log_std: float = -5.0
    sampled_actions: int = setting(
        4, "The policy's actions that a stored one is compared with.", minimum=1, maximum=1000
    )
    weighting: str = setting(
        "exponential",
        "How the advantage weighs a stored action.",
        choices=("exponential", "binary"),
    )
    advantage_temperature: float = only_with(_EXPONENTIAL, 1.0)
    max_weight: float = only_with(_EXPONENTIAL, 20.0)
    encoder: str = "drq"
    encoder_file: str = ""
    encoder_sha256: str = ""
    channels: int = 32
    trunk_size: int = 50
    augment: str = "shift"
    shift: int = 4
    # These are not in the paper.
    reward_per_frame: bool = False
    head_layer_norm: bool = False
    motion_gain: float = 0.0


class State(NamedTuple):
    encoder: Params  # Empty with states.
    actor: Params
    critic: Params
    target_actor: Params
    target_critic: Params
    critic_optimizer: optax.OptState  # For the encoder too.
    actor_optimizer: optax.OptState
    updates: jax.Array


class CRR(WeightedCloning):
    """Critic regularized regression: cloning of the actions that the critic prefers."""

    config_class = CRRConfig
    config: CRRConfig

    @staticmethod
    def preset(preset: str, task: str) -> Preset:
        if preset == "quick":
            return offline.QUICK | {"agent.advantage_temperature": 0.1, "agent.target_every": 1}
        return dict(offline.PAPER)

    @staticmethod
    def pixel_preset(preset: str, task: str) -> Preset:
        return dict(offline.QUICK_PIXELS) if preset == "quick" else dict(offline.PAPER_PIXELS)

    def __init__(self, config: CRRConfig, spec: Spec) -> None:
        super().__init__(config, spec)
        size, norm = config.hidden_size, config.head_layer_norm

        def actor(features: Features) -> SquashedGaussian:
            x = mlp(trunk(features, config.trunk_size), size, 2 * spec.action_size, norm)
            return squashed_gaussian(x, config.min_log_std)

        def critic(features: Features, action: jax.Array) -> jax.Array:  # One head: [1, B].
            x = trunk(features, config.trunk_size)
            return mlp(jnp.concatenate([x, action.astype(x.dtype)], -1), size, 1, norm, "q1_mlp").T

        self.encoder = make_encoder(config, spec)
        self.actor, self.critic = network(actor), network(critic)
        self.optimizer = self.actor_optimizer = optax.adam(config.learning_rate)

    def init(self, key: jax.Array) -> State:
        fields, updates = self._initial_fields(key), jnp.zeros((), jnp.int32)
        return State(**fields, target_actor=copied(fields["actor"]), updates=updates)

    def update(
        self, state: State, batch: Batch, key: jax.Array, step: jax.Array
    ) -> tuple[State, Metrics]:
        augment_key, critic_key, advantage_key = jax.random.split(key, 3)
        transition = transition_of(batch, self.config, self.spec)
        transition = augmented(augment_key, transition, self.config, self.spec)
        old = state  # Both losses are taken before either step.
        state, features, metrics = self.update_critic(state, transition, critic_key)
        advantage = self.advantage(old, features, transition.action, advantage_key)
        state, actor_metrics = self.update_actor(state, features, transition.action, advantage)
        state = self.update_target(state._replace(updates=state.updates + 1))
        return state, metrics | actor_metrics

    def update_critic(
        self, state: State, transition: Transition, key: jax.Array
    ) -> tuple[State, Features, Metrics]:
        next_features = self.encoder.apply(state.encoder, transition.next_observation)
        next_action = self.actor.apply(state.target_actor, next_features).sample(key)[0]
        next_q = self.critic.apply(state.target_critic, next_features, next_action)[0]
        target = transition.reward + transition.discount * next_q

        def loss(encoder: Params, critic: Params) -> tuple[jax.Array, tuple[Features, Metrics]]:
            features = self.encoder.apply(encoder, transition.observation)
            q = self.critic.apply(critic, features, transition.action)
            error = jnp.square(q - target).mean(axis=1).sum()
            return error, (features, critic_metrics(error, q, target, transition.reward))

        state, (features, metrics) = fit(state, ["encoder", "critic"], loss, self.optimizer)
        return state, features, metrics

    def advantage(
        self, state: State, features: Features, stored: jax.Array, key: jax.Array
    ) -> jax.Array:
        policy = self.actor.apply(state.actor, features)
        drawn = jax.vmap(policy.sample)(jax.random.split(key, self.config.sampled_actions))[0]
        actions = jnp.concatenate([stored[None], drawn])
        q = q_of_each(self.critic, state.critic, features, actions)[:, 0]
        return q[0] - q[1:].mean(axis=0)

    def update_actor(
        self, state: State, features: Features, stored: jax.Array, advantage: jax.Array
    ) -> tuple[State, Metrics]:
        config = self.config
        if config.weighting == "binary":
            weight = jnp.where(advantage > 0, 1.0, 0.0)
        else:
            weight = jnp.exp(advantage / config.advantage_temperature).clip(max=config.max_weight)

        def loss(actor: Params) -> tuple[jax.Array, Metrics]:
            log_prob = self.actor.apply(actor, features).log_prob(stored)
            value = -(weight * log_prob).mean()
            return value, {"actor_loss": value, "log_likelihood": log_prob.mean()}

        state, metrics = fit(state, ["actor"], loss, self.actor_optimizer)
        return state, metrics | {"advantage": advantage.mean()}

    def update_target(self, state: State) -> State:
        rate = self.config.target_rate * (state.updates % self.config.target_every == 0)
        return move_targets(state, ["actor", "critic"], rate)
