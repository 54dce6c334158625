"""Each step of each agent changes every layer that it should, and no other."""

import re

import jax
import numpy as np
import pytest

from tests.support.agents import KEY, OFFLINE, SPECS, layers, random_batch, small_agent


def weights(state):
    networks = {k: v for k, v in state._asdict().items() if k not in ("mean", "scale")}
    found = layers(networks) | (weights(state.sac) if hasattr(state, "sac") else {})
    if hasattr(state, "log_temperature"):
        found["temperature"] = np.array(state.log_temperature)
    return found


def soft_steps(sac, transition):
    return {
        "encoder|critic": lambda s: sac.update_critic(
            s, [transition], sac.soft_target(s, transition, KEY)
        )[0],
        "actor": lambda s: sac.update_actor(s, transition.observation, KEY)[0],
        "temperature": lambda s: sac.update_temperature(s, 1.0)[0],
        "target_": sac.update_target,
    }


def offline_steps(name, agent, transition):
    observation, action, numbers = transition[:3]  # Any numbers will do for Q or the advantage.
    if name == "bc":
        return {"encoder|actor": lambda s: agent.update_actor(s, observation, action, KEY, 0.1)[0]}
    own = getattr(agent, "inner", agent)
    if name == "td3_bc" and not agent.spec.images:  # Its other steps are TD3's or DrQ-v2's.
        return {"actor": lambda s: own.update_cloning_actor(s, transition)[0]}
    if name == "cql" and not agent.spec.images:
        return {
            "critic": lambda s: own.update_critic(s, transition, KEY)[0],
            "actor": lambda s: own.update_actor(s, s.critic, transition, KEY)[0],
            "temperature": lambda s: own.update_temperature(s, observation, KEY)[0],
            "target_": own.update_target,
        }
    if name == "cql":
        return {"encoder|critic": lambda s: own.update_critic(s, transition, KEY, 0.1)[0]}

    def features(state):
        return own.encoder.apply(state.encoder, observation)

    if name == "td3_bc":
        return {"actor": lambda s: own.update_cloning_actor(s, features(s), action, KEY, 0.1)[0]}
    key = [] if name == "iql" else [KEY]
    value = {"value": lambda s: own.update_value(s, features(s), numbers)[0]}
    return (value if name == "iql" else {}) | {
        "encoder|critic": lambda s: own.update_critic(s, transition, *key)[0],
        "actor": lambda s: own.update_actor(s, features(s), action, numbers)[0],
        "target_": own.update_target,
    }


def steps_of(name, agent, transition):
    """By a pattern for the layers that each may move."""
    observation = transition.observation
    if name in OFFLINE:
        return offline_steps(name, agent, transition)
    if name in ("sac", "drq"):
        return soft_steps(agent, transition)
    if name == "sac_ae":
        inner = soft_steps(agent.sac, transition) | {"target_": agent.update_target}
        steps = {k: lambda s, f=f: s._replace(sac=f(s.sac)) for k, f in inner.items()}
        moved = "encoder|critic/trunk|critic/norm|decoder"
        return steps | {moved: lambda s: agent.update_autoencoder(s, observation, KEY)[0]}
    if name == "drqv2":
        return {
            "encoder|critic": lambda s: agent.update_critic(s, transition, KEY, 0.1)[0],
            "actor": lambda s: agent.update_actor(
                s, agent.encoder.apply(s.encoder, observation), KEY, 0.1
            )[0],
            "target_": agent.update_target,
        }
    key = [KEY] if name == "td3" else []
    return {
        "critic": lambda s: agent.update_critic(s, transition, *key)[0],
        "actor": lambda s: agent.update_actor(s, observation)[0],
        "target_": agent.update_target,
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "observation"),
    [
        (name, "pixels")
        for name in ("drqv2", "drq", "sac_ae", "bc", "td3_bc", "cql", "iql", "awac", "crr")
    ]
    + [(name, "state") for name in ("sac", "td3", "ddpg", "td3_bc", "cql")],
)
def test_each_step_moves_its_own_layers_alone(name, observation):
    agent, random = small_agent(name, SPECS[observation]), np.random.default_rng(0)
    transition = random_batch(agent).n_step_transition(0.99)

    def fill(like):  # Adam's moments must not be negative, so only the weights are drawn.
        if isinstance(like, dict):
            return jax.tree.map(lambda x: np.float32(random.normal(0, 0.1, x.shape)), like)
        if hasattr(like, "actor") or hasattr(like, "sac"):
            return type(like)(*map(fill, like))
        return jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), like)

    state = fill(jax.eval_shape(agent.init, KEY))
    before = weights(state)
    for pattern, step in steps_of(name, agent, transition).items():
        after = weights(jax.jit(step)(state))
        moved = {layer for layer in before if not np.array_equal(before[layer], after[layer])}
        assert moved and moved == {layer for layer in before if re.match(pattern, layer)}
