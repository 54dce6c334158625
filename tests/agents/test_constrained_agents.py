"""BCQ, BEAR, BRAC and ABM."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import norm

import drqv2
from drqv2.agents.offline.abm import advantaged
from drqv2.agents.offline.bcq import best_value
from drqv2.agents.offline.bear import mmd
from drqv2.agents.offline.brac import sampled_kl
from drqv2.nn.distributions import Gaussian
from tests.support.agents import KEY, descend, drawn_state, layers, random_samples, small_agent


def test_the_heads_are_mixed_before_the_best_candidate_is_taken():
    assert best_value(jnp.array([[[1.0], [2.0]], [[9.0], [2.0]]]), 0.75) == 3


def test_the_vaes_two_terms_are_means_and_only_proposals_clamp_their_latent(monkeypatch):
    monkeypatch.setattr(jax.random, "normal", lambda _, shape, *__: jnp.full(shape, 2.0))
    agent = small_agent("bcq", vae_size=16)
    state, batch = drawn_state(agent), random_samples(agent)
    x, stored = batch.frames["state"][:, 0], batch.action[:, 0]
    mean, log_std = np.split(np.array(agent.vae_encoder.apply(state.vae_encoder, x, stored)), 2, -1)
    decoded = np.tanh(agent.vae_decoder.apply(state.vae_decoder, x, mean + 2 * np.exp(log_std)))
    kl = -0.5 * (1 + 2 * log_std - mean**2 - np.exp(log_std) ** 2)
    wanted = np.mean((decoded - stored) ** 2) + 0.5 * kl.mean()
    metrics = jax.jit(agent.update_vae)(state, x, stored, KEY)[1]
    assert metrics["vae_loss"] == pytest.approx(wanted, 1e-5)
    clamped = agent.vae_decoder.apply(state.vae_decoder, x, np.full((8, 6), 0.5, np.float32))
    np.testing.assert_allclose(agent.propose(state.vae_decoder, x, KEY, 2)[1], clamped, atol=1e-6)
    changes = agent.candidates(state._asdict(), x, KEY, 1)[0] - np.tanh(clamped)
    assert 0.01 < np.abs(changes).max() <= 0.05


@pytest.mark.parametrize("name", ["bcq", "bear"])
def test_each_state_gets_the_best_of_its_own_candidates(name):
    agent = small_agent(name, vae_size=16, candidates=7, target_candidates=7)
    state, batch = drawn_state(agent), random_samples(agent)
    x, params = batch.frames["state"][:, 1], agent.policy_params(state)

    @jax.jit
    def scored(actor, critic):
        actions = agent.candidates(params | {"actor": actor}, x, KEY, 7)
        return actions, jax.lax.map(lambda each: agent.critic.apply(critic, x, each), actions)

    actions, q = map(np.array, scored(state.actor, state.critic))
    wanted = [actions[q[:, 0, row].argmax(), row] for row in range(8)]
    acted = jax.jit(agent.act)(params, (), KEY, {"state": x}, 0, False)[0]
    np.testing.assert_allclose(acted, wanted, atol=1e-5)

    q = scored(state.target_actor, state.target_critic)[1]
    value = (0.75 * q.min(1) + 0.25 * q.max(1)).max(0)
    transition = batch.n_step_transition(0.99)._replace(observation=x, next_observation=x)
    found = jax.jit(agent.update_critic)(state, transition, KEY)[1]["target_q"]
    assert found == pytest.approx(float(np.mean(transition[2] + transition.discount * value)), 1e-4)


def test_the_mmd_is_one_for_each_state_and_has_a_gradient_between_equal_sets():
    x, y = jnp.zeros((4, 2, 1)), jnp.zeros((4, 2, 1)).at[:, 0].set(1)
    np.testing.assert_allclose(mmd(x, y, 20), [0.222219, 1e-3], rtol=1e-5)
    assert np.isfinite(jax.grad(lambda x: mmd(x, y, 20).sum())(x)).all()


@pytest.mark.parametrize(
    ("before", "distance", "after"), [(0, 0.06, 0.001), (0, 0.04, -0.001), (10, 1, 10), (-5, 0, -5)]
)
def test_bears_multiplier_climbs_while_the_mmd_is_too_large(before, distance, after):
    agent = small_agent("bear", vae_size=16)
    state = drawn_state(agent)._replace(log_multiplier=np.float32(before))
    assert agent.update_multiplier(state, distance)[0].log_multiplier == pytest.approx(after, 1e-3)


def test_with_a_linear_q_bracs_best_actor_is_the_clone_moved_by_one_over_alpha():
    clone = Gaussian(jnp.zeros((1, 1)), jnp.zeros((1, 1)))
    noise = jnp.float32(norm.ppf((np.arange(4000) + 0.5) / 4000))[:, None, None]

    def loss(policy):
        drawn = policy.mean + jnp.exp(policy.log_std) * noise
        return 0.5 * sampled_kl(policy, clone, drawn)[0] - drawn.mean()

    best = descend(loss, clone, steps=600, rate=0.05)
    np.testing.assert_allclose([best.mean, np.exp(best.log_std)], [[[2]], [[1]]], atol=2e-3)


def test_brac_clones_first_and_then_leaves_the_clone_alone():
    agent = small_agent("brac", behaviour_updates=1, cloning_updates=1)
    state, update, moved, metrics = drawn_state(agent), jax.jit(agent.update), [], []
    for _ in range(3):
        before = layers(state._asdict())
        state, found = update(state, random_samples(agent), KEY, 0)
        after = layers(state._asdict())
        moved.append({name.split("/")[0] for name in after if (after[name] != before[name]).any()})
        metrics.append(found["actor_loss"].value - 0.1 * found["kl"].value)
    assert moved == [{"behaviour"}, *[{"actor", "critic", "target_critic"}] * 2]
    # The loss is so large that one rounding is 1e-4.
    assert abs(metrics[1]) < 1e-3 and abs(metrics[2]) > 1e-2  # Q counts only in the third.


def test_brac_v_takes_the_kl_at_the_next_state_from_its_target():
    agents = [small_agent("brac", value_penalty=each) for each in (False, True)]
    state, transition = drawn_state(agents[0]), random_samples(agents[0]).n_step_transition(0.99)
    x = transition.next_observation["state"]
    transition = transition._replace(observation=-x, next_observation=x)
    plain, penalised = (
        jax.jit(agent.improve)(state, transition, KEY)[1]["target_q"] for agent in agents
    )
    kl = jax.jit(agents[0].q_and_kl)(state, x, jax.random.split(KEY)[0])[1]
    assert plain - penalised == pytest.approx(0.1 * float(np.mean(transition[3] * kl)), rel=1e-3)


def test_abms_prior_clones_the_steps_that_reach_the_value():
    actions = jnp.array([[-0.5], [0.3], [0.7]])
    kept = advantaged(jnp.zeros((3, 2)), actions, jnp.zeros((3, 1)), jnp.ones((3, 1), bool))[:, 0]
    assert kept.tolist() == [False, True, True]
    first = Gaussian(jnp.zeros(1), jnp.zeros(1))
    best, plain = (
        descend(lambda prior, w=weights: -(w * prior.log_prob(actions)).mean(), first)
        for weights in (kept, 1)
    )
    found = [best.mean, np.exp(best.log_std), plain.mean]
    np.testing.assert_allclose(found, [[0.5], [0.2], [1 / 6]], atol=1e-3)


def test_abms_returns_stop_at_an_episodes_end():
    """Two real steps pay 1 each, and a time limit leaves a value of 4. The third is padding."""
    reward, discount, mask = jnp.array([[1, 1, 99.0]]), jnp.full((1, 3), 0.5), jnp.arange(3) < 2
    for values, kept in (([2.5, 3.01], [True, False]), ([2.51, 3], [False, True])):
        found = advantaged(jnp.array([[*values, 4, 4]]), reward, discount, mask[None])
        assert found.tolist() == [[*kept, False]]


def test_abms_actor_weighs_the_priors_actions_and_its_value_is_the_actors_own():
    agent = small_agent("abm", sequence_length=3)
    state, batch, update = drawn_state(agent), random_samples(agent), jax.jit(agent.update)
    one, other = (
        update(state._replace(prior=prior), batch, KEY, 0)[1]
        for prior in (state.prior, state.actor)
    )
    assert one["target_q"] == other["target_q"] and one["actor_loss"] != other["actor_loss"]
    hopeless = update(state, batch._replace(reward=batch.reward - 100), KEY, 0)[1]
    assert hopeless["kept_share"] == hopeless["prior_loss"] == 0 < one["kept_share"] < 1


@pytest.mark.parametrize("name", ["bear", "brac"])
def test_a_run_that_would_only_clone_is_warned_of_and_fine_tuning_skips_that(name):
    config = drqv2.make_config({"agent": name})
    assert "only clones" in config.agent.doubt_about(config, 40_000)
    assert not config.agent.doubt_about(config, config.updates)
    assert drawn_state(small_agent(name)).age.dtype == np.float32  # What --init_from carries.
