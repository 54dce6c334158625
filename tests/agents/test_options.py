"""Prioritised replay, more critics and resets, in the agents that offer them."""

import re

import jax
import numpy as np
import pytest

import drqv2
from drqv2.agents import DrQV2, fit, transition_of
from drqv2.agents.parts.adapter import draws_of, learning_of
from tests.support.agents import KEY, SPECS, drawn_state, random_batch, small_agent
from tests.support.paths import ROOT

pytestmark = pytest.mark.slow


def equal(one, other):
    return all(jax.tree.leaves(jax.tree.map(np.array_equal, one, other)))


@pytest.mark.parametrize("name", ["drqv2", "sac", "td3", "ddpg"])
def test_weights_scale_each_samples_critic_loss_and_priorities_are_the_first_heads_errors(name):
    agent = small_agent(name, SPECS["state"], prioritized_replay=True, discount=0.0)
    state, batch, learn = drawn_state(agent), random_batch(agent), jax.jit(agent.learn)
    seen = transition_of(batch, agent.config, agent.spec).observation
    seen = agent.encoder.apply(state.encoder, seen) if hasattr(state, "encoder") else seen
    errors = (
        np.atleast_2d(agent.critic.apply(state.critic, seen, batch.action[:, 0]))
        - batch.reward[:, 0]
    )

    def learned(weight):
        return learn(state, {"batch": drqv2.Sample(batch, np.float32(weight), {}, 1.0)}, KEY, 0)

    weight = np.linspace(0, 1, 8)
    _, metrics, priorities = learned(weight)
    assert metrics["critic_loss"] == pytest.approx((weight * errors**2).mean(1).sum(), rel=1e-4)
    np.testing.assert_allclose(priorities["batch"], np.abs(errors[0]) + 1e-6, rtol=1e-4)
    plain, evenly = jax.jit(agent.update)(state, batch, KEY, 0), learned(np.ones(8))[:2]
    jax.tree.map(lambda *both: np.testing.assert_allclose(*both, 1e-4, 1e-6), plain, evenly)


@pytest.mark.parametrize("name", ["sac", "td3"])
def test_of_many_critics_a_target_takes_the_lesser_of_a_random_pair_and_the_actor_the_mean(name):
    changes = {"critics": 4, "discount": 1.0, "actor_every": 1, "learning_rate": 1e-9}
    agent = small_agent(name, **changes)
    state, batch, update = drawn_state(agent), random_batch(agent), jax.jit(agent.update)
    batch = batch._replace(reward=0 * batch.reward, discount=np.ones_like(batch.discount))
    for critic in (state.critic, state.target_critic):
        for value in range(4):
            critic[f"q{value + 1}_mlp2"] = {"w": np.zeros((32, 1), "f"), "b": np.float32([value])}
    state = state._replace(log_temperature=np.float32(-50)) if name == "sac" else state
    found = [update(state, batch, key, 0)[1] for key in jax.random.split(KEY, 1000)]
    shares = np.bincount([round(float(each["target_q"])) for each in found], minlength=4) / 1000
    np.testing.assert_allclose(shares, [3 / 6, 2 / 6, 1 / 6, 0], atol=0.06)
    assert float(found[0]["actor_loss"]) == pytest.approx(-1.5, abs=1e-4)


def test_the_flag_keeps_the_batches_that_a_subclass_asks_for():
    agent = small_agent("sac", prioritized_replay=True)
    agent.batch_spec = drqv2.BatchSpec(64, 8)
    draw = draws_of(agent).by_name["batch"]
    assert (draw.size, draw.steps) == (64, 8)


@pytest.mark.parametrize(("name", "changes"), [("sac", {}), ("td3", {"actor_every": 1})])
def test_every_critic_learns_and_a_reset_forgets_all_but_the_count(name, changes):
    agent = small_agent(name, critics=3, reset_every=2, **changes)
    batch, update = random_batch(agent), jax.jit(agent.update)
    one = drawn_state(agent)
    other = jax.tree.map(lambda x: x + 0.01 if x.dtype == np.float32 else x, one)
    first, metrics = update(one, batch, KEY, 0)
    assert "q3" in metrics and not equal(first.critic["q3_mlp2"], one.critic["q3_mlp2"])
    alike = []
    for _ in range(4):
        one, other = (update(state, batch, KEY, 0)[0] for state in (one, other))
        alike.append(equal(one, other))
    assert alike == [False, False, True, True] and one.updates == 4
    assert one.critic_optimizer[0].count == 2


def test_the_guides_own_loss_works_with_priorities_and_without():
    blocks = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/guides/sampling.md").read_text(), re.S
    )
    exec(blocks[0], names := {"jnp": jax.numpy, "fit": fit})
    kind = type("Absolute", (DrQV2,), {"update_critic": names["update_critic"]})
    found = {}
    for on in (False, True):
        agent = kind(small_agent("drqv2", prioritized_replay=on).config, SPECS["state"])
        samples = {"batch": drqv2.Sample(random_batch(agent), np.full(8, 0.5, "f"), {}, 1.0)}
        found[on] = jax.jit(learning_of(agent))(drawn_state(agent), samples, KEY, 0)[1:]
        assert "td_errors" not in found[on][0]
    assert found[True][0]["critic_loss"] == pytest.approx(found[False][0]["critic_loss"] / 2)
    assert found[False][1] == {} and (found[True][1]["batch"] > 0).sum() == 8
