"""Seeded properties: each kernel computes what XLA or NumPy does."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from drqv2 import nn
from drqv2.kernels import pixels, units
from drqv2.kernels.convolutions import Recipe
from drqv2.kernels.dense import dot
from drqv2.kernels.encoder import convolve
from drqv2.nn.heads import normalized
from tests.kernels.cases import assert_close, by_xla, kernels_in, random_encoder
from tests.support.versions import recent_jax


def assert_encodes_as_xla(images, params, recipe, random):
    def with_gradient(encode):
        def both(params, weights):
            values, back = jax.vjp(encode, params)
            return encode(params), values, back(weights)

        return both

    ours = with_gradient(lambda params: convolve(images, params, recipe))
    theirs = with_gradient(lambda params: by_xla(images, params, recipe)[0])
    values, margins = jax.jit(by_xla, static_argnums=2)(images, params, recipe)
    # Where rounding could put a value on either side of a corner, both gradients are right.
    clear = np.asarray(margins > 5e-6)
    weights = np.float32(random.normal(size=values.shape)) * clear[:, None, None, None]
    assert clear.any() and kernels_in(ours, params, weights) == {"encoder", "encoder_gradient"}
    assert_close(jax.jit(ours)(params, weights), jax.jit(theirs)(params, weights))


@pytest.mark.parametrize("seed", range(14))
@recent_jax
def test_the_encoder_and_its_gradient_over_random_shapes(seed):
    random = np.random.default_rng(seed)
    assert_encodes_as_xla(*random_encoder(random), random)


@pytest.mark.parametrize(
    ("batch", "side", "channels"),
    [(9, 84, 32), (64, 32, 16), (601, 15, 4), (3, 17, 200)],
    ids=["paper", "quick", "more groups than parts", "wide"],
)
@recent_jax
def test_the_agents_encoder(batch, side, channels):
    random, params = np.random.default_rng(0), []
    for inputs in (9, channels, channels, channels):
        params += [random.normal(0, (2 / 9 / inputs) ** 0.5, (3, 3, inputs, channels))]
        params += [random.normal(0, 0.1, channels)]
    images = random.integers(256, size=(batch, side, side, 9), dtype=np.uint8)
    recipe = Recipe((2, 1, 1, 1), -0.5, 3, 6.0)
    assert_encodes_as_xla(images, list(map(np.float32, params)), recipe, random)


@pytest.mark.parametrize("layer", range(3))
def test_a_weight_that_is_nan_is_not_hidden_by_the_relus(layer):
    params = [np.ones(shape, np.float32) for shape in [(3, 3, 3, 3), (3,)] * 3]
    params[2 * layer][1, 1, 0, 0] = np.nan
    images = np.zeros((2, 11, 11, 3), np.uint8)
    assert np.isnan(convolve(images, params, Recipe((2, 1, 1), 0.5, 1, 0))[..., 0]).all()


@pytest.mark.parametrize("seed", range(18))
@recent_jax
def test_the_product_and_its_gradients_over_random_shapes(seed):
    random = np.random.default_rng(seed)
    sides = random.integers(17, 70), random.integers(40, 300), random.integers(400, 9000)
    if seed >= 12:  # Narrow matrices of whole blocks are read and written where they lie.
        sides = random.integers(33, 200), *16 * random.integers(6, 17, 2)
    rows, depth, columns = random.permutation(sides)
    x, w, g = (
        random.normal(size=shape).astype(np.float32)
        for shape in ((rows, depth), (depth, columns), (rows, columns))
    )

    def both(x, w, g):
        y, back = jax.vjp(dot, x, w)
        return y, *back(g)

    assert kernels_in(both, x, w, g) == {"dense"}
    assert_close(jax.jit(both)(x, w, g), (x @ w, g @ w.T, x.T @ g))


@pytest.mark.full
@pytest.mark.parametrize("seed", range(12))
def test_stacks_and_shifts_are_exact_even_from_beyond_the_edges(seed):
    random = np.random.default_rng(seed)
    batch, height, width = random.integers(1, 40, 3)
    depth, colours = (3, seed % 5 + 1) if seed % 2 else random.integers(1, 6, 2).tolist()
    frames = random.integers(256, size=(batch, depth + 3, height, width, colours), dtype=np.uint8)
    starts = random.integers(-9, 9, batch, dtype=np.int32)
    reach = 50 if seed % 3 else 4
    offsets = random.integers(-reach, reach + 1, (batch, 2), dtype=np.int32)

    def both(frames):
        stacks = pixels.stack(frames, starts, depth)
        return stacks, pixels.shift(stacks, offsets)

    assert kernels_in(both, frames) == {"stack", "shift"}
    for found, wanted in zip(jax.jit(both)(frames), both(jnp.asarray(frames)), strict=True):
        np.testing.assert_array_equal(found, wanted)  # Outside `jit`, XLA does it.


@recent_jax
def test_the_product_takes_several_leading_axes():
    random = np.random.default_rng(0)
    x, w = (random.normal(size=shape).astype(np.float32) for shape in ((6, 11, 67), (67, 90)))
    assert kernels_in(dot, x, w) == {"dense"}
    assert_close(jax.jit(dot)(x, w), x @ w)


@pytest.mark.parametrize("seed", range(6))
@recent_jax
def test_the_norm_and_the_elu_and_their_derivatives_over_random_shapes(seed):
    random = np.random.default_rng(seed)
    shape = [(16, 16), (3, 7, 50), (40, 128), (700, 401), (17, 17), (64, 31)][seed]
    x, g = (np.float32(random.normal(seed, 3, shape)) for _ in range(2))

    def with_derivatives(standardize, elu):
        def slope(x):
            return jax.vjp(lambda x: elu(2 * standardize(x)), x)[1](g)[0]

        def everything(x):
            changes = jax.jvp(standardize, (x,), (g,)), jax.jvp(elu, (x,), (g,))
            return changes, slope(x), jax.grad(lambda x: jnp.square(slope(x)).sum())(x)

        return everything

    ours = with_derivatives(units.standardized, units.elu)
    plain = functools.partial(jax.nn.standardize, epsilon=units.EPSILON)
    assert kernels_in(ours, x) == {"standardize", "standardize_change", "elu"}
    assert_close(jax.jit(ours)(x), jax.jit(with_derivatives(plain, jax.nn.elu))(x), 1e-4)


@recent_jax
def test_a_layer_norm_has_haikus_weights_and_values_and_acting_leaves_it_to_haiku():
    network, random = nn.network(lambda x: normalized(x, "norm")), np.random.default_rng(0)
    x = np.float32(random.normal(2, 3, (20, 50)))
    params = network.init(jax.random.PRNGKey(0), x)
    params = jax.tree.map(lambda w: w + np.float32(random.normal(size=w.shape)), params)
    assert kernels_in(network.apply, params, x) and not kernels_in(network.apply, params, x[:1])
    with nn.xla_only():
        wanted = network.apply(params, x)
    assert_close(network.apply(params, x), wanted)
