"""SAC's, TD3's and DDPG's losses against the papers' formulas in NumPy, and their exploration."""

import jax
import numpy as np
import pytest

from drqv2.sampling.draws import plain_samples
from drqv2.training.learner import Learner
from tests.support.agents import KEY, layers, random_batch, small_agent

NOISE = np.random.default_rng(1).normal(0, 2, (8, 3)).astype(np.float32)


def dense(params, name, x):
    return x @ np.float64(params[name]["w"]) + np.float64(params[name]["b"])


def head(params, x, name="mlp", joined=None):
    x = np.maximum(dense(params, f"{name}0", x), 0)
    x = x if joined is None else np.hstack([x, joined])
    return dense(params, f"{name}2", np.maximum(dense(params, f"{name}1", x), 0))


def both_q(params, state, action):
    return np.hstack([head(params, np.hstack([state, action]), f"q{i}_mlp") for i in (1, 2)]).T


class OneUpdate:
    """From weights that differ between every network and its target."""

    def __init__(self, name, monkeypatch, updates=None, **settings):
        agent, random = small_agent(name, **settings), np.random.default_rng(0)
        state = jax.jit(agent.init)(KEY)
        networks = {k: v for k, v in state._asdict().items() if isinstance(v, dict)}
        drawn = jax.tree.map(lambda x: np.float32(random.normal(0, 0.25, x.shape)), networks)
        self.before = state._replace(**drawn, **({"updates": updates} if updates else {}))
        batch = random_batch(agent)
        self.state, self.next_state = np.float64(batch.frames["state"]).swapaxes(0, 1)
        self.action, self.reward = batch.action[:, 0], batch.reward[:, 0]
        self.discount = 0.99 * batch.discount[:, 0]
        monkeypatch.setattr(jax.random, "normal", lambda *_: NOISE)
        self.after, self.metrics = jax.jit(agent.update)(self.before, batch, KEY, 0)

    def assert_target_moved(self, network, rate):
        old, new = (
            layers({"": getattr(s, f"target_{network}")}) for s in (self.before, self.after)
        )
        for name, online in layers({"": getattr(self.after, network)}).items():
            np.testing.assert_allclose(
                new[name] - old[name], rate * (online - old[name]), atol=2e-7
            )


@pytest.mark.parametrize("updates", [0, 1])
def test_sac(monkeypatch, updates):
    step = OneUpdate("sac", monkeypatch, updates)

    def sample(state):
        mean, raw = np.split(head(step.before.actor, state), 2, axis=1)
        std = np.exp(-5 + 3.5 * (np.tanh(raw) + 1))
        x = mean + std * NOISE
        gaussian = np.exp(-((x - mean) ** 2) / (2 * std**2)) / (std * np.sqrt(2 * np.pi))
        return np.tanh(x), np.log(gaussian * np.cosh(x) ** 2).sum(axis=1)

    action, log_prob = sample(step.next_state)
    value = both_q(step.before.target_critic, step.next_state, action).min(axis=0) - 0.1 * log_prob
    errors = (
        both_q(step.before.critic, step.state, step.action) - step.reward - step.discount * value
    )
    action, log_prob = sample(step.state)
    q = both_q(step.after.critic, step.state, action).min(axis=0)
    expected = {
        "critic_loss": np.mean(errors[0] ** 2) + np.mean(errors[1] ** 2),
        "actor_loss": np.mean(0.1 * log_prob - q),
        "temperature_loss": np.mean(0.1 * (3 - log_prob)),
    }
    assert {name: float(step.metrics[name]) for name in expected} == pytest.approx(expected, 1e-4)
    step.assert_target_moved("critic", 0 if updates else 0.005)


@pytest.mark.parametrize("updates", [0, 1])
def test_td3(monkeypatch, updates):
    step = OneUpdate("td3", monkeypatch, updates)
    action = np.tanh(head(step.before.target_actor, step.next_state))
    action = action + np.clip(0.2 * NOISE, -0.5, 0.5)
    assert np.abs(action).max() > 1 and np.abs(0.2 * NOISE).max() > 0.5  # Both clips matter.
    value = both_q(step.before.target_critic, step.next_state, action.clip(-1, 1)).min(axis=0)
    errors = (
        both_q(step.before.critic, step.state, step.action) - step.reward - step.discount * value
    )
    assert step.metrics["critic_loss"] == pytest.approx(2 * np.mean(errors**2), rel=1e-4)

    actor_loss, measured = step.metrics["actor_loss"]
    assert measured == updates
    if measured:
        q = both_q(step.after.critic, step.state, np.tanh(head(step.before.actor, step.state)))
        assert actor_loss == pytest.approx(-q[0].mean(), rel=1e-4)
    else:
        np.testing.assert_equal(jax.device_get(step.after.actor), step.before.actor)
    for network in ("actor", "critic"):
        step.assert_target_moved(network, 0.005 * updates)


