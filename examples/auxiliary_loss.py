"""DrQ-v2, whose encoder also learns to predict the actions between two observations.

drqv2 train --agent=auxiliary_loss:InverseDrQV2 --preset=quick --agent.horizon=5
python auxiliary_loss.py [FRAMES]
"""

import sys
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax

import drqv2
from drqv2 import nn
from drqv2.agents import DrQV2, DrQV2Config, Wrapper, augmented, minimize


@dataclass(frozen=True)
class InverseConfig(DrQV2Config):
    horizon: int = drqv2.setting(4, "How many actions in a row are predicted.", minimum=1)
    inverse_learning_rate: float = drqv2.setting(1e-4, "Learning rate of the new loss.", above=0)


class InverseDrQV2(Wrapper):
    config_class, observes, preset = InverseConfig, ("pixels",), staticmethod(DrQV2.preset)
    inner_field = "drqv2"  # Where `init` puts DrQ-v2's state.

    def __init__(self, config, spec):
        super().__init__(DrQV2(config, spec))
        self.batch_spec = drqv2.BatchSpec(config.batch_size, max(config.horizon, config.n_step))
        self.optimizer = optax.adam(config.inverse_learning_rate)

        def head(features):  # Its batch is the windows' first observations, then their last ones.
            x = jnp.hstack(jnp.split(nn.trunk(features, config.trunk_size), 2))
            actions = nn.mlp(x, config.hidden_size, config.horizon * spec.action_size)
            return actions.reshape(len(x), config.horizon, -1)

        self.head = nn.network(head)

    def init(self, key):
        agent = self.inner.init(key)
        features = self.inner.encoder.apply(agent.encoder, self.spec.blank_observations(2))
        head_key = jax.random.fold_in(key, 2**31)  # One that DrQ-v2 has not derived from `key`.
        head = self.head.init(head_key, features)
        optimizer = self.optimizer.init((agent.encoder, head))
        return {"drqv2": agent, "head": head, "optimizer": optimizer}

    def update(self, state, batch, key, step):
        agent_key, shift_key = jax.random.split(key)
        agent, metrics = self.inner.update(state["drqv2"], batch, agent_key, step)

        # The new loss sees the two ends of each window, augmented together as one batch.
        window = batch.shortened(self.config.horizon)
        ends = window.observation_after(0), window.observation_after(window.mask.sum(axis=1))
        ends = jax.tree.map(lambda *both: jnp.concatenate(both), *ends)
        ends = augmented(shift_key, ends, self.config, self.spec)

        def loss(params):
            encoder, head = params
            predicted = self.head.apply(head, self.inner.encoder.apply(encoder, ends))
            error = jnp.square(predicted - window.action).mean(axis=-1).mean(where=window.mask)
            return error, {"inverse_loss": error}

        params = agent.encoder, state["head"]
        (encoder, head), optimizer, own = minimize(loss, params, self.optimizer, state["optimizer"])
        state = {"drqv2": agent._replace(encoder=encoder), "head": head, "optimizer": optimizer}
        return state, metrics | own


if __name__ == "__main__":
    settings = {"agent": "auxiliary_loss:InverseDrQV2", "preset": "quick"}
    drqv2.train(
        drqv2.make_config(settings | ({"frames": int(sys.argv[1])} if sys.argv[1:] else {}))
    )
