"""What differs in a program for a GPU, run on the CPU, and the counter of its bytes."""

import jax
import numpy as np
import pytest

from benchmarks import hlo
from benchmarks.compile_for_gpu import Program, refuse_copies
from drqv2 import UserError
from drqv2.kernels.convolutions import Recipe, activations
from drqv2.system import compilation


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_the_first_convolution_in_squares_has_the_same_values_and_gradients(seed, monkeypatch):
    random = np.random.default_rng(seed)
    height, width, channels = 8 + seed % 2, 10 + seed // 2, 3 * int(random.integers(1, 4))
    images = random.integers(256, size=(2, height, width, channels), dtype=np.uint8)
    params = [random.normal(size=s).astype(np.float32) for s in ((3, 3, channels, 5), (5,))]

    def outcome():
        def encode(params):
            return activations(images, params, Recipe((2,), -0.5, 3, 2.0 * (seed % 2)))[0]

        features, pull_back = jax.vjp(encode, params)
        return str(jax.make_jaxpr(encode)(params)), [features, *pull_back(features)[0]]

    plain, expected = outcome()
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    in_squares, found = outcome()
    assert "window_strides=(2, 2)" in plain and "window_strides=(1, 1)" in in_squares
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


HLO = """
%one_row (ring: u8[1000,64], at: s32[]) -> u8[1,64] {
  %ring = u8[1000,64]{1,0} parameter(0)
  %at = s32[] parameter(1)
  ROOT %row = u8[1,64]{1,0} dynamic-slice(%ring, %at, %at), dynamic_slice_sizes={1,64}
}

%body (p: (bf16[8,16])) -> (bf16[8,16]) {
  %x = bf16[8,16]{1,0} parameter(0)
  %w = bf16[16,4]{1,0} parameter(1)
  ROOT %product = (bf16[8,4]{1,0}, s8[4096]{0}) custom-call(%x, %w), \
custom_call_target="__cublas$lt$matmul", backend_config={"lhs_contracting_dimensions":["1"]}
}

ENTRY %main (ring: u8[1000,64], at: s32[]) -> u8[1000,64] {
  %ring = u8[1000,64]{1,0} parameter(0)
  %at = s32[] parameter(1)
  %read = u8[1,64]{1,0} fusion(%ring, %at), kind=kLoop, calls=%one_row
  %loop = (bf16[8,16]{1,0}) while(%at), body=%body, backend_config={"known_trip_count":{"n":"3"}}
  ROOT %again = u8[1000,64]{1,0} copy(%ring)
}
"""


def test_the_counter_knows_slices_loops_workspaces_and_copies():
    assert [(k.kind, k.bytes, k.flops, k.calls) for k in hlo.kernels_of(HLO)] == [
        ("other", 64 + 4 + 64, 0, 1),
        ("product", 2 * (8 * 16 + 16 * 4 + 8 * 4), 2 * 8 * 16 * 4, 3),
        ("copy", 2 * 64_000, 0, 1),
    ]


def test_each_branch_and_each_loop_of_unknown_length_is_a_wait():
    def waits(tick):
        def loop(x, count):
            return jax.lax.fori_loop(0, count, lambda _, x: tick(x, count), x)

        return hlo.waits_in(jax.jit(loop).lower(np.ones(999), 5).compile().as_text())

    def branch(x, _=None):
        return jax.lax.cond(x[0] > 0, jax.numpy.sort, jax.numpy.cumsum, x)

    assert waits(lambda x, _: jax.lax.fori_loop(0, 8, lambda _, x: x * x + 1, x)) == 1
    assert waits(branch) == 2
    assert waits(lambda x, n: jax.lax.fori_loop(0, n, lambda _, x: x * x + 1, x)) == 3
    assert waits(lambda x, _: jax.lax.fori_loop(0, 8, lambda _, x: branch(x), x)) == 9


def test_a_repeatable_program_takes_no_kernels_from_ordinary_ones(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    usual, repeatable = (compilation.compiler_options.__wrapped__(each) for each in (False, True))
    name = "xla_gpu_per_fusion_autotune_cache_dir"
    assert name not in usual and repeatable[name] == ""


def test_a_call_on_the_host_is_found():
    def chatty(x):
        return jax.pure_callback(np.sin, x, x)

    texts = [jax.jit(f).lower(np.float32(1)).compile().as_text() for f in (chatty, jax.numpy.sin)]
    assert [bool(hlo.transfer_in(text)) for text in texts] == [True, False]


def test_a_program_that_copies_its_state_is_refused():
    program = Program(None, (np.zeros((1000, 64), np.uint8),), donate=(0,))
    *sound, copy = hlo.kernels_of(HLO)
    refuse_copies(program, sound, in_place=64_000)
    with pytest.raises(UserError, match="Only 0 of 64000 bytes"):
        refuse_copies(program, sound, in_place=0)
    with pytest.raises(UserError, match="It copies"):
        refuse_copies(program, [*sound, copy], in_place=64_000)
