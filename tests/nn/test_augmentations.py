import jax
import numpy as np
import pytest

from drqv2.agents import DrQV2Config
from drqv2.nn.augmentations import AUGMENTATIONS, color_jitter, random_conv

KEY = jax.random.PRNGKey(0)


def frames(colors=3, low=0, high=256):
    """Six equal stacks of two equal frames."""
    one = np.random.default_rng(0).integers(low, high, (1, 12, 10, 1, colors), np.uint8)
    return np.tile(one, (6, 1, 1, 2, 1))


@pytest.mark.parametrize("colors", [1, 3, 4])
@pytest.mark.parametrize("name", ["shift", "random_conv", "color_jitter"])
def test_a_stacks_frames_change_alike_and_each_stack_in_its_own_way(name, colors):
    before = frames(colors)
    after = np.array(jax.jit(lambda: AUGMENTATIONS[name](KEY, before, DrQV2Config()))())
    assert (after.shape, after.dtype) == (before.shape, before.dtype)
    np.testing.assert_array_equal(after[:, :, :, 0], after[:, :, :, 1])
    assert len({stack.tobytes() for stack in (*after, before[0])}) >= 6  # Shifts may meet.


def test_the_random_convolution_is_a_sigmoid_of_a_convolution():
    before = frames()
    kernels = jax.random.normal(KEY, (3, 3, 3, 6, 3))
    padded = np.pad(before[:, :, :, 0] / 255, ((0, 0), (1, 1), (1, 1), (0, 0)), "edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    wanted = 255 / (1 + np.exp(-np.einsum("bhwcyx,yxcbd->bhwd", windows, kernels)))
    np.testing.assert_allclose(random_conv(KEY, before, None)[:, :, :, 0], wanted, atol=0.51)


@pytest.mark.parametrize(
    ("draws", "expected"),
    [
        ((0, 0, 0, 0), lambda x: x),
        ((1, 0, 0, 0), lambda x: 1.4 * x),
        ((0, -1, 0, 0), lambda x: 0.6 * x + 0.4 * x.mean()),
        ((0, 0, -1, 0), lambda x: 0.6 * x + 0.4 * x.mean(-1, keepdims=True)),
        ((0, 0, 0, 2 / 3), lambda x: np.roll(x, 1, -1)),  # A third of a turn makes red green.
    ],
)
def test_each_part_of_the_color_jitter(draws, expected, monkeypatch):
    before = frames(low=40, high=160)
    monkeypatch.setattr(jax.random, "uniform", lambda *_, **__: np.reshape(draws, (4, *[1] * 5)))
    np.testing.assert_allclose(color_jitter(KEY, before, None), expected(1.0 * before), atol=0.51)
