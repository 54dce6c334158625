"""The same source, built by g++ for sanitizers and other processors, against Warp's build."""

import platform
import shutil
import subprocess
from pathlib import Path

import jax
import numpy as np
import pytest

from drqv2.kernels import library
from drqv2.kernels.convolutions import activations
from drqv2.kernels.encoder import _attributes
from tests.kernels.cases import assert_close, random_encoder

pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="left out: these build for x86-64"),
]
SOURCES = Path(library.__file__).parent / "native"
CHECKED = "-O1 -fsanitize=address,undefined -fno-sanitize-recover=all"
BUILDS = {
    "avx2, address sanitizer": (f"g++ -march=haswell {CHECKED}", ""),
    "avx-512's blocks": ("g++ -O1 -DDRQV2_LANES=16 -DDRQV2_ROWS=12 -fsanitize=address", ""),
    "sse2, thread sanitizer": ("g++ -O1 -fsanitize=thread", "setarch -R"),
    "neon": ("aarch64-linux-gnu-g++ -O1 -static", "qemu-aarch64"),
}


def random_calls():
    """Each is a kernel's name, its inputs, its attributes, and its outputs' shapes."""
    random = np.random.default_rng(0)

    def floats(*shape):
        return random.normal(size=shape).astype(np.float32)

    for case in range(16):
        images, params, recipe = random_encoder(random, (16, 32, 48), largest=24)
        layers = jax.eval_shape(lambda: activations(images, params, recipe))  # noqa: B023
        attributes, kept = _attributes(images, recipe), [floats(*x.shape) for x in layers]
        yield "encoder", [images, *params], attributes, layers[-1:] if case % 2 else layers
        given = [images, *params, *kept, floats(*kept[-1].shape)]
        yield "encoder_gradient", given, attributes, params
    for case in range(16):
        sides = random.integers(1, 40), random.integers(1, 150), random.integers(300, 5000)
        (rows, depth, columns), flipped = random.permutation(sides), np.array(divmod(case % 4, 2))
        a = floats(*(rows, depth)[:: -1 if flipped[0] else 1])
        b = floats(*(depth, columns)[:: -1 if flipped[1] else 1])
        yield "dense", [a, b], {"flipped": flipped}, [floats(rows, columns)]
    for rows, depth, columns, flipped in ((40, 192, 112, (0, 0)), (96, 41, 256, (1, 0))):
        a = floats(*(rows, depth)[:: -1 if flipped[0] else 1])
        flips = {"flipped": np.array(flipped)}
        yield "dense", [a, floats(depth, columns)], flips, [floats(rows, columns)]
    for shape in ((16, 16), (17, 50), (900, 401)):
        x, scales = floats(*shape), floats(shape[0], 1)
        yield "standardize", [x], {"epsilon": np.float32([1e-5])}, [x, scales]
        yield "standardize_change", [x, floats(*shape), scales], {}, [x]
        yield "elu", [x], {}, [x]
    for case in range(10):
        batch, height, width = (150, 50, 50) if case == 1 else random.integers(1, 12, 3)
        depth, colours = 3 if case % 2 else 2, case % 5 + 1
        frames = random.integers(256, size=(batch, 5, height, width, colours), dtype=np.uint8)
        stacks = random.integers(256, size=(batch, height, width, depth * colours), dtype=np.uint8)
        yield "stack", [frames, random.integers(-7, 7, batch, dtype=np.int32)], {}, [stacks]
        yield "shift", [stacks, random.integers(-13, 13, (batch, 2), dtype=np.int32)], {}, [stacks]


@pytest.fixture(scope="module")
def calls():
    assert library.in_use()
    return [
        (name, inputs, attributes, library.call(name, outputs)(*inputs, **attributes))
        for name, inputs, attributes, outputs in random_calls()
    ]


def message(calls, threads):
    """As driver.cc reads it."""

    def numbers(*values):
        return np.array(values, np.int64).tobytes()

    for name, inputs, attributes, outputs in calls:
        yield numbers(library.NAMES.index(name), threads)
        for arrays in (inputs, [attributes[name] for name in sorted(attributes)], outputs):
            yield numbers(len(arrays))
            for array in arrays:
                yield numbers(array.dtype.itemsize, array.ndim, *array.shape)
                yield b"" if arrays is outputs else array.tobytes()


@pytest.mark.parametrize("build", BUILDS)
def test_each_build_agrees_and_any_number_of_threads_gives_the_same_bits(build, calls, tmp_path):
    compiler, runner = (words.split() for words in BUILDS[build])
    assert shutil.which(compiler[0]), f"Install {compiler[0]}: .ci/run lists the packages."
    program, source = tmp_path / "driver", Path(__file__).with_name("driver.cc")
    flags = ["-std=c++17", "-w", "-pthread", f"-I{SOURCES}", f"-I{jax.ffi.include_dir()}"]
    subprocess.run([*compiler, *flags, source, "-o", program], check=True)
    # New memory is filled with NaN, so that reading it before it is written shows.
    variables = {"ASAN_OPTIONS": "malloc_fill_byte=255:max_malloc_fill_size=100000000"}
    runner = [shutil.which(word) or word for word in runner]
    alone, together = (
        subprocess.check_output(
            [*runner, program], input=b"".join(message(calls, n)), env=variables
        )
        for n in (1, 5)
    )
    assert alone == together
    offset = 0
    for *_, outputs in calls:
        for wanted in outputs:
            found = np.frombuffer(alone, wanted.dtype, wanted.size, offset).reshape(wanted.shape)
            assert_close(found, wanted)
            offset += wanted.nbytes
    assert offset == len(alone)
