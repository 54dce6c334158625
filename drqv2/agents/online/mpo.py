"""MPO: Abdolmaleki et al., 2018 (arXiv 1806.06920 and 1812.02256), as in Acme."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax

from drqv2.agents.parts import acme, presets
from drqv2.agents.parts.base import Metrics, Params, Preset
from drqv2.agents.parts.settings import agent_settings
from drqv2.agents.parts.states import state_encoder
from drqv2.agents.parts.steps import critic_metrics, fit, rlax, transition_of
from drqv2.batch import Batch, Transition
from drqv2.config.schema import AgentConfig
from drqv2.nn.distributions import Gaussian
from drqv2.nn.heads import trunk
from drqv2.nn.transform import Network, network
from drqv2.specs import Spec

_LOWEST_DUAL = -18.0  # Below it, softplus has no gradient in float32.
_OUT_OF_RANGE_BOUND = 1e-3
QUICK: Preset = {
    "agent.batch_size": 64,
    "agent.sampled_actions": 10,
    "agent.first_std": 0.7,
    "agent.first_dual": 1.0,
    "agent.first_std_dual": 100.0,
    "agent.mean_bound": 0.02,
    "agent.std_bound": 1e-5,
}


@agent_settings
class MPOConfig(AgentConfig):
    """The settings of MPO. Each is a flag: --agent.NAME."""

    batch_size: int = 256
    n_step: int = 4
    discount: float = 0.99
    learning_rate: float = 3e-4
    target_rate: float = 1.0
    target_every: int = 100
    hidden_size: int = 256
    layers: int = 3
    max_gradient: float = 40.0
    sampled_actions: int = 20
    first_std: float = 0.5
    weights_bound: float = 0.1
    mean_bound: float = 0.01
    std_bound: float = 1e-6
    first_dual: float = 10.0
    first_std_dual: float = 1000.0
    dual_learning_rate: float = 0.01
    # These are not in the paper.
    reward_per_frame: bool = False


class Duals(NamedTuple):
    """The Lagrange multipliers, before their softplus."""

    temperatures: jax.Array  # One for each score of the actions.
    mean: jax.Array  # [A]
    std: jax.Array


def positive(raw: jax.Array) -> jax.Array:
    return jax.nn.softplus(raw) + 1e-8


def action_weights(
    scores: jax.Array, temperatures: jax.Array, bounds: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The E-step, for K scores of N actions, [K, N, B]: the temperatures' loss, and [K, N, B].

    Each softmax has the temperature at which its KL from equal weights is its bound.
    """

    def step(q: jax.Array, temperature: jax.Array, bound: jax.Array) -> Any:
        constraint = rlax().LagrangePenalty(temperature, bound)
        return rlax().mpo_compute_weights_and_temperature_loss(q, constraint, positive)[:2]

    losses, weights = jax.vmap(step)(scores, temperatures, bounds)
    return losses.mean(axis=1).sum(), jax.lax.stop_gradient(weights)


def fitting_loss(
    policy: Gaussian,
    old: Gaussian,
    actions: jax.Array,
    weights: jax.Array,
    duals: Duals,
    config: MPOConfig,
) -> tuple[jax.Array, Metrics]:
    """The M-step: the weighted likelihood of [N, B, A], with the mean and the deviation apart."""
    moved, widened = old._replace(mean=policy.mean), old._replace(log_std=policy.log_std)
    log_probs = moved.log_prob(actions) + widened.log_prob(actions)
    likelihood = (weights * log_probs).sum(axis=0).mean()
    mean_kl, std_kl = old.kl(moved).mean(axis=0), old.kl(widened).mean(axis=0)  # [A]
    constraints = [
        (mean_kl, rlax().LagrangePenalty(duals.mean, config.mean_bound, per_dimension=True)),
        (std_kl, rlax().LagrangePenalty(duals.std, config.std_bound, per_dimension=True)),
    ]
    penalty, dual_loss = rlax().compute_parametric_kl_penalty_and_dual_loss(constraints, positive)
    metrics = {
        "actor_loss": penalty - likelihood,
        "mean_kl": mean_kl.mean(),
        "std_kl": std_kl.mean(),
        "policy_std": jnp.exp(policy.log_std).mean(),
    }
    return penalty - likelihood + dual_loss, metrics


class State(NamedTuple):
    encoder: Params  # Empty with states.
    actor: Params
    critic: Params
    duals: Duals
    target_encoder: Params
    target_actor: Params
    target_critic: Params
    critic_optimizer: optax.OptState  # For the encoder too.
    actor_optimizer: optax.OptState  # For the duals too.
    updates: jax.Array


