"""TD3+BC: Fujimoto and Gu, 2021 (arXiv 2106.06860).

From pixels, DrQ+BC: Lu et al., 2022 (arXiv 2206.04779).
"""

from typing import Any, ClassVar, NamedTuple, cast

import jax
import jax.numpy as jnp
import optax

from drqv2.agents.online.drqv2 import DrQV2, State as PixelState
from drqv2.agents.online.td3 import TD3
from drqv2.agents.parts import offline
from drqv2.agents.parts.base import Metrics, Moments, Observations, Params, Preset
from drqv2.agents.parts.settings import agent_settings, only_with
from drqv2.agents.parts.steps import critic_metrics, every, fit, transition_of
from drqv2.agents.parts.vision import augmented
from drqv2.agents.parts.wrapper import Wrapper
from drqv2.batch import Batch, Transition
from drqv2.config.schema import AgentConfig
from drqv2.config.settings import IMAGES, STATES, setting
from drqv2.nn.distributions import noisy_action
from drqv2.nn.encoder import Features
from drqv2.specs import Spec


@agent_settings
class TD3BCConfig(AgentConfig):
    """The settings of TD3+BC. Each is a flag: --agent.NAME."""

    batch_size: int = 256
    n_step: int = 1
    discount: float = 0.99
    learning_rate: float = 3e-4
    target_rate: float = 0.005
    actor_every: int = setting(
        2, "The actor and the targets move once in so many updates.", minimum=1, needs=STATES
    )
    hidden_size: int = 256
    noise_start: float = only_with(IMAGES, 1.0)
    noise_end: float = only_with(IMAGES, 0.1)
    noise_steps: int = only_with(IMAGES, 100_000)
    noise_clip: float = 0.5
    noise_scale: float = only_with(STATES, 0.1)
    target_noise: float = only_with(STATES, 0.2)
    q_weight: float = setting(2.5, "The paper's alpha: Q's weight beside cloning.", minimum=0)
    standardize: bool = setting(
        True, "Standardise states by the dataset's mean and standard deviation.", needs=STATES
    )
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
    saturation_penalty: float = 0.0
    motion_gain: float = 0.0
    encoder_cloning: float = setting(
        0.0, "The cloning error's weight in the encoder's loss.", minimum=0, needs=IMAGES
    )
    clone_by_share: bool = setting(
        False, "Scale that weight by the share of the actions that is explained.", needs=IMAGES
    )

    critics: ClassVar[int] = 2  # TD3's networks read it. It is no setting here.


def actor_loss(
    q: jax.Array, action: jax.Array, stored: jax.Array, pre_tanh: jax.Array, config: TD3BCConfig
) -> tuple[jax.Array, Metrics]:
    """`q` is at the actor's `action`."""
    weight = config.q_weight / jax.lax.stop_gradient(jnp.abs(q).mean())  # The paper's lambda.
    error = jnp.square(action - stored).mean()
    value = -weight * q.mean() + error + config.saturation_penalty * jnp.square(pre_tanh).mean()
    return value, {"actor_loss": value, "cloning_error": error}


class State(NamedTuple):
    """TD3's, and the moments."""

    actor: Params
    critic: Params
    target_actor: Params
    target_critic: Params
    actor_optimizer: optax.OptState
    critic_optimizer: optax.OptState
    updates: jax.Array
    mean: dict[str, jax.Array]
    scale: dict[str, jax.Array]


def standard(observation: Observations, mean: Params, scale: Params) -> dict[str, jax.Array]:
    return {name: (value - mean[name]) / scale[name] for name, value in observation.items()}


class FromStates(TD3):
    """TD3's critic and targets, on standardised states."""

    config: Any

    def init(self, key: jax.Array) -> Any:
        mean = {name: jnp.zeros(array.shape) for name, array in self.spec.observation.items()}
        scale = jax.tree.map(jnp.ones_like, mean)
        return State(**super().init(key)._asdict(), mean=mean, scale=scale)

    def standardized(self, state: State, moments: Moments) -> State:
        if not self.config.standardize:
            return state
        mean = {name: jnp.array(moments[name][0], jnp.float32) for name in state.mean}
        scale = {name: jnp.array(moments[name][1], jnp.float32) + 1e-3 for name in state.mean}
        return state._replace(mean=mean, scale=scale)

    def policy_params(self, state: State) -> Params:
        return {"actor": state.actor, "mean": state.mean, "scale": state.scale}

    def _actors_input(self, params: Params, observations: Observations) -> Any:
        return standard(observations, params["mean"], params["scale"])

    def update(  # type: ignore[override]
        self, state: Any, batch: Batch, key: jax.Array, step: jax.Array
    ) -> tuple[Any, Metrics]:
        batch = batch._replace(frames=standard(batch.frames, state.mean, state.scale))
        transition = transition_of(batch, self.config, self.spec)
        state, metrics = self.update_critic(state, transition, key)
        state = state._replace(updates=state.updates + 1)

        def delayed(state: Any) -> tuple[Any, Metrics]:
            state, actor_metrics = self.update_cloning_actor(state, transition)
            return self.update_target(state), actor_metrics

        state, actor_metrics = every(self.config.actor_every, state.updates, delayed, state)
        return state, metrics | actor_metrics

    def update_cloning_actor(self, state: State, transition: Transition) -> tuple[State, Metrics]:
        def loss(actor: Params) -> tuple[jax.Array, Metrics]:
            pre_tanh = self.actor.apply(actor, transition.observation)
            action = jnp.tanh(pre_tanh)
            first_q = self.critic.apply(state.critic, transition.observation, action)[0]
            return actor_loss(first_q, action, transition.action, pre_tanh, self.config)

        return fit(state, ["actor"], loss, self.optimizer)


