"""Defaults that must suit each other, and any task."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import drqv2
from drqv2.agents.offline.td3_bc import FromPixels
from drqv2.agents.parts.categorical import Atoms
from drqv2.batch import Transition


@pytest.mark.parametrize("agent", ["d4pg", "dmpo", "gail+d4pg"])
@pytest.mark.parametrize("preset", ["quick", "paper"])
@pytest.mark.parametrize("reward", [-16.0, 0.01, 300.0])
def test_the_atoms_span_the_returns_of_a_users_task(agent, preset, reward):
    config = drqv2.make_config({"agent": agent, "preset": preset, "task": "Pendulum-v1"}).agent
    atoms = Atoms(config)
    step = Transition(None, None, jnp.array([reward]), jnp.array([0.99]), None)
    first = jax.nn.softmax(atoms.logits(jnp.zeros((1, config.atoms))))
    last = jax.lax.fori_loop(0, 1000, lambda _, shares: atoms.target(step, shares), first)
    assert (last @ atoms.values).item() == pytest.approx(100 * reward, rel=0.03)
    assert (first @ jnp.abs(atoms.values)).item() < 2


@pytest.mark.parametrize("observation", ["state", "pixels"])
@pytest.mark.parametrize("preset", ["quick", "paper"])
def test_iqls_rate_decays_over_the_updates_that_it_makes(observation, preset):
    config = drqv2.make_config({"agent": "iql", "preset": preset, "observation": observation})
    assert config.agent.decay_updates == config.updates


@pytest.mark.parametrize(("sign", "share"), [(1, 0.75), (-1, 0)])
def test_td3_bcs_encoder_clones_only_as_far_as_the_actions_are_explained(sign, share):
    settings = {"agent": "td3_bc", "preset": "quick", "observation": "pixels"}
    agent = SimpleNamespace(
        config=drqv2.make_config(settings).agent, actor=SimpleNamespace(apply=lambda _, x: x)
    )
    stored = np.float32([[-0.8], [0.8]])
    error = np.square(sign * stored / 2 - stored).mean()
    loss = FromPixels.encoders_cloning_loss(agent, None, np.arctanh(sign * stored / 2), stored)
    assert loss == pytest.approx(10 * share * error, rel=1e-4)
