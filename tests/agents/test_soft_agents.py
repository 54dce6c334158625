"""DrQ and SAC-AE against the official implementations, and the parts that those cannot see."""

import decimal
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from drqv2.agents.online import drq
from drqv2.nn.decoder import decode
from drqv2.nn.distributions import SquashedGaussian, squashed_gaussian
from drqv2.nn.transform import network
from drqv2.specs import ArraySpec, Spec
from tests.support.agents import KEY, Reference, layers, random_batch, small_agent


def test_drq_matches_the_official_implementation(monkeypatch, both_kernels):
    reference = Reference("drq")
    agent = small_agent("drq", n_step=3, discount=reference.discount)
    suffixes = iter(["", "_second_view"])

    def given_view(key, transition, config, spec):
        suffix = next(suffixes)
        return transition._replace(
            observation={"pixels": reference.data[f"batch/obs{suffix}"]},
            next_observation={"pixels": reference.data[f"batch/next_obs{suffix}"]},
        )

    state = reference.load_into(jax.jit(agent.init)(KEY))
    monkeypatch.setattr(drq, "augmented", given_view)
    reference.assert_matched(agent, state, lambda state: layers(state._asdict()), monkeypatch)


def test_sac_ae_matches_the_official_implementation(monkeypatch, both_kernels):
    reference = Reference("sac_ae")
    raised = {"latent_penalty": 1e-2, "decoder_weight_decay": 1e-3}
    agent = small_agent("sac_ae", n_step=3, discount=reference.discount, **raised)
    state = reference.load_into(jax.jit(agent.init)(KEY))
    state = state._replace(sac=reference.load_into(state.sac))

    def arrays(state):
        return layers(state.sac._asdict() | state._asdict())

    reference.assert_matched(agent, state, arrays, monkeypatch)


@pytest.mark.slow
def test_drq_shifts_each_view_and_draws_each_next_action_apart(monkeypatch):
    agent, seen = small_agent("drq", views=3), []
    state = jax.jit(agent.init)(KEY)

    def record(state, view, key):
        seen.extend([view.observation["pixels"], view.next_observation["pixels"], key])
        return view.reward

    monkeypatch.setattr(agent, "soft_target", record)
    batch = random_batch(agent)
    still = batch._replace(frames={"pixels": np.repeat(batch.frames["pixels"][:, :1], 4, axis=1)})
    seen = jax.jit(lambda: (agent.update(state, still, KEY, 0), seen)[1])()
    assert len({np.asarray(array).tobytes() for array in seen}) == 9


@pytest.mark.parametrize("mean", [0.0, 0.7, -3.0, 9.5, -20.0, 60.0, -200.0])
def test_the_squashed_log_probability_is_right_where_tanh_rounds_to_one(mean, monkeypatch):
    monkeypatch.setattr(jax.random, "normal", lambda *_: jnp.array([[0.5]]))

    def log_prob(mean):
        return SquashedGaussian(mean, jnp.log(jnp.array([[2.0]]))).sample(KEY)[1][0]

    found, gradient = jax.value_and_grad(log_prob)(jnp.array([[mean]]))
    with decimal.localcontext(prec=400):
        growth = decimal.Decimal(2 * (mean + 1)).exp()
        log_slope = float((1 - ((growth - 1) / (growth + 1)) ** 2).ln())
    density = math.exp(-(0.5**2) / 2) / (2 * math.sqrt(2 * math.pi))
    assert found == pytest.approx(math.log(density) - log_slope, rel=1e-5)
    assert gradient.item() == pytest.approx(2 * math.tanh(mean + 1), rel=1e-5)


def test_the_log_deviation_spans_its_range():
    policy = squashed_gaussian(jnp.array([[1.0, 2, 3, -50, 0, 50]]), min_log_std=-10)
    assert (policy.mean.tolist(), policy.log_std.tolist()) == ([[1, 2, 3]], [[-10, -4, 2]])


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "rate", "b1"), [("sac", 1e-4, 0.9), ("drq", 1e-3, 0.9), ("sac_ae", 1e-4, 0.5)]
)
def test_the_temperature_follows_adam_on_its_logarithm(name, rate, b1):
    agent = small_agent(name)
    sac = getattr(agent, "sac", agent)
    state = jax.jit(sac.init)(KEY)
    start = log_alpha = math.log(0.1)
    first = second = 0
    for count, entropy in enumerate([2.0, -4.0, -3.5, 9.0], 1):
        state, metrics = sac.update_temperature(state, entropy)
        gradient = math.exp(log_alpha) * (entropy + 3)  # Which is the loss too.
        assert metrics["temperature_loss"] == pytest.approx(gradient, rel=1e-5)
        first, second = b1 * first + (1 - b1) * gradient, 0.999 * second + 0.001 * gradient**2
        log_alpha -= rate * first / (1 - b1**count) / math.sqrt(second / (1 - 0.999**count))
    assert state.log_temperature - start == pytest.approx(log_alpha - start, rel=5e-3)


def test_sac_aes_convolutions_start_as_an_orthogonal_centre():
    state = jax.jit(small_agent("sac_ae").init)(KEY)
    kernels = layers({"encoder": state.sac.encoder, "decoder": state.decoder}).values()
    kernels = [kernel for kernel in kernels if kernel.ndim == 4]
    assert len(kernels) == 8
    for kernel in kernels:
        np.testing.assert_allclose(np.linalg.svd(kernel[1, 1])[1], math.sqrt(2), rtol=1e-4)
        kernel[1, 1] = 0
        assert not kernel.any()


@pytest.mark.parametrize("sides", [(15, 16), (18, 21)])
def test_the_decoder_is_transposed_convolutions_at_any_size(sides):
    spec = Spec({"eye": ArraySpec((*sides, 1), "uint8")}, 1, frame_stack=2)
    decoder, random = network(lambda x: decode(x, spec, 4)), np.random.default_rng(0)
    latent = random.normal(size=(2, 5)).astype(np.float32)
    like = jax.eval_shape(decoder.init, KEY, latent)
    params = jax.tree.map(lambda x: random.normal(0.1, 0.3, x.shape).astype(np.float32), like)
    x = latent @ params["eye_linear"]["w"] + params["eye_linear"]["b"]
    x = x.reshape(2, *((side - 3) // 2 - 5 for side in sides), 4)
    for layer, stride in enumerate([1, 1, 1, 2]):
        padding = [(2, 2 if stride == 1 else 3 - side % 2) for side in sides]
        weights = params[f"eye_deconv{layer}"]
        x = jax.lax.conv_transpose(np.maximum(x, 0), weights["w"], [stride] * 2, padding)
        x += weights["b"]
    assert x.shape == (2, *sides, 2)
    np.testing.assert_allclose(jax.jit(decoder.apply)(params, latent)["eye"], x, atol=1e-3)


def test_a_picture_has_the_newest_frames_above_their_reconstructions():
    agent = small_agent("sac_ae")
    state, observations = jax.jit(agent.init)(KEY), random_batch(agent).observation_after(0)
    values = jnp.array([0, 0, 0, 0, 0, 0, -0.9, 0.25, 0.9])  # The newest frame's are the last.
    state.decoder["pixels_deconv3"] = {"w": jnp.zeros((3, 3, 32, 9)), "b": values}
    picture = jax.jit(agent.pictures)(state, observations)["pixels_reconstruction"]
    assert picture.shape == (40, 160, 3) and (picture[20:] == np.array([0, 192, 255])).all()
    np.testing.assert_array_equal(picture[:20, 40:60], observations["pixels"][2, ..., 6:])
