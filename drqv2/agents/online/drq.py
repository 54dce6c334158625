"""DrQ: Kostrikov, Yarats and Fergus, 2020 (arXiv 2004.13649). SAC, averaged over shifted images."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from drqv2.agents.online.sac import SAC, SACConfig, State
from drqv2.agents.parts import presets
from drqv2.agents.parts.base import Metrics, Preset
from drqv2.agents.parts.settings import OPTIONS, AugmentedConfig, without
from drqv2.agents.parts.steps import transition_of
from drqv2.agents.parts.vision import augmented, make_encoder
from drqv2.batch import Batch
from drqv2.config import task_tables
from drqv2.config.settings import setting
from drqv2.specs import Spec


@dataclass(frozen=True)
@without(*OPTIONS)
class DrQConfig(AugmentedConfig, SACConfig):
    """The settings of DrQ. Each is a flag: --agent.NAME."""

    batch_size: int = 512
    learning_rate: float = 1e-3
    temperature_learning_rate: float = 1e-3
    target_rate: float = 0.01
    min_log_std: float = -10.0
    actor_every: int = 2
    views: int = setting(
        2, "Augmented copies of each image: the paper's K and M.", minimum=1, maximum=8
    )


class DrQ(SAC):
    """SAC from pixels, with the critic's loss and target averaged over shifted images."""

    config_class, observes = DrQConfig, ("pixels",)
    config: DrQConfig

    @staticmethod
    def preset(preset: str, task: str) -> Preset:
        if preset == "quick":
            own = {"frames": 220_000, "agent.motion_gain": 12.0, "agent.shift": 1}
            return presets.QUICK_SOFT_PIXELS | own
        own = {"frames": 500_000, "updates_per_step": 1.0, "replay.capacity": 100_000}
        return task_tables.drq_on(task) | own

    def __init__(self, config: DrQConfig, spec: Spec) -> None:
        super().__init__(config, spec, make_encoder(config, spec, black=0.0), config.trunk_size)

    def update(
        self, state: State, batch: Batch, key: jax.Array, step: jax.Array
    ) -> tuple[State, Metrics]:
        shift_keys, target_keys, actor_keys = jax.random.split(key, (3, self.config.views))
        transition = transition_of(batch, self.config, self.spec)
        views = [augmented(key, transition, self.config, self.spec) for key in shift_keys]
        targets = [self.soft_target(state, *pair) for pair in zip(views, target_keys, strict=True)]
        state, metrics = self.update_critic(state, views, jnp.stack(targets).mean(axis=0))
        state, policy_metrics = self.update_policy(state, views[0].observation, actor_keys[0])
        state = self.update_target(state)
        return state._replace(updates=state.updates + 1), metrics | policy_metrics
