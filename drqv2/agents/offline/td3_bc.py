"""TD3+BC: Fujimoto and Gu, 2021 (arXiv 2106.06860).

From pixels, DrQ+BC: Lu et al., 2022 (arXiv 2206.04779).
"""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax

from drqv2.agents.online.drqv2 import DrQV2, DrQV2Config, State as PixelState
from drqv2.agents.online.td3 import TD3, TD3Config
from drqv2.agents.parts import offline as parts, presets
from drqv2.agents.parts.base import Metrics, Moments, Observations, Params, Preset
from drqv2.agents.parts.settings import OPTIONS, _added, added, same_as, without
from drqv2.agents.parts.steps import every, fit, transition_of
from drqv2.agents.parts.vision import augmented
from drqv2.agents.parts.wrapper import Wrapper
from drqv2.batch import Batch, Transition
from drqv2.config.settings import IMAGES, STATES, setting
from drqv2.nn.distributions import noisy_action
from drqv2.nn.encoder import Features
from drqv2.specs import Spec


@dataclass(frozen=True)
@without(*OPTIONS)
class TD3BCConfig(TD3Config, DrQV2Config):
    """The settings of TD3+BC. Each is a flag: --agent.NAME."""

    n_step: int = 1
    target_rate: float = 0.005
    noise_scale: float = same_as(TD3Config, "noise_scale", STATES)
    target_noise: float = same_as(TD3Config, "target_noise", STATES)
    actor_every: int = same_as(TD3Config, "actor_every", STATES)
    noise_start: float = same_as(DrQV2Config, "noise_start", IMAGES)
    noise_end: float = same_as(DrQV2Config, "noise_end", IMAGES)
    noise_steps: int = same_as(DrQV2Config, "noise_steps", IMAGES)
    q_weight: float = setting(2.5, "The paper's alpha: Q's weight beside cloning.", minimum=0)
    standardize: bool = setting(
        True, "Standardise states by the dataset's mean and standard deviation.", needs=STATES
    )
    encoder_cloning: float = _added(  # In none of the papers.
        0.0, "The cloning error's weight in the encoder's loss.", minimum=0, needs=IMAGES
    )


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

    config: TD3BCConfig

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

    def update(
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
    """DrQ-v2's encoder, critic and target."""

    config: TD3BCConfig

    def update(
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

    def _features_loss(self, state: PixelState, features: Features, stored: jax.Array) -> Any:
        """Q says little of a good policy's actions, so alone it need not teach the encoder them."""
        if not (weight := added(self.config, "encoder_cloning")):
            return 0.0
        action = jnp.tanh(self.actor.apply(state.actor, features))
        return weight * jnp.square(action - stored).mean()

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
    _retuned_for_pixels: ClassVar[Preset] = {"agent.encoder_cloning": 10.0, "policy_average": 500}

    @staticmethod
    def preset(preset: str, task: str) -> Preset:
        if preset == "quick":
            own = {"agent.q_weight": 20.0, "agent.noise_scale": 0.3}
            return parts.QUICK | presets.QUICK_DETERMINISTIC | own
        return dict(parts.PAPER)

    @staticmethod
    def pixel_preset(preset: str, task: str) -> Preset:
        if preset == "quick":
            return parts.QUICK_DRQV2 | {"agent.q_weight": 0.25}
        return parts.VD4RL | {"agent.target_rate": 0.01, "agent.n_step": 3}

    def __init__(self, config: TD3BCConfig, spec: Spec) -> None:
        super().__init__(FromPixels(config, spec) if spec.images else FromStates(config, spec))
