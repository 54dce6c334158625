"""PETS: Chua et al., 2018 (arXiv 1805.12114)."""

import math
from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import optax

from drqv2.agents.parts.base import Algorithm, Metrics, Observations, Params, Preset
from drqv2.agents.parts.normalized import Scale
from drqv2.agents.parts.settings import agent_settings
from drqv2.agents.parts.states import state_size
from drqv2.agents.parts.steps import fit
from drqv2.batch import Batch
from drqv2.config.schema import AgentConfig, Config
from drqv2.config.settings import setting
from drqv2.errors import UserError
from drqv2.nn.encoder import joined_states
from drqv2.nn.heads import linear_from
from drqv2.nn.planner import Planner
from drqv2.nn.transform import network
from drqv2.specs import BatchSpec, Spec
from drqv2.system.user_code import find_function

_LOWEST_LOG_VARIANCE, _HIGHEST_LOG_VARIANCE = -10.0, 0.5
_LEAST_NOISE = math.exp(_LOWEST_LOG_VARIANCE / 2)  # A rollout adds so much to a constant too.
_WORST_RETURN = -1e6  # For a rollout that has left the numbers.


@agent_settings
class PETSConfig(AgentConfig):
    """The settings of PETS. Each is a flag: --agent.NAME."""

    batch_size: int = setting(
        32, "The steps that each member learns from.", minimum=1, maximum=1024
    )
    learning_rate: float = 1e-3
    hidden_size: int = 200
    layers: int = 4
    weight_decay: float = setting(5e-5, "L2 decay of the model's weights.", minimum=0)
    members: int = setting(5, "The models in the ensemble.", minimum=1, maximum=64)
    particles: int = setting(4, "Rollouts of a plan in each member.", minimum=1, maximum=100)
    horizon: int = setting(30, "The steps in a plan.", minimum=1, maximum=1000)
    plan_iterations: int = setting(5, "Rounds of the search.", minimum=1, maximum=100)
    candidates: int = setting(500, "The plans that a round tries.", minimum=2, maximum=100_000)
    elites: int = setting(50, "The best plans, which the next round is drawn near.", minimum=1)
    first_std: float = setting(0.5, "The first round's standard deviation.", above=0)
    reward_function: str = setting(
        "", "module:function of (observation, action, next_observation). Empty to learn the reward."
    )

    _naming_code = ("name", "reward_function")

    def check_run(self, config: Config) -> None:
        if self.elites > self.candidates:
            raise UserError(
                f"agent.elites ({self.elites}) is more than agent.candidates ({self.candidates}), "
                "from which they are chosen. Lower it."
            )
        if self.reward_function and _reward_function(self) and config.env.normalize != "none":
            raise UserError(
                "agent.reward_function would be given rescaled states. Leave out --env.normalize: "
                "PETS standardises its model's inputs itself."
            )


def _reward_function(config: PETSConfig) -> Any:
    arguments = "observation", "action", "next_observation"
    if ":" not in (name := config.reward_function):
        raise UserError(f"agent.reward_function is {name!r:.60}. Write it as module:function.")
    return find_function(config.reward_function, "agent.reward_function", arguments)


class State(NamedTuple):
    model: Params  # Each array has the members along its first axis.
    scale: Scale  # Of the model's inputs.
    model_optimizer: optax.OptState
    batches: jax.Array  # That the scale has taken in. A float, so that --init_from keeps it.


class Prediction(NamedTuple):
    mean: jax.Array  # [..., N + 1]: the state's change, and the reward of a frame.
    log_variance: jax.Array
    ends: jax.Array  # [...]: the logit of a termination.


