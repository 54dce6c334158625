"""DMPO: Hoffman et al., 2020 (arXiv 2006.00979). MPO, with D4PG's critic."""

import jax

from drqv2.agents.online.mpo import MPO, State
from drqv2.agents.parts import acme
from drqv2.agents.parts.base import Metrics, Preset
from drqv2.agents.parts.categorical import Atoms, atoms_for, check_atoms, doubt_about_atoms
from drqv2.agents.parts.settings import agent_settings
from drqv2.agents.parts.vision import augmented, make_encoder
from drqv2.batch import Transition
from drqv2.config.schema import AgentConfig, Config
from drqv2.specs import Spec


@agent_settings
class DMPOConfig(AgentConfig):
    """The settings of DMPO. Each is a flag: --agent.NAME."""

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
    atoms: int = 51
    min_return: float = -150.0
    max_return: float = 150.0
    encoder: str = "drq"
    encoder_file: str = ""
    encoder_sha256: str = ""
    channels: int = 32
    trunk_size: int = 50
    augment: str = "shift"
    shift: int = 4
    # These are not in the paper.
    reward_per_frame: bool = False
    motion_gain: float = 0.0

    def check_run(self, config: Config) -> None:
        check_atoms(self)

    def doubt_about(self, config: Config, updates: float) -> str:
        return doubt_about_atoms(self, config)


class DMPO(MPO):
    """MPO with a critic that gives the return's distribution."""

    config_class, observes = DMPOConfig, ("state", "pixels")
    config: DMPOConfig

    @staticmethod
    def preset(preset: str, task: str) -> Preset:
        return MPO.preset(preset, task) | atoms_for(preset, task)

    @staticmethod
    def pixel_preset(preset: str, task: str) -> Preset:
        if preset == "quick":
            return dict(acme.QUICK_PIXELS)
        return acme.PAPER_PIXELS | atoms_for(preset, task) | {"agent.first_std": 1.0}

    def __init__(self, config: DMPOConfig, spec: Spec) -> None:
        super().__init__(config, spec, config.atoms, make_encoder(config, spec), config.trunk_size)
        self.atoms = Atoms(config)

    def _critics_output(self, output: jax.Array) -> jax.Array:
        return self.atoms.logits(output)

    def _expected(self, output: jax.Array) -> jax.Array:
        return self.atoms.mean(output)

    def improve(
        self, state: State, transition: Transition, key: jax.Array
    ) -> tuple[State, Metrics]:
        augment_key, key = jax.random.split(key)
        seen = augmented(augment_key, transition, self.config, self.spec)
        return super().improve(state, seen, key)

    def critic_loss(
        self, q: jax.Array, transition: Transition, next_q: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """Both are logits. The next distribution is the mixture of the N actions'."""
        target = self.atoms.target(transition, jax.nn.softmax(next_q).mean(axis=0))
        value = -(target * jax.nn.log_softmax(q)).sum(axis=-1).mean()
        return value, self.atoms.metrics(value, q, target, transition.reward)

    def scores(self, q: jax.Array, actions: jax.Array) -> jax.Array:
        return super().scores(self.atoms.mean(q)[..., None], actions)
