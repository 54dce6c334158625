"""TD3 with a memory, on a cartpole whose velocities it cannot see.

drqv2 train --agent=examples.recurrent:RecurrentTD3 --preset=quick --task=cartpole_swingup

It stores no memory. An update rebuilds one from the steps before each window, so any data serves.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import optax

import drqv2
from drqv2 import nn
from drqv2.agents import TD3, ActorCriticConfig, fit


@dataclass(frozen=True)
class RecurrentConfig(ActorCriticConfig):
    batch_size: int = 32
    learning_rate: float = 1e-3
    discount: float = 0.98
    target_rate: float = 0.02
    hidden_size: int = 128
    sees: str = drqv2.setting("position", "The parts of the state that it sees, joined by +.")
    memory: bool = drqv2.setting(True, "Without, it forgets all in every step.")
    memory_size: int = drqv2.setting(64, "Width of the GRU.", minimum=1)
    steps: int = drqv2.setting(6, "The steps of a window, each of which it learns from.", minimum=1)
    burn_in: int = drqv2.setting(6, "The steps before, which only fill the memory.", minimum=1)
    noise_scale: float = drqv2.setting(0.3, "The exploration noise's deviation.", minimum=0)


class State(NamedTuple):
    encoder: Any
    actor: Any
    critic: Any
    target_critic: Any
    critic_optimizer: Any  # For the encoder too.
    actor_optimizer: Any


class RecurrentTD3:
    config_class, observes = RecurrentConfig, ("state",)

    @staticmethod
    def preset(preset, task):
        run = {name: x for name, x in TD3.preset(preset, task).items() if "agent." not in name}
        return run | {"frames": 200_000} if preset == "quick" else run

    def __init__(self, config, spec):
        self.config, self.spec, names = config, spec, config.sees.split("+")
        if not spec.parts.keys() >= set(names):
            raise drqv2.UserError(f"Choose agent.sees from the parts {', '.join(spec.parts)}.")

        def encoder(memory, observation):  # What it knows now, and its next memory.
            seen = jnp.concatenate([spec.parts[name].of(observation) for name in names], -1)
            # The memory ends with the last observation, so that small changes stand out.
            hidden, last = jnp.split(memory * config.memory, [config.memory_size], -1)
            change = 10 * (seen - last) * (jnp.abs(memory).sum(-1, keepdims=True) > 0)
            inputs = jnp.concatenate([seen, change * config.memory], -1)
            _, hidden = hk.GRU(config.memory_size)(inputs, hidden)
            return jnp.concatenate([hidden, seen], -1)

        self.encoder = nn.network(encoder)
        self.actor = nn.network(lambda x: nn.mlp(x, config.hidden_size, spec.action_size, True))
        self.critic = nn.network(lambda x, action: nn.twin_q(x, action, config.hidden_size, True))
        self.optimizer = optax.adam(config.learning_rate)
        self.draws = {
            "windows": drqv2.Draw(config.batch_size, config.steps, burn_in=config.burn_in)
        }
        seen = spec.blank_observations(1)
        self.size = config.memory_size + sum(spec.parts[name].of(seen).size for name in names)

    def init(self, key):
        keys, memory = jax.random.split(key, 3), self.initial_carry(1)
        encoder = self.encoder.init(keys[0], memory, self.spec.blank_observations(1))
        actor = self.actor.init(keys[1], memory)
        critic = self.critic.init(keys[2], memory, jnp.zeros((1, self.spec.action_size)))
        optimizers = self.optimizer.init((encoder, critic)), self.optimizer.init(actor)
        return State(encoder, actor, critic, jax.tree.map(jnp.copy, critic), *optimizers)

    def policy_params(self, state):
        return {"encoder": state.encoder, "actor": state.actor}

    def initial_carry(self, count):
        return jnp.zeros((count, self.size))

    def act(self, params, carry, key, observations, step, explore):
        memory = self.encoder.apply(params["encoder"], carry, observations)
        action = jnp.tanh(self.actor.apply(params["actor"], memory))
        if explore:
            action = nn.noisy_action(key, action, self.config.noise_scale, 2.0)
        return action, memory

    def memories(self, encoder, sample):
        """After each of a window's observations: [B, steps + 1, size]."""
        before, memory = sample.before, self.initial_carry(len(sample.first))
        for t in range(self.config.burn_in):  # The mask keeps it blank until the episode begins.
            after = self.encoder.apply(encoder, memory, before.observation_after(t))
            memory = jax.lax.stop_gradient(jnp.where(before.mask[:, t, None], after, memory))
        memories = [memory]
        for t in range(self.config.steps + 1):
            seen = sample.batch.observation_after(t)
            memories.append(self.encoder.apply(encoder, memories[-1], seen))
        return jnp.stack(memories[1:], axis=1)

    def learn(self, state, samples, key, step):
        config, sample = self.config, samples["windows"]
        batch = sample.batch
        action, reward, discount, real = (x.reshape(-1, *x.shape[2:]) for x in batch[1:])

        def critic_loss(encoder, critic):
            memories = self.memories(encoder, sample)
            now, later = (x.reshape(len(real), -1) for x in (memories[:, :-1], memories[:, 1:]))
            next_action = nn.noisy_action(
                key, jnp.tanh(self.actor.apply(state.actor, later)), 0.2, 0.5
            )
            next_q = self.critic.apply(state.target_critic, later, next_action).min(axis=0)
            target = reward / self.spec.action_repeat + config.discount * discount * next_q
            errors = self.critic.apply(critic, now, action) - jax.lax.stop_gradient(target)
            error = jnp.square(errors).sum(axis=0).mean(where=real)
            return error, (now, {"critic_loss": error})

        state, (now, metrics) = fit(state, ["encoder", "critic"], critic_loss, self.optimizer)

        def actor_loss(actor):
            pre_tanh = self.actor.apply(actor, now)
            q = self.critic.apply(state.critic, now, jnp.tanh(pre_tanh))[0]
            value = -q.mean(where=real) + 0.01 * jnp.square(pre_tanh).mean()
            return value, {"actor_loss": value}

        state, actor_metrics = fit(state, ["actor"], actor_loss, self.optimizer)
        target = optax.incremental_update(state.critic, state.target_critic, config.target_rate)
        return state._replace(target_critic=target), metrics | actor_metrics, {}