class FromPixels(DrQV2):
    """DrQ-v2's networks and target."""

    config: Any

    def update(  # type: ignore[override]
        self, state: PixelState, batch: Batch, key: jax.Array, step: jax.Array
    ) -> tuple[PixelState, Metrics]:
        augment_key, critic_key, actor_key = jax.random.split(key, 3)
        noise = self.noise_scale(step)
        transition = transition_of(batch, self.config, self.spec)
        transition = augmented(augment_key, transition, self.config, self.spec)
        state, features, metrics = self.update_critic(state, transition, critic_key, noise)
        state, actor_metrics = self.update_cloning_actor(
            state, features, transition.action, actor_key, noise
        )
        return self.update_target(state), metrics | actor_metrics | {"noise_scale": noise}

    def update_critic(  # type: ignore[override]
        self, state: PixelState, transition: Transition, key: jax.Array, noise: jax.Array
    ) -> tuple[PixelState, Features, Metrics]:
        target = self.td_target(state, transition, key, noise)

        def loss(encoder: Params, critic: Params) -> tuple[jax.Array, tuple[Features, Metrics]]:
            features = self.encoder.apply(encoder, transition.observation)
            q = self.critic.apply(critic, features, transition.action)
            total = error = jnp.square(q - target).mean(axis=1).sum()
            # Q says little of a good policy's actions, so alone it need not teach the encoder them.
            if self.config.encoder_cloning:
                total += self.encoders_cloning_loss(state.actor, features, transition.action)
            return total, (features, critic_metrics(error, q, target, transition.reward))

        state, (features, metrics) = fit(state, ["encoder", "critic"], loss, self.optimizer)
        return state, features, metrics

    def encoders_cloning_loss(
        self, actor: Params, features: Features, stored: jax.Array
    ) -> jax.Array:
        error = jnp.square(jnp.tanh(self.actor.apply(actor, features)) - stored).mean()
        weight = self.config.encoder_cloning
        if self.config.clone_by_share:  # Random actions could only be learned by heart.
            weight *= jax.lax.stop_gradient(jnp.maximum(1 - error / (stored.var() + 1e-6), 0))
        loss: jax.Array = weight * error
        return loss

    def update_cloning_actor(
        self,
        state: PixelState,
        features: Features,
        stored: jax.Array,
        key: jax.Array,
        noise: jax.Array,
    ) -> tuple[PixelState, Metrics]:
        def loss(actor: Params) -> tuple[jax.Array, Metrics]:
            pre_tanh = self.actor.apply(actor, features)
            action = noisy_action(key, jnp.tanh(pre_tanh), noise, self.config.noise_clip)
            q = self.critic.apply(state.critic, features, action).min(axis=0)
            return actor_loss(q, action, stored, pre_tanh, self.config)

        return fit(state, ["actor"], loss, self.optimizer)


class TD3BC(Wrapper):
    """TD3 with a cloning term in the actor's loss. From pixels, it is DrQ-v2 with that term."""

    config_class, observes, offline = TD3BCConfig, ("state", "pixels"), True
    inner_field = ""

    @staticmethod
    def preset(preset: str, task: str) -> Preset:
        if preset == "quick":
            own = {"agent.q_weight": 20.0, "agent.noise_scale": 0.3}
            return offline.QUICK | own | {"agent.saturation_penalty": 0.01}
        return dict(offline.PAPER)

    @staticmethod
    def pixel_preset(preset: str, task: str) -> Preset:
        if preset == "quick":
            own = {"agent.q_weight": 0.25, "agent.encoder_cloning": 10.0, "policy_average": 500}
            return offline.QUICK_DRQV2 | own | {"agent.clone_by_share": True}
        return offline.VD4RL | {"agent.target_rate": 0.01, "agent.n_step": 3}

    def __init__(self, config: TD3BCConfig, spec: Spec) -> None:
        super().__init__((FromPixels if spec.images else FromStates)(cast(Any, config), spec))
