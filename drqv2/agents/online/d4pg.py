"""D4PG: Barth-Maron et al., 2018 (arXiv 1804.08617), as in Acme."""

import jax
import jax.numpy as jnp

from drqv2.agents.parts import acme, presets
from drqv2.agents.parts.acme import State
from drqv2.agents.parts.base import Metrics, Params, Preset
from drqv2.agents.parts.categorical import Atoms, atoms_for, check_atoms, doubt_about_atoms
from drqv2.agents.parts.settings import agent_settings
from drqv2.agents.parts.steps import fit, rlax, transition_of
from drqv2.agents.parts.vision import augmented, make_encoder
from drqv2.batch import Batch, Transition
from drqv2.config.schema import AgentConfig, Config
from drqv2.config.settings import setting
from drqv2.nn.distributions import Noisy
from drqv2.nn.encoder import Features
from drqv2.nn.heads import trunk
from drqv2.nn.transform import network
from drqv2.specs import Spec


@agent_settings
class D4PGConfig(AgentConfig):
    """The settings of D4PG. Each is a flag: --agent.NAME."""

    batch_size: int = 256
    n_step: int = 5
    discount: float = 0.99
    learning_rate: float = 3e-4
    target_rate: float = 1.0
    target_every: int = 100
    hidden_size: int = 256
    layers: int = 3
    max_gradient: float = 40.0
    atoms: int = 51
    min_return: float = -150.0
    max_return: float = 150.0
    noise_scale: float = 0.2
    max_action_gradient: float = setting(1.0, "The largest norm of dQ/da.", above=0)
    encoder: str = "drq"
    encoder_file: str = ""
    encoder_sha256: str = ""
    channels: int = 32
    trunk_size: int = 50
    augment: str = "shift"
    shift: int = 4
    # These are not in the paper.
    reward_per_frame: bool = False
    saturation_penalty: float = 0.0
    motion_gain: float = 0.0

    def check_run(self, config: Config) -> None:
        check_atoms(self)

    def doubt_about(self, config: Config, updates: float) -> str:
        return doubt_about_atoms(self, config)


class D4PG(acme.TargetActs):
    """DDPG with n-step returns and a critic that gives the return's distribution."""

    config_class, observes = D4PGConfig, ("state", "pixels")
    config: D4PGConfig

    @staticmethod
    def preset(preset: str, task: str) -> Preset:
        if preset == "quick":
            own = {"agent.n_step": 3, "agent.noise_scale": 0.4, "agent.saturation_penalty": 0.01}
            return acme.QUICK_STATES | atoms_for(preset, task) | own
        own = {"seed_frames": 1000, "updates_per_step": 0.125}
        return presets.PAPER_STATES | atoms_for(preset, task) | own

    @staticmethod
    def pixel_preset(preset: str, task: str) -> Preset:
        return (acme.QUICK_PIXELS if preset == "quick" else acme.PAPER_PIXELS) | atoms_for(
            preset, task
        )

    def __init__(self, config: D4PGConfig, spec: Spec) -> None:
        super().__init__(config, spec)
        self.atoms = Atoms(config)

        def actor(features: Features) -> jax.Array:  # The action before its tanh: [B, A].
            x = trunk(features, config.trunk_size)
            return acme.layer_norm_mlp(x, config, spec.action_size, acme.NEAR_ZERO)

        def critic(features: Features, action: jax.Array) -> jax.Array:  # Logits: [B, atoms].
            x = trunk(features, config.trunk_size)
            return self.atoms.logits(acme.critic_head(x, action, config, config.atoms))

        self.encoder = make_encoder(config, spec)
        self.actor, self.critic = network(actor), network(critic)
        self.optimizer = acme.clipped_adam(config)

    def _actions(self, output: jax.Array, step: jax.Array) -> Noisy:
        return Noisy(jnp.tanh(output), self.config.noise_scale)

    def _expected(self, output: jax.Array) -> jax.Array:
        return self.atoms.mean(output)

    def update(
        self, state: State, batch: Batch, key: jax.Array, step: jax.Array
    ) -> tuple[State, Metrics]:
        transition = transition_of(batch, self.config, self.spec)
        transition = augmented(key, transition, self.config, self.spec)
        next_features = self.encoder.apply(state.target_encoder, transition.next_observation)
        # The actor goes first, so that both gradients are of the weights before either step.
        state, actor_metrics = self.update_actor(state, next_features)
        state, metrics = self.update_critic(state, transition, next_features)
        return self.update_target(state), metrics | actor_metrics

    def update_critic(
        self, state: State, transition: Transition, next_features: Features
    ) -> tuple[State, Metrics]:
        next_action = jnp.tanh(self.actor.apply(state.target_actor, next_features))
        next_logits = self.critic.apply(state.target_critic, next_features, next_action)
        target = self.atoms.target(transition, jax.nn.softmax(next_logits))

        def loss(encoder: Params, critic: Params) -> tuple[jax.Array, Metrics]:
            features = self.encoder.apply(encoder, transition.observation)
            logits = self.critic.apply(critic, features, transition.action)
            value = -(target * jax.nn.log_softmax(logits)).sum(axis=-1).mean()
            return value, self.atoms.metrics(value, logits, target, transition.reward)

        return fit(state, ["encoder", "critic"], loss, self.optimizer)

    def update_actor(self, state: State, features: Features) -> tuple[State, Metrics]:
        def total_q(action: jax.Array) -> jax.Array:
            return self.atoms.mean(self.critic.apply(state.critic, features, action)).sum()

        def loss(actor: Params) -> tuple[jax.Array, Metrics]:
            pre_tanh = self.actor.apply(actor, features)
            action = jnp.tanh(pre_tanh)
            dq_da = jax.grad(total_q)(jax.lax.stop_gradient(action))
            climb = jax.vmap(rlax().dpg_loss, (0, 0, None))
            value = climb(action, dq_da, self.config.max_action_gradient).mean()
            value += self.config.saturation_penalty * jnp.square(pre_tanh).mean()
            return value, {"actor_loss": value}

        return fit(state, ["actor"], loss, self.optimizer)
