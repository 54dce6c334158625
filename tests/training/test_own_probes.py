"""An agent's whole state in a notebook or a callback, and a policy from a loop of one's own."""

import contextlib
import json

import jax
import numpy as np
import onnxruntime
import pytest

import drqv2 as package
from drqv2.runs.checkpoints import named_leaves
from tests.support.agents import KEY
from tests.support.runs import TINY, contents, final_state


def test_a_loaded_agent_and_a_callback_have_the_state_of_the_checkpoint(tmp_path):
    seen, events = {}, []

    def probe(event):
        events.append(event)
        if event.log == "eval":
            seen[event.frame] = event.agent, event.state

    package.train(package.make_config(TINY | {"run_dir": tmp_path}), [probe])
    agent, state = package.load_agent(tmp_path)
    stored = {k: x for k, x in final_state(tmp_path).items() if k.startswith("agent/")}
    for found in (state, seen[400][1]):
        np.testing.assert_equal(jax.device_get(named_leaves({"agent": found})), stored)
    assert type(agent) is type(seen[400][0]) and agent.config == seen[400][0].config
    assert (seen[200][1].actor["mlp0"]["w"] != state.actor["mlp0"]["w"]).any()  # Still readable.
    batch = package.StoreReader(tmp_path, batch_size=4).sample(0)
    assert agent.critic_values(state, batch.observation_after(0), batch.action[:, 0]).shape == (4,)
    with pytest.raises(package.UserError, match="inside the callback"):
        _ = next(event for event in events if event.log == "train").state


def test_a_policy_alone_has_no_state_to_load():
    with pytest.raises(package.UserError, match="load_policy"):
        package.load_agent("pretrained:walker_states")


@pytest.fixture
def own():
    settings = {"agent": "td3", "task": "counting", "env.normalize": "running"}
    config = package.make_config(settings | {"agent.hidden_size": 8})
    with contextlib.closing(package.environment_of(config)) as env:
        agent = package.make_agent(config, env.spec)
        return config, env.spec, agent, agent.policy_params(agent.init(KEY))


def test_a_policy_of_ones_own_loop_is_loaded_scored_and_exported(own, drqv2, tmp_path):
    config, spec, agent, params = own
    package.save_policy(tmp_path, config, spec, jax.tree.map(lambda x: 2 * x, params), 10)
    package.save_policy(tmp_path, config, spec, params, 20)
    seen = np.float32([0.3, 0.6])
    wanted = agent.act(params, (), KEY, {"state": seen[None]}, 0, False)[0][0]
    np.testing.assert_allclose(package.load_policy(tmp_path)(seen), wanted, atol=1e-6)
    assert not np.allclose(package.load_policy(tmp_path, 10)(seen), wanted)
    status, out, err = drqv2("evaluate", f"--run_dir={tmp_path}", "--episodes=2", "--json")
    assert (status, err) == (0, "") and json.loads(out)["mean_return"] > 0
    assert drqv2("export", f"--run_dir={tmp_path}", f"--output={tmp_path}/p.onnx")[0] == 0
    session = onnxruntime.InferenceSession(tmp_path / "p.onnx")
    inputs = {x.name: np.zeros(x.shape, np.int32) for x in session.get_inputs()}
    action = session.run(["action"], inputs | {"state": seen})[0]
    np.testing.assert_allclose(action.ravel(), wanted, atol=1e-5)


def test_saving_a_policy_spoils_nothing(own, tiny_run, refused, tmp_path):
    config, spec, agent, params = own
    package.save_policy(tmp_path, config, spec, params, 10)
    before = contents(tmp_path) | contents(tiny_run)
    for said, arguments in {
        "policy_params": (tmp_path, config, spec, agent.init(KEY), 20),
        f"{tmp_path} holds a run.*seed": (tmp_path, config.updated({"seed": 9}), spec, params, 20),
        "action repeat": (tmp_path, config.updated({"env.action_repeat": 3}), spec, params, 20),
        "frame must be": (tmp_path, config, spec, params, 0),
        "still be read as the latest": (tmp_path, config, spec, params, 9),
        "NaN": (tmp_path, config, spec, jax.tree.map(lambda x: x * np.nan, params), 20),
        "is a run of": (tiny_run, config, spec, params, 20),
    }.items():
        with pytest.raises(package.UserError, match=said):
            package.save_policy(*arguments)
    assert "state files" in refused("train", f"--run_dir={tmp_path}")
    assert contents(tmp_path) | contents(tiny_run) == before
