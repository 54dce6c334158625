import jax
import numpy as np
import pytest

import drqv2
from drqv2.agents import CQL, Wrapper
from drqv2.agents.custom import check_wrappers
from tests.support.agents import KEY, SPECS, drawn_state, random_batch, small_agent

MOMENTS = {"state": (np.full(5, 2.0), np.full(5, 3.0))}


class Hiding(Wrapper):
    def init(self, key):
        return {"agent": self.inner.init(key), "mine": 0.0}


class Holding(Hiding):
    inner_field = "agent"


@pytest.mark.parametrize("kind", [Wrapper, Holding])
def test_it_passes_on_learning_acting_and_a_datasets_moments(kind):
    agent = small_agent("td3_bc")
    wrapper, state, batch = kind(agent), drawn_state(agent), random_batch(agent)

    def story(agent, state):
        state, metrics = agent.update(agent.standardized(state, MOMENTS), batch, KEY, 0)
        params, carry = agent.policy_params(state), agent.initial_carry(8)
        return params, metrics, agent.act(params, carry, KEY, batch.observation_after(0), 0, True)

    held = {"agent": state, "mine": 0.0} if kind is Holding else state
    wanted, found = jax.jit(lambda: (story(agent, state), story(wrapper, held)))()
    jax.tree.map(np.testing.assert_array_equal, found, wanted)
    assert (wrapper.config, wrapper.spec) == (agent.config, agent.spec)
    assert wrapper.offline and found[0]["mean"]["state"][0] == 2


@pytest.mark.parametrize("kind", [Wrapper, Holding])
def test_it_passes_on_pictures(kind):
    wrapper, seen = kind(small_agent("sac_ae")), SPECS["pixels"].blank_observations(2)
    assert len(jax.eval_shape(lambda: wrapper.pictures(wrapper.init(KEY), seen))) == 1


def test_a_wrapper_must_say_where_its_state_holds_the_inner_one():
    check_wrappers(Wrapper(Holding(small_agent("td3"))))
    with pytest.raises(drqv2.UserError, match="Hiding has a state of its own"):
        check_wrappers(Wrapper(Hiding(small_agent("td3"))))
    with pytest.raises(drqv2.UserError, match=r"inner_field of Holding.*Choose from: inner"):
        Holding(small_agent("td3")).policy_params({"inner": None})


def test_an_agent_that_is_a_wrapper_inside_can_be_extended_like_any_other():
    class Restarted(CQL):
        def init(self, key):
            return super().init(KEY)

    agent = Restarted(CQL.config_class(), SPECS["state"])
    assert "actor" in agent.policy_params(jax.eval_shape(agent.init, KEY))
