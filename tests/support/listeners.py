"""Users' agents with draws of their own, whose metrics say what the replay gave them."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

import drqv2
import drqv2.agents


@dataclass(frozen=True)
class ListenerConfig(drqv2.AgentConfig):
    batch_size: int = 8
    fault: str = ""
    fault_after: int = 60


class Listener:
    """It records its action, and whether it chose that. A step's priority is 1 + |action|."""

    config_class, observes = ListenerConfig, ("state",)

    def __init__(self, config, spec):
        self.config, self.size = config, spec.action_size
        shared = drqv2.Prioritized(1, 1)
        self.draws = {
            "long": drqv2.Draw(4, 3, shared),
            "short": drqv2.Draw(config.batch_size, 1, shared),
        }

    @staticmethod
    def preset(preset, task):
        return {}

    def init(self, key):
        return {"updates": jnp.zeros((), jnp.int32), "sum": jnp.zeros(())}

    def policy_params(self, state):
        return state

    def initial_carry(self, count):
        return {"action": jnp.zeros((count, self.size)), "chosen": jnp.zeros(count, bool)}

    def act(self, params, carry, key, observations, step, explore):
        action = jnp.sin(params["sum"] + 9 * jax.random.normal(key, carry["action"].shape))
        return action, {"action": action, "chosen": jnp.ones_like(carry["chosen"])}

    def recorded(self, carry):
        return carry

    def learn(self, state, samples, key, step):
        long, short = samples["long"], samples["short"]
        chosen = long.extras["chosen"]
        wrong = long.extras["action"] != jnp.where(chosen[..., None], long.batch.action, 0)
        metrics = {
            "wrong": wrong.sum() * 1.0,
            "chosen": chosen.mean(),
            "weight": short.weight.mean(),
        }
        priorities = 1 + jnp.abs(short.batch.action[:, 0, 0])
        if (fault := self.config.fault) in ("nan", "inf", "-1"):
            due = state["updates"] == self.config.fault_after
            priorities = priorities.at[-1].set(jnp.where(due, float(fault), priorities[-1]))
        given = {
            "column": {"short": priorities[:, None]},
            "mean": {"short": priorities.mean()},
            "name": {"shrot": priorities},
            "none": {},
            "bare": priorities,
        }.get(fault, {"short": priorities})
        total = state["sum"] + (long.weight * long.batch.action[:, 0, 0]).sum()
        return {"updates": state["updates"] + 1, "sum": total}, metrics, given


class Forgetful(Listener):
    def recorded(self, carry):
        return {"action": carry["action"].sum()}


class Careless(drqv2.agents.SAC):
    def update_critic(self, state, views, target):
        return state, {}


class Bypassed(drqv2.agents.MRQ):
    def update(self, state, batch, key, step):
        return state, {}


class Unsaved(Listener):
    def __init__(self, config, spec):
        super().__init__(config, spec)
        self.draws["long"] = drqv2.Draw(4, 3, drqv2.Prioritized)


class Mute(drqv2.agents.SAC):
    def __init__(self, config, spec):
        super().__init__(config, spec)
        self.draws = {"batch": drqv2.Draw(4)}


class Composed(Listener):
    """It has SAC's settings, and reads none."""

    config_class = drqv2.agents.SACConfig

    def __init__(self, config, spec):
        self.batch_spec = drqv2.BatchSpec(4, 1)

    def update(self, state, batch, key, step):
        return state, {}