class PETS(Algorithm):
    """Learns an ensemble of probabilistic models, and plans in them for every action."""

    config_class, observes = PETSConfig, ("state",)
    config: PETSConfig

    @staticmethod
    def preset(preset: str, task: str) -> Preset:
        if preset != "quick":
            paper = {"frames": 100_000, "seed_frames": 1000, "first_updates": 150}
            return paper | {"updates_per_step": 4.0}
        return {
            "frames": 10_000,
            "seed_frames": 1000,
            "first_updates": 500,
            "updates_per_step": 10.0,
            "eval_every": 10_000,
            "checkpoint_every": 2000,
            "replay.lag": 8,
            "env.action_repeat": 8,
            "agent.hidden_size": 64,
            "agent.layers": 2,
            "agent.learning_rate": 2e-3,
            "agent.particles": 1,
            "agent.horizon": 15,
            "agent.plan_iterations": 3,
            "agent.candidates": 64,
            "agent.elites": 8,
        }

    def __init__(self, config: PETSConfig, spec: Spec) -> None:
        super().__init__(config, spec)
        self.batch_spec = BatchSpec(config.members * config.batch_size, 1)
        self._reads_reward, outputs = not config.reward_function, state_size(spec) + 1

        def member(x: jax.Array) -> Prediction:
            linear = linear_from(hk.initializers.VarianceScaling(0.25, "fan_in"))
            x = x.astype(config.precision)
            for layer in range(config.layers):
                x = jax.nn.swish(linear(x, config.hidden_size, f"mlp{layer}"))
            x = linear(x.astype(jnp.float32), 2 * outputs + 1, f"mlp{config.layers}")
            v = _HIGHEST_LOG_VARIANCE - jax.nn.softplus(_HIGHEST_LOG_VARIANCE - x[:, outputs:-1])
            v = _LOWEST_LOG_VARIANCE + jax.nn.softplus(v - _LOWEST_LOG_VARIANCE)
            return Prediction(x[:, :outputs], v, x[:, -1])

        self.member = network(member)
        search = config.plan_iterations, config.candidates, config.elites
        self.planner = Planner(*search, temperature=0.0, min_std=0.0, max_std=config.first_std)
        decay = optax.add_decayed_weights(config.weight_decay)
        self.optimizer = optax.chain(decay, optax.adam(config.learning_rate))
        if config.reward_function:  # So that its mistakes show before the run has a folder.
            x, action = jnp.zeros((1, 2, state_size(spec))), jnp.zeros((1, 2, spec.action_size))
            jax.eval_shape(self.given_reward, x, action, x)

    def init(self, key: jax.Array) -> State:
        x = jnp.zeros((1, state_size(self.spec) + self.spec.action_size))
        keys = jax.random.split(key, self.config.members)
        model = jax.vmap(self.member.init, (0, None))(keys, x)
        scale = Scale(jnp.zeros(x.shape[1]), jnp.ones(x.shape[1]))
        return State(model, scale, self.optimizer.init(model), jnp.zeros(()))

    def predict(self, model: Params, scale: Scale, x: jax.Array, action: jax.Array) -> Prediction:
        """Member m reads row m of [members, B, ...]."""
        inputs = scale.standardized(jnp.concatenate([x, action], -1), _LEAST_NOISE)
        prediction: Prediction = jax.vmap(self.member.apply)(model, inputs)
        return prediction

    def update(
        self, state: State, batch: Batch, key: jax.Array, step: jax.Array
    ) -> tuple[State, Metrics]:
        seen, action = joined_states(batch.frames, "float32"), batch.action[:, 0]  # [B, 2, N]
        batches = state.batches + 1
        scale = state.scale.including(jnp.concatenate([seen[:, 0], action], -1), batches)
        reward = batch.reward / self.spec.action_repeat * self._reads_reward
        outcome = jnp.concatenate([seen[:, 1] - seen[:, 0], reward], -1)
        x, action, outcome, ended = (
            array.reshape(self.config.members, self.config.batch_size, -1)
            for array in (seen[:, 0], action, outcome, 1 - batch.discount)
        )

        def loss(model: Params) -> tuple[jax.Array, Metrics]:
            mean, v, ends = self.predict(model, scale, x, action)
            squares = jnp.square(mean - outcome)
            ending = optax.sigmoid_binary_cross_entropy(ends, ended[..., 0]).mean()
            value = self.config.members * ((squares * jnp.exp(-v) + v).mean() + ending)
            errors = {"state_error": squares[..., :-1], "reward_error": squares[..., -1]}
            return value, {"model_loss": value, **jax.tree.map(jnp.mean, errors)}

        state = state._replace(scale=scale, batches=batches)
        state, metrics = fit(state, ["model"], loss, self.optimizer)
        if not self._reads_reward:  # The planner shuns a NaN, but on real steps it stops the run.
            metrics["reward_function"] = self.given_reward(x, action, x + outcome[..., :-1]).mean()
        return state, metrics

    def policy_params(self, state: State) -> Params:
        return {"model": state.model, "scale": state.scale}

    def initial_carry(self, count: int) -> jax.Array:
        """The mean sequence of actions, around which the next search starts."""
        return jnp.zeros((count, self.config.horizon, self.spec.action_size))

    def act(
        self,
        params: Params,
        carry: jax.Array,
        key: jax.Array,
        observations: Observations,
        step: jax.Array,
        explore: bool,
    ) -> tuple[jax.Array, jax.Array]:
        x = joined_states(observations, "float32")
        plan = self.planner.plan(
            key, lambda *plans: self.score(params, x, *plans), carry, carry[:, None][:, :0]
        )
        return plan.mean[:, 0], plan.next_mean()

    def actor_actions(self, state: State, observations: Observations) -> None:
        """It has no actor."""

    def score(self, params: Params, x: jax.Array, key: jax.Array, plans: jax.Array) -> jax.Array:
        """The mean return of [E, N, H, A] over particles, each in one member throughout: [E, N]."""
        config, (count, candidates, horizon, _) = self.config, plans.shape

        def for_each_particle(array: jax.Array) -> jax.Array:  # [E, N, K] -> [members, P E N, K]
            shape = (config.members, config.particles, count, candidates, array.shape[-1])
            return jnp.broadcast_to(array, shape).reshape(config.members, -1, shape[-1])

        def advance(carry: Any, inputs: Any) -> tuple[Any, jax.Array]:
            (x, alive), (action, key) = carry, inputs
            action = for_each_particle(action)
            mean, v, ends = self.predict(params["model"], params["scale"], x, action)
            next_x = x + (mean + jnp.exp(v / 2) * jax.random.normal(key, mean.shape))[..., :-1]
            reward = mean[..., -1] if self._reads_reward else self.given_reward(x, action, next_x)
            return (next_x, alive * jax.nn.sigmoid(-ends)), alive * reward

        x = for_each_particle(x[:, None])
        steps = jnp.moveaxis(plans, 2, 0), jax.random.split(key, horizon)
        returns = jax.lax.scan(advance, (x, jnp.ones(x.shape[:2])), steps)[1].sum(axis=0)
        returns = jnp.where(jnp.isfinite(returns), returns, _WORST_RETURN)
        return returns.reshape(-1, count, candidates).mean(axis=0)

    def given_reward(self, x: jax.Array, action: jax.Array, next_x: jax.Array) -> jax.Array:
        """The user's function sees batches: arrays by name, and actions in [-1, 1]."""
        name, function = self.config.reward_function, _reward_function(self.config)
        action = action.reshape(-1, action.shape[-1])
        try:
            reward = function(self._by_name(x), action, self._by_name(next_x))
        except (KeyError, jax.errors.JAXTypeError) as error:
            raise UserError(
                f"{name} fails with {error!r:.80}. Write it in jax.numpy, for observations that "
                f"hold {', '.join(self.spec.observation)}."
            ) from error
        if (shape := getattr(reward, "shape", type(reward).__name__)) != (len(action),):
            raise UserError(
                f"{name} gives {shape} for {len(action)} steps. Return one reward for each."
            )
        return jnp.reshape(reward, x.shape[:2])

    def _by_name(self, x: jax.Array) -> dict[str, jax.Array]:
        arrays, x = {}, x.reshape(-1, x.shape[-1])
        for name, ((size,), _) in sorted(self.spec.observation.items()):
            arrays[name], x = x[:, :size], x[:, size:]
        return arrays
