"""DrQ: Kostrikov, Yarats and Fergus, 2020 (arXiv 2004.13649). SAC, averaged over shifted images."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp

from drqv2.agents.base import Metrics, Observations, Params
from drqv2.agents.parts import ShiftedEncoderConfig, transition_of
from drqv2.agents.sac import SAC, SACConfig, State
from drqv2.agents.wrapper import Wrapper
from drqv2.batch import Batch
from drqv2.config import presets
from drqv2.config.schema import AgentConfig
from drqv2.config.settings import setting
from drqv2.nn.augmentations import shift_transition
from drqv2.nn.encoder import Features, check_image_sizes, encode
from drqv2.specs import Spec


@dataclass(frozen=True)
class DrQConfig(ShiftedEncoderConfig, SACConfig):
    batch_size: int = 512
    learning_rate: float = 1e-3
    temperature_learning_rate: float = 1e-3
    target_rate: float = 0.01
    min_log_std: float = -10.0
    actor_every: int = 2
    views: int = setting(2, "Shifts of each image: the paper's K and M.", minimum=1, maximum=8)


class DrQ(Wrapper):
    config_class: ClassVar[type[AgentConfig]] = DrQConfig
    observes: ClassVar[tuple[str, ...]] = ("pixels",)
    preset = staticmethod(presets.drq)

    def __init__(self, config: DrQConfig, spec: Spec) -> None:
        check_image_sizes(spec, config.shift)
        self.config, self.spec = config, spec

        def encoder(observations: Observations, precision: str) -> Features:
            stack, gain = spec.frame_stack, config.motion_gain
            return encode(observations, config.channels, stack, gain, precision, black=0.0)

        self.sac = SAC(config, spec, encoder, config.trunk_size)
        super().__init__(self.sac)

    def init(self, key: jax.Array) -> State:
        return self.sac.init(key)

    def policy_params(self, state: State) -> Params:
        return self.sac.policy_params(state)

    def update(
        self, state: State, batch: Batch, key: jax.Array, step: jax.Array
    ) -> tuple[State, Metrics]:
        sac, config = self.sac, self.config
        shift_keys, target_keys, actor_keys = jax.random.split(key, (3, config.views))
        transition = transition_of(batch, config, self.spec)
        views = [shift_transition(key, transition, config.shift) for key in shift_keys]
        targets = [sac.soft_target(state, *pair) for pair in zip(views, target_keys, strict=True)]
        state, metrics = sac.update_critic(state, views, jnp.stack(targets).mean(axis=0))
        state, policy_metrics = sac.update_policy(state, views[0].observation, actor_keys[0])
        state = sac.update_target(state)
        return state._replace(updates=state.updates + 1), metrics | policy_metrics
