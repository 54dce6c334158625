import jax
import jax.numpy as jnp
import numpy as np
import pytest

from drqv2.agents.online.drqv2 import DrQV2, DrQV2Config
from drqv2.batch import abstract_batch
from drqv2.kernels.convolutions import emphasize_motion
from drqv2.nn.augmentations import random_shift, shift, shift_transition
from drqv2.nn.distributions import noisy_action
from drqv2.sampling.draws import plain_samples
from drqv2.specs import ArraySpec, Spec
from drqv2.system.compilation import compile_ahead
from drqv2.training.learner import Learner
from tests.support.agents import KEY, SMALL, SPECS, Reference, layers

REFERENCE, SPEC = Reference("drqv2"), SPECS["pixels"]


def arrays(state):
    return layers(state._asdict())


def test_four_updates_match_the_official_implementation(monkeypatch, both_kernels):
    agent = DrQV2(DrQV2Config(**SMALL, shift=0, noise_start=0.5, noise_end=0.5), SPEC)
    state = REFERENCE.load_into(jax.jit(agent.init)(KEY))
    REFERENCE.assert_matched(agent, state, arrays, monkeypatch)


@pytest.mark.full
def test_bfloat16_rounds_the_hidden_layers_and_nothing_that_is_kept():
    results = {}
    for precision in ("float32", "bfloat16"):
        agent = DrQV2(DrQV2Config(**SMALL, precision=precision), SPEC)
        state, batch = jax.jit(agent.init)(KEY), REFERENCE.batch()
        after, metrics = compile_ahead(agent.update, state, batch, KEY, 0)(state, batch, KEY, 0)
        observations = batch.observation_after(0)
        action, _ = agent.act(agent.policy_params(after), (), KEY, observations, 0, explore=True)
        kept = jax.tree.leaves((after, metrics, action))
        assert {leaf.dtype.name for leaf in kept} == {"float32", "int32"}
        assert agent.encoder.apply(state.encoder, observations).images.dtype == precision
        moments = jax.tree.leaves(after.critic_optimizer[0].mu)
        results[precision] = arrays(state), np.concatenate([m.ravel() for m in moments])
    (weights, gradient), (same_weights, rounded) = results.values()
    np.testing.assert_equal(weights, same_weights)
    assert 1e-3 < np.linalg.norm(rounded - gradient) / np.linalg.norm(gradient) < 0.2


def test_the_shift_matches_the_official_one_exactly():
    shifted = shift(
        REFERENCE.data["shift/images"], REFERENCE.data["shift/offsets_xy"][:, ::-1], pad=4
    )
    np.testing.assert_array_equal(shifted, REFERENCE.data["shift/result"])


def test_each_stack_gets_one_of_all_81_shifts():
    images = np.zeros((2000, 11, 11, 2), np.uint8)
    images[:, 5, 5] = 1
    shifted = np.asarray(random_shift(KEY, {"pixels": images}, pad=4)["pixels"])
    np.testing.assert_array_equal(shifted[..., 0], shifted[..., 1])
    places = {tuple(place) for place in np.argwhere(shifted[..., 0])[:, 1:]}
    assert places == {(y, x) for y in range(1, 10) for x in range(1, 10)}


def test_the_observation_and_the_next_one_are_shifted_apart():
    batch = REFERENCE.batch()
    still = {"pixels": np.repeat(batch.frames["pixels"][:, :1], 6, axis=1)}
    transition = shift_transition(KEY, batch._replace(frames=still).n_step_transition(1), pad=4)
    assert np.any(transition.observation["pixels"] != transition.next_observation["pixels"])


def test_noise_is_scaled_then_clipped_and_the_clamp_passes_gradients():
    noise = noisy_action(KEY, jnp.zeros(10_000), scale=0.2, clip=0.3)
    assert np.abs(noise).max() == pytest.approx(0.3)
    assert np.mean(np.abs(noise) > 0.2999) == pytest.approx(0.1336, abs=0.02)  # P(|z| > 1.5)
    beyond = jnp.array([-5.0, 5.0])
    np.testing.assert_array_equal(noisy_action(KEY, beyond, 0.1), np.float32([1e-6 - 1, 1 - 1e-6]))
    np.testing.assert_array_equal(jax.grad(lambda m: noisy_action(KEY, m, 0.1).sum())(beyond), 1)


@pytest.mark.full
def test_exploration_noise_falls_linearly_and_is_not_clipped():
    agent = DrQV2(DrQV2Config(**SMALL, noise_start=0.3, noise_end=0.1, noise_steps=100), SPEC)
    params, observations = agent.policy_params(agent.init(KEY)), SPEC.blank_observations(1000)
    params["actor"]["mlp2"]["w"] *= 0
    assert not agent.act(params, (), KEY, observations, 0, explore=False)[0].any()
    for step, scale in ((0, 0.3), (50, 0.2), (100, 0.1), (5000, 0.1)):
        actions, _ = agent.act(params, (), KEY, observations, step, explore=True)
        assert actions.std() == pytest.approx(scale, rel=0.05)


def test_weights_start_orthogonal_with_the_target_a_copy():
    weights = arrays(jax.jit(DrQV2(DrQV2Config(**SMALL), SPEC).init)(KEY))
    for name, array in weights.items():
        if name.endswith("/w"):
            matrix = array.reshape(-1, array.shape[-1])
            matrix = matrix if len(matrix) >= matrix.shape[1] else matrix.T
            gain = 2 if "conv" in name else 1
            np.testing.assert_allclose(matrix.T @ matrix, gain * np.eye(matrix.shape[1]), atol=1e-4)
        elif name.endswith("/b"):
            assert not array.any()
        if name.startswith("critic"):
            np.testing.assert_array_equal(array, weights[f"target_{name}"])


@pytest.mark.slow
def test_the_update_donates_the_state_and_averages_its_metrics():
    learner = Learner(DrQV2(DrQV2Config(**SMALL, noise_steps=10), SPEC), SPEC, seed=1)
    assert learner.metric_means() == {}
    batches = plain_samples(jax.tree.map(lambda array: array[None], REFERENCE.batch()))
    learner.update(batches, step=0)
    before = learner.state
    learner.update(batches, step=10)
    assert all(leaf.is_deleted() for leaf in jax.tree.leaves(before))
    assert learner.metric_means()["noise_scale"] == pytest.approx((1.0 + 0.1) / 2)


@pytest.mark.parametrize("images", [(), ("left", "right")])
def test_vectors_and_any_number_of_cameras_fit_the_networks(images):
    observation = {name: ArraySpec((16, 18, 1), "uint8") for name in images}
    spec = Spec(observation | {"proprio": ArraySpec((5,), "float32")}, 1, frame_stack=2)
    agent = DrQV2(DrQV2Config(**SMALL), spec)
    state = jax.eval_shape(agent.init, KEY)
    after, _ = jax.eval_shape(agent.update, state, abstract_batch(spec, agent.batch_spec), KEY, 0)
    assert after.actor["mlp0"]["w"].shape[0] == 5 + (8 if images else 0)
    assert len(after.encoder) == 4 * len(images)


def test_motion_is_the_change_between_frames_beside_the_newest():
    stack = jnp.array([1.0, 10, 2, 30, 5, 70])  # Three frames of two channels.
    np.testing.assert_array_equal(emphasize_motion(stack, 3, gain=2), [2, 40, 6, 80, 5, 70])
