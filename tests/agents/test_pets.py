import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit

import drqv2
from drqv2.agents.online.pets import Prediction
from drqv2.specs import ArraySpec, Spec
from tests.support.agents import KEY, drawn_state, random_samples, small_agent

LINE = Spec({"place": ArraySpec((1,), "float32")}, 1)


def closeness(observation, action, next_observation):
    return -jnp.square(next_observation["place"][:, 0])


def one_for_all(observation, action, next_observation):
    return action.sum()


def of_another_array(observation, action, next_observation):
    return observation["speed"][:, 0]


def in_numpy(observation, action, next_observation):
    return np.cos(action[:, 0])


def no_number(observation, action, next_observation):
    return jnp.log(-2 - action[:, 0])


def with_too_few(observation):
    return observation


def with_model(change, reward=lambda x, a: 0 * a, ends=lambda x, a: 0 * a - 100, **settings):
    agent = small_agent("pets", LINE, **settings)

    def predict(model, scale, x, action):
        mean = jnp.concatenate([change(x, action), reward(x, action)], -1)
        return Prediction(mean, jnp.full_like(mean, -30), ends(x, action)[..., 0])

    agent.predict = predict
    return agent, {"model": None, "scale": None}


@pytest.mark.parametrize("given", [True, False])
def test_with_the_true_model_it_steps_to_the_origin(given):
    function = {"reward_function": f"{__name__}:closeness"}
    learned = {"reward": lambda x, a: -jnp.square(x + a)}
    agent, params = with_model(lambda x, a: a, horizon=1, **function if given else learned)
    seen = {"place": jnp.array([[0.5], [-0.2]])}
    action = agent.act(params, agent.initial_carry(2), KEY, seen, 0, False)[0]
    np.testing.assert_allclose(action, [[-0.5], [0.2]], atol=0.05)


def test_a_particle_keeps_its_member_and_earns_nothing_after_an_end():
    members = jnp.arange(1.0, 6)[:, None, None]  # Each moves at its own speed.
    agent, params = with_model(
        lambda x, a: members + 0 * x, lambda x, a: x**2, lambda x, a: 1e3 * (a - 0.5), horizon=3
    )
    plans = jnp.array([[0, 0, 0], [0, 1, 0.0]])[None, ..., None]
    np.testing.assert_allclose(agent.score(params, jnp.zeros((1, 1)), KEY, plans), [[55, 11]], 1e-5)


def test_a_rollout_that_leaves_the_numbers_is_the_worst():
    agent, params = with_model(lambda x, a: a, lambda x, a: jnp.sqrt(a), horizon=1)
    scores = agent.score(params, jnp.zeros((1, 1)), KEY, jnp.array([-1, 0.25]).reshape(1, 2, 1, 1))
    np.testing.assert_allclose(scores, [[-1e6, 0.5]])


def test_each_member_fits_a_bounded_gaussian_to_steps_of_its_own():
    agent = small_agent("pets", layers=1, members=2)
    state, batch = drawn_state(agent), random_samples(agent)
    states = batch.frames["state"]
    x = np.concatenate([states[:, 0], batch.action[:, 0]], -1)
    x, wanted = (x - x.mean(0)) / x.std(0), 0
    outcomes = np.c_[states[:, 1] - states[:, 0], batch.reward]
    for member, rows in enumerate((slice(8), slice(8, 16))):
        first, last = ([layer[k][member] for k in "wb"] for layer in state.model.values())
        hidden = x[rows] @ first[0] + first[1]
        mean, v, ends = np.split(hidden * expit(hidden) @ last[0] + last[1], [6, 12], -1)
        v = -10 + np.logaddexp(0, 0.5 - np.logaddexp(0, 0.5 - v) + 10)
        wanted += np.mean((mean - outcomes[rows]) ** 2 * np.exp(-v) + v)
        wanted -= np.log(np.where(batch.discount[rows], expit(-ends), expit(ends))).mean()
    found = jax.jit(agent.update)(state, batch, KEY, 0)[1]["model_loss"]
    assert found == pytest.approx(wanted, rel=1e-4)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (
            {"agent.reward_function": f"{__name__}:with_too_few"},
            r"not a function of \(observation, action, next_",
        ),
        ({"agent.reward_function": "closeness"}, "module:function"),
        (
            {"agent.reward_function": f"{__name__}:closeness", "env.normalize": "running"},
            "Leave out --env.normalize",
        ),
    ],
)
def test_a_reward_function_is_checked_before_the_run(settings, cause):
    with pytest.raises(drqv2.UserError, match=cause):
        drqv2.make_config(settings | {"agent": "pets"})


@pytest.mark.parametrize(
    ("function", "said"),
    [
        ("one_for_all", "Return one reward for each"),
        ("of_another_array", "KeyError.*speed.* hold place"),
        ("in_numpy", "Write it in jax.numpy"),
    ],
)
def test_a_reward_functions_mistakes_are_named_at_once(function, said):
    with pytest.raises(drqv2.UserError, match=said):
        small_agent("pets", LINE, reward_function=f"{__name__}:{function}")


@pytest.mark.full
def test_a_reward_function_that_is_nan_stops_the_run(tmp_path):
    settings = {"agent": "pets", "preset": "quick", "task": "counting", "run_dir": tmp_path}
    settings |= {"frames": 24, "seed_frames": 16, "first_updates": 2, "eval_episodes": 0}
    with pytest.raises(drqv2.UserError, match="NaN or infinity in reward_function"):
        drqv2.train(
            drqv2.make_config(settings | {"agent.reward_function": f"{__name__}:no_number"})
        )


def test_a_number_that_never_changes_does_not_magnify_a_rollouts_noise():
    agent = small_agent("pets", Spec({"state": ArraySpec((2,), "float32")}, 1))
    state = agent.init(KEY)
    scale = state.scale._replace(mean=jnp.array([0, 1.3, 0]), variance=jnp.array([1.0, 0, 1]))
    x, action = jnp.zeros((5, 1, 2)).at[..., 1].set(1.3), jnp.zeros((5, 1, 1))
    exact, noisy = (
        agent.predict(state.model, scale, x.at[..., 1].add(noise), action).mean
        for noise in (0, 0.01)
    )
    assert 0 < np.abs(exact - noisy).max() < 0.01
