"""The example rebuilds, from a sample, the memory that it acted with."""

import contextlib

import jax
import numpy as np
import pytest

import drqv2 as package
from drqv2.launch.assembly import bare_loop
from examples.onnx_policy import OnnxPolicy
from tests.support.agents import KEY
from tests.support.runs import table, train_on_states

AGENT = {"agent": "examples.recurrent:RecurrentTD3", "agent.memory_size": 4}


@pytest.mark.slow
def test_burn_in_gives_the_memory_of_acting_which_knows_no_velocity(tmp_path):
    settings = {"preset": "quick", "env.action_repeat": 200, "agent.steps": 2, "agent.burn_in": 4}
    config = package.make_config(AGENT | settings | {"seed_frames": 20_000, "eval_episodes": 0})
    with (
        bare_loop(config, tmp_path) as loop,
        contextlib.closing(package.environment_of(config)) as env,
    ):
        while loop.frame < 1000:  # One episode of five steps.
            loop.tick()
        sample = jax.tree.map(lambda x: x[0], loop.replay.take(1)["windows"])
        states = loop.replay._store.observations("state", np.arange(6))
        agent = package.make_agent(config, env.spec)
    state, carries = agent.init(KEY), [agent.initial_carry(1)]
    for seen in states * [1, 1, 1, 0, 0]:
        observation = {"state": np.float32(seen[None])}
        carries.append(
            agent.act(agent.policy_params(state), carries[-1], KEY, observation, 0, False)[1]
        )
    starts = np.asarray(sample.before.mask).sum(axis=1)
    assert set(starts) == set(range(5)) and (sample.first == (starts == 0)).all()
    rebuilt = agent.memories(state.encoder, sample)[:, 1]
    np.testing.assert_allclose(rebuilt, np.concatenate(carries)[starts + 2], atol=1e-5)


@pytest.mark.slow
def test_it_learns_from_another_agents_steps_and_exports(drqv2, tmp_path):
    data = train_on_states(tmp_path / "sac", "cartpole_swingup", {"eval_episodes": 0})
    changes = AGENT | {"dataset": data, "updates": 10, "log_every": 5, "eval_episodes": 0}
    run = train_on_states(tmp_path / "run", "cartpole_swingup", changes)
    assert float(table(run, "metrics")[-1]["critic_loss"]) > 0
    assert drqv2("export", f"--run_dir={run}", f"--output={tmp_path}/a.onnx")[0] == 0
    exported, policy = OnnxPolicy(tmp_path / "a.onnx"), package.load_policy(run)
    for state in np.float32(np.random.default_rng(0).normal(size=(4, 5))):
        np.testing.assert_allclose(exported({"state": state}), policy(state), atol=1e-4)
