"""What users do with `drqv2.nn` gives the same on the tuned kernels as on XLA's own code."""

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from drqv2 import nn
from tests.kernels.cases import assert_close, kernels_in
from tests.support.agents import KEY
from tests.support.versions import recent_jax

IMAGES = np.random.default_rng(0).integers(256, size=(2, 16, 15, 19, 6), dtype=np.uint8)


def forward(images):
    features = nn.encode(nn.random_shift(KEY, {"pixels": images}, pad=1), 3, 2, motion_gain=2.0)
    return nn.mlp(jnp.tanh(features.images), 128, 1)


NETWORK = nn.network(forward)


@pytest.fixture(scope="module")
def params():
    random = np.random.default_rng(1)
    like = jax.eval_shape(NETWORK.init, KEY, IMAGES[0])
    return jax.tree.map(lambda x: np.float32(random.normal(0.02, 0.2, x.shape)), like)


def loss(params, images):
    return jnp.square(NETWORK.apply(params, images)).mean()


def twice(params):
    return jax.tree.map(lambda x: jnp.stack([x, 0.9 * x]), params)


def gradient_norm(params, images):
    return jnp.square(ravel_pytree(jax.grad(loss)(params, images))[0]).sum()


def descend(params, images):
    gradient = jax.grad(loss)(params, images)
    return jax.tree.map(lambda x, g: x - 1e-4 * g, params, gradient), loss(params, images)


def scanned_loss(params, images):
    return jax.lax.scan(lambda total, each: (total + loss(params, each), None), 0.0, images)[0]


def transposed_gradient(params, images):
    back = jax.vjp(lambda p: loss(p, images), params)[1]
    return jax.linear_transpose(back, jnp.float32(1))((params,))


USES = {
    "grad": lambda p, x: jax.value_and_grad(loss)(p, x[0]),
    "vmap over images": lambda p, x: jax.vmap(jax.grad(loss), (None, 1))(p, x.swapaxes(0, 1)),
    "vmap over weights": lambda p, x: jax.vmap(jax.grad(loss), (0, None))(twice(p), x[0]),
    "grad of vmap": lambda p, x: jax.grad(lambda p: jax.vmap(loss)(twice(p), x).sum())(p),
    "scan of grad": lambda p, x: jax.lax.scan(descend, p, x),
    "grad of scan": lambda p, x: jax.grad(scanned_loss)(p, x),
    "jvp": lambda p, x: jax.jvp(lambda p: loss(p, x[0]), (p,), (p,)),
    "jvp of grad": lambda p, x: jax.jvp(lambda p: jax.grad(loss)(p, x[0]), (p,), (p,)),
    "grad of grad": lambda p, x: jax.grad(gradient_norm)(p, x[0]),
    "transpose of vjp": lambda p, x: transposed_gradient(p, x[0]),
    "checkpoint": lambda p, x: jax.grad(jax.checkpoint(loss))(p, x[0]),
}


EVERY_KERNEL = {"encoder", "encoder_gradient", "dense", "shift"}
LEFT_TO_XLA = {
    "vmap over images": {"dense", "shift"},
    "vmap over weights": {"dense"},
    "grad of vmap": {"dense", "shift"},
    "jvp": {"encoder_gradient"},
    "jvp of grad": {"encoder", "encoder_gradient"},
    "grad of grad": {"encoder", "encoder_gradient"},
    "transpose of vjp": {"encoder_gradient"},
}


@pytest.mark.full
@pytest.mark.parametrize("use", USES)
def test_each_transformation(use, params):
    assert kernels_in(USES[use], params, IMAGES) == EVERY_KERNEL - LEFT_TO_XLA.get(use, set())
    found = jax.jit(USES[use])(params, IMAGES)
    with nn.xla_only():
        assert not kernels_in(USES[use], params, IMAGES)
        assert_close(found, jax.jit(USES[use])(params, IMAGES), 1e-4)


@pytest.mark.slow
def test_without_jit(params):
    wanted = jax.jit(jax.grad(loss))(params, IMAGES[0])
    with jax.disable_jit():
        assert_close(jax.grad(loss)(params, IMAGES[0]), wanted)


@recent_jax
def test_an_exported_function_needs_no_kernel_and_has_a_gradient(params):
    function = jax.jit(loss)
    wanted = jax.value_and_grad(function)(params, IMAGES[0])  # So that `jit` has lowered it before.
    exported = jax.export.export(function, platforms=("cpu", "cuda"))(params, IMAGES[0])
    assert "custom_call @drqv2" not in exported.mlir_module()
    assert_close(jax.value_and_grad(exported.call)(params, IMAGES[0]), wanted)


@recent_jax
def test_an_export_for_any_batch_size(params):
    network = nn.network(lambda images: nn.encode({"pixels": images}, 3, 2).images)
    weights = {name: layer for name, layer in params.items() if "conv" in name}
    like = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 15, 19, 6"), np.uint8)
    exported = jax.export.export(jax.jit(network.apply))(weights, like)
    assert_close(exported.call(weights, IMAGES[0, :5]), network.apply(weights, IMAGES[0, :5]))


@recent_jax
def test_shard_map_leaves_the_work_to_xla(params):
    mesh, split = jax.make_mesh((1,), ("batch",)), jax.P("batch")
    mean = jax.shard_map(
        lambda p, x: jax.lax.pmean(loss(p, x), "batch"),
        mesh=mesh,
        in_specs=(jax.P(), split),
        out_specs=jax.P(),
    )
    with jax.set_mesh(mesh):
        found = jax.jit(jax.grad(mean))(params, jax.device_put(IMAGES[0], split))
    assert_close(found, jax.jit(jax.grad(loss))(params, IMAGES[0]))


@recent_jax
def test_a_sharded_batch_is_left_to_xla(params):
    mesh = jax.sharding.Mesh(jax.devices()[:1], ("batch",))
    images = jax.device_put(IMAGES[0], jax.NamedSharding(mesh, jax.P("batch")))
    assert not kernels_in(jax.grad(loss), params, images)


def test_bfloat16_is_left_to_xla():
    network = nn.network(lambda x: nn.encode({"pixels": x}, 16, 2, precision="bfloat16"))
    assert not kernels_in(network.apply, jax.eval_shape(network.init, KEY, IMAGES[0]), IMAGES[0])


@pytest.mark.parametrize("odd", ["float16 biases", "a black for each channel"])
def test_what_the_kernel_cannot_read_is_left_to_xla(odd, params):
    black = np.linspace(-1, 0, 6, dtype=np.float32) if "black" in odd else -0.5
    network = hk.transform(lambda x: nn.encode({"pixels": x}, 3, 2, black=black).images)
    kind = np.float16 if "float16" in odd else np.float32
    weights = {
        name: layer | {"b": kind(layer["b"])} for name, layer in params.items() if "conv" in name
    }
    assert not kernels_in(network.apply, weights, None, IMAGES[0])


@recent_jax
def test_vmap_over_numpy_images_that_a_jitted_function_closes_over():
    network = nn.network(lambda x: nn.encode({"pixels": x}, 16, 1).images.sum())
    params = network.init(KEY, IMAGES[0])
    found = jax.jit(lambda params: jax.vmap(network.apply, (None, 0))(params, IMAGES))(params)
    assert_close(found, jnp.stack([network.apply(params, images) for images in IMAGES]))
