"""D4PG, MPO, DMPO, MO-MPO, SVG(0) and IMPALA, against losses that are worked out in NumPy."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax, logsumexp, softmax
from scipy.stats import norm

import drqv2
from drqv2.agents.online import mpo
from drqv2.agents.online.impala import vtrace
from drqv2.agents.registry import make_agent
from drqv2.nn.distributions import Gaussian
from drqv2.specs import OBJECTIVES, Spec
from tests.support.agents import KEY, SPECS, descend, drawn_state, random_samples, small_agent

ATOMS = {"atoms": 7, "min_return": -1.0, "max_return": 2.0}
VALUES = np.linspace(-1, 2, 7)
NOISE = np.random.default_rng(5).normal(size=10_000).astype(np.float32)


@pytest.fixture(autouse=True)
def known_noise(monkeypatch):
    monkeypatch.setattr(jax.random, "normal", lambda _, shape, *__: noise(*shape))


def noise(*shape):
    return np.resize(NOISE, shape)


def network(params, *inputs):
    x = np.concatenate(np.broadcast_arrays(*[x[..., :1] for x in inputs]), -1)[..., :0]
    x = np.concatenate([np.broadcast_to(i, (*x.shape[:-1], i.shape[-1])) for i in inputs], -1)
    for layer in range(4):
        x = x.astype(float) @ params[f"mlp{layer}"]["w"] + params[f"mlp{layer}"]["b"]
        if layer == 0:
            x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
            x = np.tanh(x * params["mlp0_norm"]["scale"] + params["mlp0_norm"]["offset"])
        elif layer < 3:
            x = np.where(x > 0, x, np.expm1(x))
    return x


def critic(params, states, actions):
    return network(params, states, np.clip(actions, -1, 1))


def gaussian(params, states, first_std):
    mean, raw = np.split(network(params, states), 2, -1)
    return mean, first_std * np.logaddexp(raw, 0) / math.log(2) + 1e-6


def ends_of(batch, rewards=None):
    """The first and last states, the n-step reward and the discount, step by step."""
    rewards = batch.reward[..., None] if rewards is None else rewards
    total, weight = np.zeros(rewards[:, 0].shape), np.ones(len(rewards))
    for t, real in enumerate(batch.mask.T):
        total += (real * weight)[:, None] * rewards[:, t]
        weight *= np.where(real, 0.99 * batch.discount[:, t], 1)
    return batch.frames["state"][:, 0], batch.frames["state"][:, -1], total, weight


def projected(probabilities, reward, discount):
    target = np.zeros_like(probabilities)
    for row, atom in np.ndindex(target.shape):
        place = (np.clip(reward[row, 0] + discount[row] * VALUES[atom], -1, 2) + 1) / 0.5
        below = min(int(place), 5)
        target[row, below : below + 2] += probabilities[row, atom] * np.array(
            [below + 1 - place, place - below]
        )
    return target


def test_d4pg_projects_its_target_and_climbs_a_clipped_slope_at_the_next_states():
    agent = small_agent("d4pg", max_action_gradient=0.07, **ATOMS)
    state, batch = drawn_state(agent), random_samples(agent)
    metrics = jax.jit(agent.update)(state, batch, KEY, 0)[1]
    first, last, reward, discount = ends_of(batch)
    logits = critic(state.target_critic, last, np.tanh(network(state.target_actor, last)))
    target = projected(softmax(logits, -1), reward, discount)
    losses = -(target * log_softmax(critic(state.critic, first, batch.action[:, 0]), -1)).sum(-1)
    assert metrics["critic_loss"] == pytest.approx(losses.mean(), rel=1e-4)

    action = np.tanh(network(state.actor, last))
    q = [softmax(critic(state.critic, last, action + d), -1) @ VALUES for d in 1e-6 * np.eye(4, 3)]
    slopes = np.linalg.norm((np.array(q[:3]) - q[3]) / 1e-6, axis=0)
    assert slopes.min() < 0.07 < slopes.max()
    wanted = 0.5 * np.square(np.minimum(slopes, 0.07)).mean() / 3
    assert metrics["actor_loss"] == pytest.approx(wanted, rel=1e-3)


def test_targets_are_copied_on_schedule_and_are_what_acts():
    agent = small_agent("d4pg", target_every=2)
    states, update = [drawn_state(agent)], jax.jit(agent.update)
    for _ in range(2):
        states.append(update(states[-1], random_samples(agent), KEY, 0)[0])
    acting = [agent.policy_params(state)["actor"]["mlp0"]["w"] for state in states]
    np.testing.assert_array_equal(acting[0], acting[1])
    np.testing.assert_array_equal(acting[2], states[2].actor["mlp0"]["w"])
    np.testing.assert_array_equal(*(x["mlp0"]["w"] for x in (states[2].critic, states[2][5])))


def fitting_loss(state, last, actions, weights):
    """Every raw dual is 0 in a drawn state."""
    old, new = (gaussian(params, last, 0.5) for params in (state.target_actor, state.actor))
    total = 0
    for mean, std in ((new[0], old[1]), (old[0], new[1])):
        total -= (weights * norm.logpdf(actions, mean, std).sum(-1)).sum(0).mean()
        kl = np.log(std / old[1]) + (old[1] ** 2 + (old[0] - mean) ** 2) / (2 * std**2) - 0.5
        total += math.log(2) * kl.mean(0).sum()
    return total


@pytest.mark.parametrize("name", ["mpo", "dmpo", "mo_mpo"])
def test_mpos_family_fits_its_policy_to_each_scores_own_softmax(name):
    own = {"dmpo": ATOMS, "mo_mpo": {"objective_bounds": "0.1+0+0.2", "effort_bound": 0.3}}
    spec = Spec(SPECS["state"].observation, 3, objectives=3)
    agent = small_agent(name, spec, sampled_actions=6, **own.get(name, {}))
    state, given = drawn_state(agent), random_samples(agent)
    batch, rewards = given, None
    if name == "mo_mpo":
        batch, rewards = given["batch"].batch, given["batch"].extras[OBJECTIVES]
    step = agent.learn if name == "mo_mpo" else agent.update
    after, metrics, *_ = jax.jit(step)(state, given, KEY, 0)

    first, last, reward, discount = ends_of(batch, rewards)
    mean, std = gaussian(state.target_actor, last, 0.5)
    actions = mean + std * noise(6, 8, 3)
    q, stored = critic(state.target_critic, last, actions), critic(state[2], first, batch[1][:, 0])
    if name == "dmpo":
        target = projected(softmax(q, -1).mean(0), reward, discount)
        wanted, q = -(target * log_softmax(stored, -1)).sum(-1), softmax(q, -1) @ VALUES[:, None]
    else:
        wanted = 0.5 * np.square(reward + discount[:, None] * q.mean(0) - stored)
    assert metrics["critic_loss"] == pytest.approx(wanted.mean(), rel=1e-4)

    outside = np.linalg.norm(np.maximum(np.abs(actions) - 1, 0), axis=-1)
    scores, bounds = [q[..., 0], -outside], [0.1, 1e-3]
    if name == "mo_mpo":
        scores, bounds = [q[..., 0], q[..., 2], -np.square(actions).sum(-1)], [0.1, 0.2, 0.3]
    weights = softmax(np.array(scores) / math.log(2), axis=1)
    wanted = fitting_loss(state, last, actions, weights.sum(0))
    assert outside.any() and metrics["actor_loss"] == pytest.approx(wanted, rel=1e-4)
    # Each multiplier grows if its KL is above the bound, by Adam's first step.
    too_far = (weights * np.log(6 * weights)).sum(1).mean(1) > bounds
    np.testing.assert_allclose(after.duals.temperatures, np.where(too_far, 0.01, -0.01), rtol=1e-3)
    np.testing.assert_allclose([after.duals.mean, after.duals.std], 0.01, rtol=1e-3)


def test_a_temperature_follows_its_objectives_scale_and_the_weights_do_not():
    bound = 0.75 * math.log(1.5) + 0.25 * math.log(0.5)
    scores, bounds = jnp.array([[[0.0], [1.0]], [[0.0], [10.0]]]), jnp.full(2, bound)
    raw = descend(lambda raw: mpo.action_weights(scores, raw, bounds)[0], jnp.ones(2), rate=0.1)
    np.testing.assert_allclose(mpo.positive(raw), [0.910239, 9.10239], rtol=1e-3)
    loss, weights = mpo.action_weights(scores, raw, bounds)
    np.testing.assert_allclose(weights[..., 0], [[0.25, 0.75]] * 2, atol=1e-3)
    assert loss == pytest.approx(11 * (bound + logsumexp([0, math.log(3)], b=0.5)) * 0.910239, 1e-4)


def test_the_kl_resolves_a_change_as_small_as_the_deviations_bound():
    old = Gaussian(jnp.zeros(1), jnp.zeros(1))
    assert old.kl(old._replace(log_std=jnp.full(1, 1e-3)))[0] == pytest.approx(1e-6, rel=0.01)


def test_svg0_learns_retrace_targets_and_climbs_the_target_critic():
    agent = small_agent("svg0", sequence_length=4, sampled_actions=3, entropy_weight=0.5)
    state, samples = drawn_state(agent), random_samples(agent)
    batch, extras = samples["sequences"].batch, samples["sequences"].extras
    extras["log_prob"][:] -= 4
    metrics = jax.jit(agent.learn)(state, samples, KEY, 0)[1]
    before, after = batch.frames["state"][:, :-1], batch.frames["state"][:, 1:]

    def policy(params, states):
        mean, std = gaussian(params, states, 0.3)
        return np.tanh(mean), std + 0.3

    def value(params, states):
        mean, std = policy(params, states)
        return critic(state.target_critic, states, mean + std * noise(3, 8, 4, 3)).mean(0)[..., 0]

    drawn = batch.action + extras["overshoot"]
    ratios = np.exp(norm.logpdf(drawn, *policy(state[4], before)).sum(-1) - extras["log_prob"])
    assert ratios.min() < 1 < ratios.max()
    v, q = value(state.target_actor, after), critic(state[5], before, batch.action)[..., 0]
    target, trace = np.zeros((8, 4)), 0
    for t in reversed(range(4)):
        target[:, t] = batch.reward[:, t] + 0.99 * batch.discount[:, t] * (v[:, t] + trace)
        trace = batch.mask[:, t] * np.minimum(ratios[:, t], 1) * (target[:, t] - q[:, t])
    errors = critic(state.critic, before, batch.action)[..., 0] - target
    assert metrics["critic_loss"] == pytest.approx(0.5 * np.mean(errors[batch.mask] ** 2), 1e-4)
    gains = value(state.actor, before) + 0.5 * norm.entropy(*policy(state.actor, before)).sum(-1)
    assert metrics["actor_loss"] == pytest.approx(-gains[batch.mask].mean(), rel=1e-4)


@pytest.mark.parametrize("name", ["svg0", "impala"])
def test_the_density_that_is_stored_is_of_the_action_before_its_clamp(name):
    agent, seen = small_agent(name), {"state": noise(50, 5)}
    params, fresh = agent.policy_params(drawn_state(agent)), agent.initial_carry(50)
    action, carry = agent.act(params, fresh, KEY, seen, 0, True)
    mean, log_std = agent.actor.apply(params["actor"], seen["state"])
    drawn = mean + np.exp(log_std) * noise(50, 3)
    assert np.abs(drawn).max() > 1 and np.abs(action).max() == 1
    np.testing.assert_allclose(action + agent.recorded(carry)["overshoot"], drawn, atol=1e-5)
    wanted = norm.logpdf(drawn, mean, np.exp(log_std)).sum(-1)
    np.testing.assert_allclose(agent.recorded(carry)["log_prob"], wanted, rtol=1e-4)
    np.testing.assert_allclose(np.exp(agent.recorded(fresh)["log_prob"]), 1 / 8, rtol=1e-6)


@pytest.mark.parametrize(
    ("ratios", "goes_on", "targets", "advantages"),
    [
        ([0.5, 2], [1, 1], [1.625, 2.5], [0.625, 0.5]),
        ([1, 1], [1, 1], [1 + 0.5 + 0.25 * 3, 2.5], [1.25, 0.5]),  # The n-step return.
        ([1, 1], [0, 1], [1 + 0.5 * 2, 2.5], [1, 0.5]),
    ],
)
def test_vtrace(ratios, goes_on, targets, advantages):
    arrays = [1, 2], [2, 3], [1, 1], [0.5, 0.5], ratios, goes_on
    np.testing.assert_allclose(vtrace(*jnp.float32(arrays)), [targets, advantages])


def test_at_a_time_limit_vtrace_bootstraps_from_the_final_observation():
    arrays = [1, 50], [2, 3], [1, 1], [0.5, 0.5], [1, 1], [0, 0]  # 50 is the next episode's.
    assert [x[0] for x in vtrace(*jnp.float32(arrays))] == [2, 1]


def test_impala_sums_the_log_densities_before_it_caps_their_ratio():
    agent = small_agent("impala", batch_size=2, sequence_length=4)
    state, samples = drawn_state(agent), random_samples(agent)
    batch, extras = samples["steps"].batch, samples["steps"].extras
    goes_on = samples["steps"].weight
    goes_on[:], extras["log_prob"][:] = [1, 0, 1, 1, 0, 1, 1, 0], extras["log_prob"] - 4.5
    batch.frames["state"][1:, 0] = batch.frames["state"][:-1, 1]
    batch.frames["state"][[2, 5], 0] += 1  # New episodes.
    metrics = jax.jit(agent.learn)(state, samples, KEY, 0)[1]
    states, drawn = batch.frames["state"], (batch.action + extras["overshoot"])[:, 0]
    policy = network(state.actor, states[:, 0]), np.exp(state.actor["log_std"]["b"])
    log_ratio = norm.logpdf(drawn, *policy).sum(-1) - extras["log_prob"][:, 0]
    assert log_ratio.min() < 0 < log_ratio.max()
    v, advantages, target = network(state.value, states)[..., 0], np.zeros(8), 0
    for t in reversed(range(8)):
        later = target if goes_on[t] and t != 3 else v[t, 1]
        error = batch.reward[t, 0] + 0.99 * batch.discount[t, 0] * later - v[t, 0]
        advantages[t] = min(1, np.exp(log_ratio[t])) * error
        target = v[t, 0] + advantages[t]
    assert metrics["value_loss"] == pytest.approx(np.mean(advantages**2), rel=1e-4)
    assert metrics["actor_loss"] == pytest.approx(-np.mean(advantages * log_ratio), rel=1e-3)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"agent": "d4pg", "agent.min_return": 200}, "must be below agent.max_return"),
        ({"agent": "dmpo", "task": "Pendulum-v1", "agent.max_return": 100}, "Give both"),
        *(
            ({"agent": "mo_mpo", "agent.objective_bounds": text}, "the task has 2 objectives")
            for text in ("0.1+0.1+0.1", "0.1", "1+-1", "nan+1", "0.1,0.2")
        ),
        ({"agent": "mo_mpo", "agent.objective_bounds": "0+0"}, "every bound at 0"),
        ({"agent": "mo_mpo", "exploration": "re3"}, "Leave out --exploration"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, cause):
    with pytest.raises(drqv2.UserError, match=cause):
        make_agent(drqv2.make_config(settings), Spec(SPECS["state"].observation, 3, objectives=2))


@pytest.mark.parametrize("name", ["d4pg", "dmpo"])
@pytest.mark.parametrize("observation", ["state", "pixels"])
@pytest.mark.parametrize("preset", ["paper", "quick"])
def test_the_atoms_span_the_suites_returns_or_the_run_says_so(name, observation, preset):
    chosen = {"agent": name, "observation": observation, "preset": preset}
    usual, longer = (drqv2.make_config(chosen | x) for x in ({}, {"agent.discount": 0.995}))
    assert not usual.agent.doubt_about(usual, 1) and "max_return" in longer.agent.doubt_about(
        longer, 1
    )
