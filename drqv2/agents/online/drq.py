"""DrQ: Kostrikov, Yarats and Fergus, 2020 (arXiv 2004.13649). SAC, averaged over shifted images."""

import jax
import jax.numpy as jnp

from drqv2.agents.online import sac
from drqv2.agents.online.sac import SAC, State
from drqv2.agents.parts import presets
from drqv2.agents.parts.base import Metrics, Preset
from drqv2.agents.parts.settings import agent_settings
from drqv2.agents.parts.steps import transition_of
from drqv2.agents.parts.vision import augmented, make_encoder
from drqv2.batch import Batch
from drqv2.config.schema import AgentConfig
from drqv2.config.settings import setting
from drqv2.specs import Spec


@agent_settings
class DrQConfig(AgentConfig):
    """The settings of DrQ. Each is a flag: --agent.NAME."""

    batch_size: int = 512
    n_step: int = 1
    discount: float = 0.99
    learning_rate: float = 1e-3
    target_rate: float = 0.01
    target_every: int = 2
    actor_every: int = 2
    hidden_size: int = 1024
    temperature: float = 0.1
    temperature_learning_rate: float = 1e-3
    temperature_momentum: float = 0.9
    min_log_std: float = -10.0
    views: int = setting(
        2, "Augmented copies of each image: the paper's K and M.", minimum=1, maximum=8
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
    motion_gain: float = 0.0


QUICK = (
    presets.QUICK_CRITIC_PIXELS
    | sac.QUICK
    | {
        "agent.batch_size": 32,
        "agent.hidden_size": 256,
        "agent.target_rate": 0.05,
        "agent.temperature": 0.03,
    }
)
RANDOM_STEPS = 1000
_REPEATS = {"cartpole_swingup": 8, "cheetah_run": 4, "cup_catch": 4, "reacher_easy": 4}  # PlaNet's.


def paper_on(task: str) -> Preset:
    repeat = _REPEATS.get(task, 2)
    return {"env.action_repeat": repeat, "seed_frames": RANDOM_STEPS * repeat}


class DrQ(SAC):
    """SAC from pixels, with the critic's loss and target averaged over shifted images."""

    config_class, observes = DrQConfig, ("pixels",)
    config: DrQConfig

    @staticmethod
    def preset(preset: str, task: str) -> Preset:
        if preset == "quick":
            own = {"frames": 220_000, "agent.motion_gain": 12.0, "agent.shift": 1}
            return QUICK | own
        own = {"frames": 500_000, "updates_per_step": 1.0, "replay.capacity": 100_000}
        return paper_on(task) | own

    def __init__(self, config: DrQConfig, spec: Spec) -> None:
        super().__init__(config, spec, make_encoder(config, spec, black=0.0), config.trunk_size)

    def update(  # type: ignore[override]  # It takes no priorities.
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