def test_ddpg(monkeypatch):
    step = OneUpdate("ddpg", monkeypatch, second_hidden_size=16)

    def q(critic, state, action):
        return head(critic, state, joined=action)[:, 0]

    action = np.tanh(head(step.before.target_actor, step.next_state))
    target = step.reward + step.discount * q(step.before.target_critic, step.next_state, action)
    errors = q(step.before.critic, step.state, step.action) - target
    value = q(step.after.critic, step.state, np.tanh(head(step.before.actor, step.state)))
    assert step.metrics["critic_loss"] == pytest.approx(np.mean(errors**2), rel=1e-4)
    assert step.metrics["actor_loss"] == pytest.approx(-value.mean(), rel=1e-4)
    # Adam's first moment shows the gradient, and its first step is the learning rate.
    gradient = 2 * errors.mean() + 1e-2 * step.before.critic["mlp2"]["b"]
    moment = step.after.critic_optimizer[1][0].mu["mlp2"]["b"]
    np.testing.assert_allclose(moment, 0.1 * gradient, rtol=1e-4)
    for network, rate in (("actor", 1e-4), ("critic", 1e-3)):
        old, new = (getattr(state, network)["mlp2"]["b"] for state in (step.before, step.after))
        np.testing.assert_allclose(np.abs(new - old), rate, rtol=1e-2)
        step.assert_target_moved(network, 0.001)


@pytest.mark.slow
def test_ddpg_and_td3_start_uniform_within_their_papers_bounds():
    for name, last in (("ddpg", 3e-3), ("td3", None)):
        state = jax.jit(small_agent(name, hidden_size=256).init)(KEY)
        for layer, weights in layers(state._asdict()).items():
            if layer.endswith("/w"):
                bound = last if last and "mlp2" in layer else len(weights) ** -0.5
                assert 0.9 * bound < np.abs(weights).max() <= bound, layer


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings", "deviation", "correlation"),
    [
        ("td3", {}, 0.1, 0),
        ("ddpg", {"noise": "gaussian"}, 0.2, 0),
        ("ddpg", {"noise_scale": 0.1}, 0.1 / np.sqrt(1 - 0.85**2), 0.85),
    ],
)
def test_the_noise_has_its_scale_and_its_memory(name, settings, deviation, correlation):
    agent = small_agent(name, **settings)
    params = jax.tree.map(np.zeros_like, agent.policy_params(jax.jit(agent.init)(KEY)))
    observations, carry, actions = (
        agent.spec.blank_observations(3000),
        agent.initial_carry(3000),
        [],
    )
    act = jax.jit(agent.act, static_argnums=5)
    for key in jax.random.split(KEY, 30):
        action, carry = act(params, carry, key, observations, 0, True)
        actions.append(action.ravel())
    assert actions[-1].std() == pytest.approx(deviation, rel=0.03)
    assert np.corrcoef(actions[-2:])[0, 1] == pytest.approx(correlation, abs=0.04)
    assert not act(params, carry, KEY, observations, 0, False)[0].any()


@pytest.mark.full
def test_a_delayed_loss_is_averaged_over_the_updates_that_measured_it():
    agent = small_agent("td3", learning_rate=1e-9)
    learner, batch = Learner(agent, agent.spec, seed=1), random_batch(agent)
    loss = agent.update_actor(learner.state, batch.observation_after(0))[1]["actor_loss"]
    batches = plain_samples(jax.tree.map(lambda array: array[None], batch))
    learner.update(batches, step=0)
    assert "actor_loss" in set(learner.metric_names) - learner.metric_means().keys()
    for _ in range(4):
        learner.update(batches, step=0)
        learner.reset_metrics(*learner.metric_sums())  # As a resume does.
        assert learner.metric_means()["actor_loss"] == pytest.approx(float(loss), rel=1e-4)
