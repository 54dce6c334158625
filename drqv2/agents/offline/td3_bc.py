"""TD3+BC: Fujimoto and Gu, 2021 (arXiv 2106.06860).

From pixels, DrQ+BC: Lu et al., 2022 (arXiv 2206.04779).
"""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax

from drqv2.agents.base import Metrics, Moments, Observations, Params
from drqv2.agents.drqv2 import DrQV2, DrQV2Config
from drqv2.agents.drqv2 import State as PixelState
from drqv2.agents.offline.parts import (
    STATES,
    borrowed,
)
from drqv2.agents.parts import (
    every,
    minimize,
    transition_of,
)
from drqv2.agents.td3 import TD3, TD3Config
from drqv2.agents.wrapper import Delegate, Wrapper
from drqv2.batch import Batch, Transition
from drqv2.config import offline_presets
from drqv2.config.schema import AgentConfig
from drqv2.config.settings import IMAGES, setting
from drqv2.nn.augmentations import shift_transition
from drqv2.nn.distributions import noisy_action
from drqv2.nn.encoder import Features
from drqv2.specs import Spec


@dataclass(frozen=True)
class TD3BCConfig(TD3Config, DrQV2Config):
    n_step: int = 1
    target_rate: float = 0.005
    noise_scale: float = borrowed(TD3Config, "noise_scale", STATES)
    target_noise: float = borrowed(TD3Config, "target_noise", STATES)
    actor_every: int = borrowed(TD3Config, "actor_every", STATES)
    noise_start: float = borrowed(DrQV2Config, "noise_start", IMAGES)
    noise_end: float = borrowed(DrQV2Config, "noise_end", IMAGES)
    noise_steps: int = borrowed(DrQV2Config, "noise_steps", IMAGES)
    q_weight: float = setting(2.5, "The paper's alpha: Q's weight beside cloning.", minimum=0)
    standardize: bool = setting(
        True, "Standardise states by the dataset's mean and deviation.", needs=STATES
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


class FromStates(Wrapper):
    """TD3's critic and targets, on standardised states."""

    def __init__(self, config: TD3BCConfig, spec: Spec) -> None:
        self.config, self.spec = config, spec
        self.td3: Any = TD3(config, spec)  # Its steps take any state that has its fields.
        super().__init__(self.td3)

    def init(self, key: jax.Array) -> State:
        mean = {name: jnp.zeros(array.shape) for name, array in self.spec.observation.items()}
        scale = jax.tree.map(jnp.ones_like, mean)
        return State(**self.td3.init(key)._asdict(), mean=mean, scale=scale)

    def standardized(self, state: State, moments: Moments) -> State:
        mean = {name: jnp.array(moments[name][0], jnp.float32) for name in state.mean}
        scale = {name: jnp.array(moments[name][1], jnp.float32) + 1e-3 for name in state.mean}
        return state._replace(mean=mean, scale=scale)

    def policy_params(self, state: State) -> Params:
        return {"actor": state.actor, "mean": state.mean, "scale": state.scale}

    def act(
        self,
        params: Params,
        carry: tuple[()],
        key: jax.Array,
        observations: Observations,
        step: jax.Array,
        explore: bool,
    ) -> tuple[jax.Array, tuple[()]]:
        observations = standard(observations, params["mean"], params["scale"])
        return super().act(params, carry, key, observations, step, explore)

    def update(
        self, state: State, batch: Batch, key: jax.Array, step: jax.Array
    ) -> tuple[State, Metrics]:
        batch = batch._replace(frames=standard(batch.frames, state.mean, state.scale))
        transition = transition_of(batch, self.config, self.spec)
        state, metrics = self.td3.update_critic(state, transition, key)
        state = state._replace(updates=state.updates + 1)

        def delayed(state: State) -> tuple[State, Metrics]:
            state, actor_metrics = self.update_actor(state, transition)
            return self.td3.update_target(state), actor_metrics

        state, actor_metrics = every(self.config.actor_every, state.updates, delayed, state)
        return state, metrics | actor_metrics

    def update_actor(self, state: State, transition: Transition) -> tuple[State, Metrics]:
        def loss(actor: Params) -> tuple[jax.Array, Metrics]:
            pre_tanh = self.td3.actor.apply(actor, transition.observation)
            action = jnp.tanh(pre_tanh)
            first_q = self.td3.critic.apply(state.critic, transition.observation, action)[0]
            return actor_loss(first_q, action, transition.action, pre_tanh, self.config)

        actor, optimizer, metrics = minimize(
            loss, state.actor, self.td3.optimizer, state.actor_optimizer
        )
        return state._replace(actor=actor, actor_optimizer=optimizer), metrics


class FromPixels(Wrapper):
    """DrQ-v2's encoder, critic and target."""

    def __init__(self, config: TD3BCConfig, spec: Spec) -> None:
        self.config, self.spec, self.drqv2 = config, spec, DrQV2(config, spec)
        super().__init__(self.drqv2)

    def init(self, key: jax.Array) -> PixelState:
        return self.drqv2.init(key)

    def policy_params(self, state: PixelState) -> Params:
        return self.drqv2.policy_params(state)

    def update(
        self, state: PixelState, batch: Batch, key: jax.Array, step: jax.Array
    ) -> tuple[PixelState, Metrics]:
        augment_key, critic_key, actor_key = jax.random.split(key, 3)
        noise = self.drqv2.noise_scale(step)
        transition = transition_of(batch, self.config, self.spec)
        transition = shift_transition(augment_key, transition, self.config.shift)
        state, features, metrics = self.drqv2.update_critic(state, transition, critic_key, noise)
        state, actor_metrics = self.update_actor(
            state, features, transition.action, actor_key, noise
        )
        return self.drqv2.update_target(state), metrics | actor_metrics | {"noise_scale": noise}

    def update_actor(
        self,
        state: PixelState,
        features: Features,
        stored: jax.Array,
        key: jax.Array,
        noise: jax.Array,
    ) -> tuple[PixelState, Metrics]:
        def loss(actor: Params) -> tuple[jax.Array, Metrics]:
            pre_tanh = self.drqv2.actor.apply(actor, features)
            action = noisy_action(key, jnp.tanh(pre_tanh), noise, self.config.noise_clip)
            q = self.drqv2.critic.apply(state.critic, features, action).min(axis=0)
            return actor_loss(q, action, stored, pre_tanh, self.config)

        actor, optimizer, metrics = minimize(
            loss, state.actor, self.drqv2.optimizer, state.actor_optimizer
        )
        return state._replace(actor=actor, actor_optimizer=optimizer), metrics


class TD3BC(Delegate):
    config_class: ClassVar[type[AgentConfig]] = TD3BCConfig
    observes: ClassVar[tuple[str, ...]] = ("state", "pixels")
    offline = True
    preset = staticmethod(offline_presets.td3_bc)
    pixel_preset = staticmethod(offline_presets.td3_bc_from_pixels)

    def __init__(self, config: TD3BCConfig, spec: Spec) -> None:
        self.config, self.spec = config, spec
        super().__init__(FromPixels(config, spec) if spec.images else FromStates(config, spec))

    def standardized(self, state: Any, moments: Moments) -> Any:
        if isinstance(self.inner, FromStates) and self.config.standardize:
            return self.inner.standardized(state, moments)
        return state
