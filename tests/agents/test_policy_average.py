import jax
import numpy as np
import pytest

import drqv2 as package
from drqv2.agents.parts.base import Agent
from drqv2.agents.registry import make_agent
from drqv2.runs.checkpoints import Checkpoints
from tests.support.runs import assert_same_run, final_state, signal_at


class Newest(Agent):
    """Its policy is whatever an update was last given as its batch."""

    config_class, observes, preset = package.AgentConfig, ("state",), staticmethod(lambda *_: {})

    def __init__(self, config, spec):
        self.batch_spec = package.BatchSpec(1, 1)

    def init(self, key):
        return {"weight": np.float32(100), "choice": np.int32(0)}

    def standardized(self, state, moments):
        return state | {"weight": np.float32(moments)}

    def policy_params(self, state):
        return state

    def act(self, params, carry, key, observations, step, explore):
        raise NotImplementedError

    def update(self, state, batch, key, step):
        return {"weight": np.float32(batch), "choice": np.int32(batch)}, {}


def test_it_is_the_plain_mean_at_first_and_then_forgets():
    config = package.make_config({"agent": f"{__name__}:Newest", "policy_average": 3})
    agent = make_agent(config, package.Spec({}, 1))
    state = agent.standardized(agent.init(jax.random.PRNGKey(0)), 50)
    policies = [agent.policy_params(state)]
    for value in (3, 5, 1, 9, 2):
        state, _ = agent.update(state, value, None, 0)
        policies.append(agent.policy_params(state))
    assert [policy["weight"] for policy in policies] == [50, 3, 4, 3, 5, 4]
    assert [policy["choice"] for policy in policies] == [0, 3, 5, 1, 9, 2]
    with pytest.raises(package.UserError, match="float32"):
        agent.starting_from({"weight": np.float16(1)})


def test_it_is_refused_with_resets():
    with pytest.raises(package.UserError, match="reset_every"):
        package.make_config({"agent": "sac", "policy_average": 3, "agent.reset_every": 100})


def train(folder, **changes):
    settings = {"agent": "td3_bc", "observation": "state", "run_dir": folder, "preset": "quick"}
    settings |= {"task": "counting", "eval_episodes": 0, "agent.hidden_size": 8}
    settings |= {} if "dataset" in changes else {"seed_frames": 20, "env.replay_on_resume": True}
    return package.train(package.make_config(settings | {"env.normalize": "running"} | changes))


def policy(folder):
    return Checkpoints(folder / "checkpoints").load_policy("latest").arrays


def same(first, second):
    return first.keys() == second.keys() and all(np.array_equal(first[n], second[n]) for n in first)


@pytest.mark.full
def test_it_changes_no_update_resumes_exactly_and_hands_on_the_average(tmp_path, monkeypatch):
    settings = {"frames": 100, "policy_average": 20}
    whole = train(tmp_path / "whole", **settings)
    with monkeypatch.context() as patch, pytest.raises(package.Preempted):
        signal_at(patch, 60)
        train(tmp_path / "parts", **settings)
    assert_same_run(whole, train(tmp_path / "parts", **settings))

    offline = {"dataset": whole, "updates": 30}
    plain, averaged = (train(tmp_path / str(n), **offline, policy_average=n) for n in (0, 20))
    learned = final_state(averaged)
    for name, array in final_state(plain).items():
        if name.startswith("agent/"):
            np.testing.assert_allclose(learned[f"agent/{name}"], array, atol=1e-6)
    assert not same(policy(plain), policy(averaged))

    for span in (0, 20):  # These end before their first update.
        start = {"init_from": averaged, "frames": 10, "seed_frames": 10, "policy_average": span}
        heir = policy(train(tmp_path / f"heir{span}", **start))
        jax.tree.map(
            lambda x, y: np.testing.assert_allclose(x, y, atol=1e-6), heir, policy(averaged)
        )