class MPO(acme.TargetActs):
    """Weighs the policy's own actions by their Q, and fits the policy to them in small steps."""

    config_class: ClassVar[Any] = MPOConfig
    observes: ClassVar[tuple[str, ...]] = ("state",)
    config: Any  # Its own, or that of an agent which extends it.

    @staticmethod
    def preset(preset: str, task: str) -> Preset:
        if preset == "quick":
            return acme.QUICK_STATES | QUICK | {"agent.n_step": 3}
        return presets.PAPER_STATES | {"seed_frames": 1000, "updates_per_step": 0.25}

    def __init__(
        self,
        config: Any,
        spec: Spec,
        outputs: int = 1,
        encoder: Network | None = None,
        trunk_size: int = 0,
    ) -> None:
        """The critic has so many `outputs`. DMPO gives it an encoder."""
        super().__init__(config, spec)

        def narrowed(features: Any) -> Any:
            return trunk(features, trunk_size) if encoder else features

        def actor(features: Any) -> Gaussian:
            x = narrowed(features)
            return acme.gaussian_head(x, config, spec.action_size, config.first_std)

        def critic(features: Any, action: jax.Array) -> jax.Array:  # [..., B, outputs]
            return self._critics_output(
                acme.critic_head(narrowed(features), action, config, outputs)
            )

        self.encoder = encoder or state_encoder(config)
        self.actor, self.critic = network(actor), network(critic)
        self.optimizer = acme.clipped_adam(config)
        optimizers = {"duals": optax.adam(config.dual_learning_rate), "actor": self.optimizer}
        self.actor_optimizer = optax.multi_transform(optimizers, ("duals", "actor"))
        self.bounds = [config.weights_bound, _OUT_OF_RANGE_BOUND]  # One for each of `scores`.

    def _critics_output(self, output: jax.Array) -> jax.Array:
        return output

    def init(self, key: jax.Array) -> Any:
        return State(**self._initial_fields(key))

    def _initial_fields(self, key: jax.Array) -> dict[str, Any]:
        fields, config = super()._initial_fields(key), self.config
        duals = Duals(
            jnp.full(len(self.bounds), config.first_dual, jnp.float32),
            jnp.full(self.spec.action_size, config.first_dual, jnp.float32),
            jnp.full(self.spec.action_size, config.first_std_dual, jnp.float32),
        )
        optimizer = self.actor_optimizer.init((duals, fields["actor"]))
        return fields | {"duals": duals, "actor_optimizer": optimizer}

    def _expected(self, output: jax.Array) -> jax.Array:
        return output.sum(axis=-1)

    def update(
        self, state: Any, batch: Batch, key: jax.Array, step: jax.Array
    ) -> tuple[Any, Metrics]:
        return self.improve(state, transition_of(batch, self.config, self.spec), key)

    def improve(
        self, state: State, transition: Transition, key: jax.Array
    ) -> tuple[State, Metrics]:
        """The same actions at the next observation give the critic's target and train the actor."""
        features = self.encoder.apply(state.target_encoder, transition.next_observation)
        old = self.actor.apply(state.target_actor, features)
        actions = old.unclamped(key, self.config.sampled_actions)
        outputs = self.critic.apply(state.target_critic, features, actions)
        state, metrics = self.update_critic(state, transition, outputs)
        scores = self.scores(outputs, actions)
        state, actor_metrics = self.update_actor(state, features, old, actions, scores)
        return self.update_target(state), metrics | actor_metrics

    def update_critic(
        self, state: State, transition: Transition, next_outputs: jax.Array
    ) -> tuple[State, Metrics]:
        def loss(encoder: Params, critic: Params) -> tuple[jax.Array, Metrics]:
            features = self.encoder.apply(encoder, transition.observation)
            outputs = self.critic.apply(critic, features, transition.action)
            return self.critic_loss(outputs, transition, next_outputs)

        return fit(state, ["encoder", "critic"], loss, self.optimizer)

    def critic_loss(
        self, q: jax.Array, transition: Transition, next_q: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """Of [B, K] and [N, B, K], for K rewards."""
        reward = transition.reward.reshape(q.shape)
        target = reward + transition.discount[:, None] * next_q.mean(axis=0)
        value = 0.5 * jnp.square(q - target).mean()
        return value, critic_metrics(value, q.T, target, reward)

    def scores(self, q: jax.Array, actions: jax.Array) -> jax.Array:
        """[2, N, B]: Q, and how near each action is to the valid range."""
        outside = jnp.linalg.norm(actions - jnp.clip(actions, -1, 1), axis=-1)
        return jnp.stack([q[..., 0], -outside])

    def update_actor(
        self, state: Any, features: Any, old: Gaussian, actions: jax.Array, scores: jax.Array
    ) -> tuple[Any, Metrics]:
        def loss(duals: Duals, actor: Params) -> tuple[jax.Array, Metrics]:
            dual_loss, weights = action_weights(scores, duals.temperatures, jnp.array(self.bounds))
            policy = self.actor.apply(actor, features)
            value, metrics = fitting_loss(policy, old, actions, weights.sum(0), duals, self.config)
            return value + dual_loss, metrics | {"temperature": positive(duals.temperatures[0])}

        state, metrics = fit(state, ["duals", "actor"], loss, self.actor_optimizer)
        duals = jax.tree.map(lambda raw: jnp.maximum(raw, _LOWEST_DUAL), state.duals)
        return state._replace(duals=duals), metrics
