"""ValueDice: Kostrikov, Nachum and Tompson, 2020 (arXiv 1912.05032)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from drqv2.agents.parts import presets
from drqv2.agents.parts.adversaries import gradient_penalty, pairs_of
from drqv2.agents.parts.base import Algorithm, Metrics, Params, Preset
from drqv2.agents.parts.settings import agent_settings
from drqv2.agents.parts.states import squashed_actor, state_encoder, state_size
from drqv2.agents.parts.steps import fit
from drqv2.batch import Batch
from drqv2.config.schema import AgentConfig
from drqv2.config.settings import setting
from drqv2.nn.encoder import joined_states
from drqv2.nn.heads import mlp
from drqv2.nn.transform import network
from drqv2.sampling.draws import Draw, Priorities, Samples
from drqv2.specs import Spec


@agent_settings
class ValueDiceConfig(AgentConfig):
    """The settings of ValueDice. Each is a flag: --agent.NAME."""

    batch_size: int = 256
    discount: float = 0.99
    learning_rate: float = 1e-3
    actor_learning_rate: float = 1e-5
    hidden_size: int = 256
    min_log_std: float = -5.0
    replay_share: float = setting(
        0.05, "The replay's share in both distributions: alpha.", minimum=0, maximum=0.99
    )
    gradient_penalty: float = setting(10.0, "The weight that holds nu's slope near 1.", minimum=0)
    orthogonality_weight: float = setting(
        1e-4, "The weight that keeps the actor's matrices orthogonal.", minimum=0
    )
    momentum: float = setting(
        0.9, "Adam's momentum, b1, for both networks.", minimum=0, maximum=0.999
    )
    # These are not in the paper.
    head_layer_norm: bool = False


class State(NamedTuple):
    encoder: Params  # Empty.
    actor: Params
    nu: Params
    nu_optimizer: optax.OptState  # For the actor too.


def objective(
    expert: jax.Array, own: jax.Array, start: jax.Array, discount: float, share: float
) -> jax.Array:
    """J, whose least value over nu is minus the KL of the policy's steps from the expert's.

    `expert` and `own` are nu's Bellman differences on each side, and `start` is nu at the starts.
    """
    masses = jnp.repeat(jnp.array([1 - share, share]), len(expert)) / len(expert)
    log_mean = jax.nn.logsumexp(jnp.concatenate([expert, own]), b=masses)
    return log_mean - (1 - share) * (1 - discount) * start.mean() - share * own.mean()


def skew_of(actor: Params) -> jax.Array:
    """The sum of the squares off the diagonal of W^T W, over its matrices."""
    products = [w.T @ w for w in jax.tree.leaves(actor) if w.ndim == 2]
    return jnp.array([jnp.square(x - jnp.diag(jnp.diag(x))).sum() for x in products]).sum()


class ValueDice(Algorithm):
    """Matches the policy's distribution of steps to the demonstrations', with no reward at all."""

    config_class, observes = ValueDiceConfig, ("state",)
    config: ValueDiceConfig
    _reads_reward = False

    @staticmethod
    def preset(preset: str, task: str) -> Preset:
        if preset != "quick":
            return {"frames": 500_000, "seed_frames": 1000, "updates_per_step": 4.0}
        return presets.QUICK_STATES | {
            "frames": 32_000,
            "updates_per_step": 2.0,
            "policy_average": 2000,
            "eval_every": 16_000,
            "env.normalize": "running",
            "agent.discount": 0.98,
            "agent.head_layer_norm": True,
            "agent.replay_share": 0.02,
            # The policy can only be as precise as nu, which therefore has to learn much faster.
            "agent.learning_rate": 3e-3,
            "agent.gradient_penalty": 0.01,
            "agent.actor_learning_rate": 1e-4,
            "agent.momentum": 0.0,  # In a game, it carries each player past the other's answer.
        }

    def __init__(self, config: ValueDiceConfig, spec: Spec) -> None:
        super().__init__(config, spec)
        size = config.batch_size
        self.draws = {"expert": Draw(size, source="demos"), "own": Draw(size, source="replay")}

        def nu(pair: jax.Array) -> jax.Array:  # [B, N + A] -> [B]
            x = pair.astype(config.precision)
            return mlp(x, config.hidden_size, 1, config.head_layer_norm)[:, 0]

        self.encoder = state_encoder(config)
        self.actor, self.nu = squashed_actor(config, spec), network(nu)
        rates = {"actor": config.actor_learning_rate, "nu": config.learning_rate}
        optimizers = {name: optax.adam(rate, config.momentum) for name, rate in rates.items()}
        self.optimizer = optax.multi_transform(optimizers, ("actor", "nu"))

    def init(self, key: jax.Array) -> State:
        actor_key, nu_key = jax.random.split(key)
        encoder, actor = self._initial_weights(actor_key, "encoder", "actor")
        nu = self.nu.init(nu_key, jnp.zeros((1, state_size(self.spec) + self.spec.action_size)))
        return State(encoder, actor, nu, self.optimizer.init((actor, nu)))

    def learn(
        self, state: State, samples: Samples, key: jax.Array, step: jax.Array
    ) -> tuple[State, Metrics, Priorities]:
        config, (action_key, penalty_key) = self.config, jax.random.split(key)
        expert, own = samples["expert"].batch, samples["own"].batch

        def loss(actor: Params, nu: Params) -> tuple[jax.Array, Metrics]:
            # nu descends J and the actor climbs it, so one gradient serves both.
            pairs = self.pairs(_reversed_gradient(actor), expert, own, action_key)
            values = self.nu.apply(nu, jnp.concatenate(pairs)).reshape(len(pairs), -1)
            on_expert, on_own, after_expert, after_own, start = values
            differences = (
                on_expert - config.discount * after_expert,
                on_own - config.discount * after_own,
            )
            j = objective(*differences, start, config.discount, config.replay_share)
            sides = jax.lax.stop_gradient([jnp.concatenate(pairs[side:4:2]) for side in (0, 1)])
            penalty = gradient_penalty(lambda x: self.nu.apply(nu, x), sides, penalty_key)
            skew = config.orthogonality_weight * skew_of(actor)
            metrics = {"nu_loss": j + config.gradient_penalty * penalty, "actor_loss": skew - j}
            return metrics["nu_loss"] + skew, metrics | {"kl_estimate": -j}

        return *fit(state, ["actor", "nu"], loss, self.optimizer), {}

    def pairs(self, actor: Params, expert: Batch, own: Batch, key: jax.Array) -> list[jax.Array]:
        """States beside actions: each side's stored ones, and then three with the policy's.

        Those are at each side's next states, and at the expert's states, which all count as starts.
        """
        shown, met = (joined_states(batch.frames, "float32") for batch in (expert, own))
        states = jnp.concatenate([shown[:, 1], met[:, 1], shown[:, 0]])
        actions = self.actor.apply(actor, states.astype(self.config.precision)).sample(key)[0]
        drawn = jnp.split(jnp.concatenate([states, actions], -1), 3)
        return [pairs_of(expert)[:, 0], pairs_of(own)[:, 0], *drawn]


def _reversed_gradient(params: Params) -> Params:
    return jax.tree.map(lambda x: 2 * jax.lax.stop_gradient(x) - x, params)
