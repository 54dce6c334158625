"""QC-FQL: Li, Zhou and Levine, 2025 (arXiv 2507.07969). A flow policy over chunks of actions.

With a chunk of 1 it is FQL: Park, Li and Levine, 2025 (arXiv 2502.02538).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from drqv2.agents.parts import offline, presets
from drqv2.agents.parts.base import Algorithm, Metrics, Observations, Params, Preset
from drqv2.agents.parts.chunks import Chunk
from drqv2.agents.parts.settings import agent_settings
from drqv2.agents.parts.steps import copied, critic_metrics, fit, move_targets
from drqv2.agents.parts.vision import augmented, make_encoder
from drqv2.batch import Batch, Transition
from drqv2.config.schema import AgentConfig
from drqv2.config.settings import setting
from drqv2.nn.encoder import Features
from drqv2.nn.heads import beside, critics_trunk, mlp, trunk, twin_q
from drqv2.nn.transform import network
from drqv2.specs import BatchSpec, Spec

_WITH_REWARDS = ("agent.clone_only", False)


@agent_settings
class QCFQLConfig(AgentConfig):
    """The settings of QC-FQL. Each is a flag: --agent.NAME."""

    chunk: int = setting(5, "The actions that are drawn at once: h.", minimum=1, maximum=100)
    flow_steps: int = setting(10, "Euler steps from noise to a chunk.", minimum=1, maximum=100)
    distill_weight: float = setting(
        100.0, "How near the actor must stay to the flow: alpha.", minimum=0, needs=_WITH_REWARDS
    )
    normalize_q: bool = setting(
        False, "Divide Q by its mean size in the actor's loss.", needs=_WITH_REWARDS
    )
    batch_size: int = 256
    discount: float = 0.99
    learning_rate: float = 3e-4
    target_rate: float = 0.005
    hidden_size: int = 512
    layers: int = 4
    encoder: str = "impala"
    encoder_file: str = ""
    encoder_sha256: str = ""
    channels: int = 32
    trunk_size: int = 512
    augment: str = "shift"
    shift: int = 3
    # These are in neither paper.
    clone_only: bool = setting(False, "Learn only the flow, and act with it. It needs no rewards.")
    motion_gain: float = 0.0


QUICK: Preset = presets.QUICK_STATES | {
    "updates": 30_000,
    "agent.hidden_size": 256,
    "agent.layers": 2,
    "agent.target_rate": 0.01,
    "agent.normalize_q": True,
    "agent.distill_weight": 3.0,
}
QUICK_PIXELS: Preset = presets.QUICK_PIXELS | {
    "updates": 10_000,
    "agent.encoder": "small",
    "agent.trunk_size": 50,
    "agent.shift": 1,
}


class State(NamedTuple):
    encoder: Params  # Empty with states.
    flow: Params
    actor: Params  # These three are empty if it only clones.
    critic: Params
    target_critic: Params
    flow_optimizer: optax.OptState  # This and the critic's are for the encoder too.
    actor_optimizer: optax.OptState
    critic_optimizer: optax.OptState


class QCFQL(Algorithm):
    """A flow learns the data's chunks. An actor gives nearly the same in one step, and raises Q."""

    config_class, observes, offline, asymmetric = QCFQLConfig, ("state", "pixels"), True, True
    config: QCFQLConfig

    @staticmethod
    def preset(preset: str, task: str) -> Preset:
        return dict(QUICK if preset == "quick" else offline.PAPER)

    @staticmethod
    def pixel_preset(preset: str, task: str) -> Preset:
        if preset == "quick":
            return dict(QUICK_PIXELS)
        return offline.PAPER_PIXELS | {"agent.distill_weight": 300.0}

    def __init__(self, config: QCFQLConfig, spec: Spec) -> None:
        super().__init__(config, spec)
        self.size = size = config.chunk * spec.action_size  # Of a chunk, as one vector.
        wide, layers = config.hidden_size, config.layers

        def flow(features: Features, x: jax.Array, t: jax.Array) -> jax.Array:  # v: [B, size]
            inputs = beside(trunk(features, config.trunk_size), jnp.concatenate([x, t], -1))
            return mlp(inputs, wide, size, layers=layers)

        def actor(features: Features, noise: jax.Array) -> jax.Array:  # [B, size]
            return mlp(beside(trunk(features, config.trunk_size), noise), wide, size, layers=layers)

        def critic(features: Features, chunk: jax.Array) -> jax.Array:  # [2, B]
            x = critics_trunk(features, config.trunk_size)
            return twin_q(x, jnp.clip(chunk, -1, 1), wide, layer_norm=True, layers=layers)

        self.encoder = make_encoder(config, spec)
        self.flow, self.actor, self.critic = network(flow), network(actor), network(critic)
        self.optimizer = optax.adam(config.learning_rate)
        self.batch_spec = BatchSpec(config.batch_size, config.chunk)
        self._reads_reward = not config.clone_only

    def init(self, key: jax.Array) -> State:
        keys, seen = jax.random.split(key, 4), self.spec.blank_observations(1)
        encoder = self.encoder.init(keys[0], seen)
        inputs = self.encoder.apply(encoder, seen), jnp.zeros((1, self.size))
        flow, actor, critic = self.flow.init(keys[1], *inputs, jnp.zeros((1, 1))), {}, {}
        if not self.config.clone_only:
            actor, critic = self.actor.init(keys[2], *inputs), self.critic.init(keys[3], *inputs)
        return State(
            encoder=encoder,
            flow=flow,
            actor=actor,
            critic=critic,
            target_critic=copied(critic),
            flow_optimizer=self.optimizer.init((encoder, flow)),
            actor_optimizer=self.optimizer.init(actor),
            critic_optimizer=self.optimizer.init((encoder, critic)),
        )

    def policy_params(self, state: State) -> Params:
        own = {"flow": state.flow} if self.config.clone_only else {"actor": state.actor}
        return {"encoder": state.encoder} | own

    def initial_carry(self, count: int) -> Chunk:
        return Chunk.none(count, self.config.chunk, self.spec.action_size)

    def act(
        self,
        params: Params,
        carry: Chunk,
        key: jax.Array,
        observations: Observations,
        step: jax.Array,
        explore: bool,
    ) -> tuple[jax.Array, Chunk]:
        """It always draws: the mean of two ways around an obstacle leads into it."""
        features, noise = self.encoder.apply(params["encoder"], observations), carry.noise(key)
        if self.config.clone_only:
            return carry.next_action(self.flowed(params["flow"], features, noise))
        return carry.next_action(self.actor.apply(params["actor"], features, noise).clip(-1, 1))

    def critic_values(self, state: State, observations: Observations, actions: jax.Array) -> None:
        """Its critic knows only whole chunks."""

    def flowed(self, flow: Params, features: Features, noise: jax.Array) -> jax.Array:
        """The chunks to which the flow carries the noise: [B, size]."""
        x, steps = noise, self.config.flow_steps
        for i in range(steps):
            x = x + self.flow.apply(flow, features, x, jnp.full((len(x), 1), i / steps)) / steps
        return x.clip(-1, 1)

    def update(
        self, state: State, batch: Batch, key: jax.Array, step: jax.Array
    ) -> tuple[State, Metrics]:
        augment_key, fill_key, flow_key, critic_key, actor_key = jax.random.split(key, 5)
        batch = batch.shortened(self.config.chunk)
        transition = batch.n_step_transition(self.config.discount)
        transition = augmented(augment_key, transition, self.config, self.spec)
        # Past its episode's end, a window has random actions, which then make no difference.
        real = jnp.repeat(batch.mask, self.spec.action_size, axis=1)
        random = jax.random.uniform(fill_key, real.shape, minval=-1)
        chunk = jnp.where(real, batch.action.reshape(real.shape), random)
        transition = transition._replace(action=chunk)
        state, metrics = self.update_flow(state, transition, real, flow_key)
        if self.config.clone_only:
            return state, metrics
        is_whole = batch.mask[:, -1] | (transition.discount == 0)
        state, features, q_metrics = self.update_critic(state, transition, is_whole, critic_key)
        state, actor_metrics = self.update_actor(state, features, actor_key)
        state = move_targets(state, ["critic"], self.config.target_rate)
        return state, metrics | q_metrics | actor_metrics

    def update_flow(
        self, state: State, transition: Transition, real: jax.Array, key: jax.Array
    ) -> tuple[State, Metrics]:
        """Trains the velocity along straight lines from noise to the `real` stored actions."""
        noise_key, time_key = jax.random.split(key)
        noise = jax.random.normal(noise_key, real.shape)
        t = jax.random.uniform(time_key, (len(real), 1))
        x = (1 - t) * noise + t * transition.action

        def loss(encoder: Params, flow: Params) -> tuple[jax.Array, Metrics]:
            v = self.flow.apply(flow, self.encoder.apply(encoder, transition.observation), x, t)
            error = (real * jnp.square(v - (transition.action - noise))).mean()
            return error, {"flow_loss": error}

        return fit(state, ["encoder", "flow"], loss, self.optimizer)

    def update_critic(
        self, state: State, transition: Transition, is_whole: jax.Array, key: jax.Array
    ) -> tuple[State, Features, Metrics]:
        """It sees all the actions behind the rewards, so their sum needs no correction."""
        later = self.encoder.apply(state.encoder, transition.next_observation)
        chunk = self.actor.apply(
            state.actor, later, jax.random.normal(key, transition.action.shape)
        )
        next_q = self.critic.apply(state.target_critic, later, chunk).mean(axis=0)
        target = transition.reward + transition.discount * next_q

        def loss(encoder: Params, critic: Params) -> tuple[jax.Array, tuple[Features, Metrics]]:
            features = self.encoder.apply(encoder, transition.observation)
            q = self.critic.apply(critic, features, transition.action)
            error = (is_whole * jnp.square(q - target)).mean()
            return error, (features, critic_metrics(error, q, target, transition.reward))

        state, (features, metrics) = fit(state, ["encoder", "critic"], loss, self.optimizer)
        return state, features, metrics

    def update_actor(
        self, state: State, features: Features, key: jax.Array
    ) -> tuple[State, Metrics]:
        """Trains the actor to raise Q, near to where the flow takes the same noise."""
        noise = jax.random.normal(key, (len(features.vectors), self.size))
        cloned = self.flowed(state.flow, features, noise)

        def loss(actor: Params) -> tuple[jax.Array, Metrics]:
            chunk = self.actor.apply(actor, features, noise)
            distance = jnp.square(chunk - cloned).mean()
            q = self.critic.apply(state.critic, features, chunk).mean(axis=0)
            if self.config.normalize_q:
                q = q / jax.lax.stop_gradient(jnp.abs(q).mean() + 1e-6)
            value = self.config.distill_weight * distance - q.mean()
            return value, {"actor_loss": value, "distill_loss": distance}

        return fit(state, ["actor"], loss, self.optimizer)
