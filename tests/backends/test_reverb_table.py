"""What a real server's table gives, against what the run's own store would."""

import contextlib
import dataclasses
import itertools

import dm_env
import jax
import numpy as np
import pytest

from drqv2.config.schema import EnvConfig, ReplayConfig
from drqv2.envs.factory import make_environment
from drqv2.replay.online import empty_position
from drqv2.replay.reverb import support
from drqv2.replay.sampler import Sampler
from drqv2.replay.store.inspection import drop_chunk
from drqv2.replay.store.reading import Store
from drqv2.specs import ArraySpec, BatchSpec, Spec

pytestmark = pytest.mark.reverb
STREAMS = 3


class Counters:
    """Counting environments with a state too. Each action is its step's number."""

    def __init__(self, stack):
        config = EnvConfig(image_size=8, frame_stack=stack)
        self.envs = [make_environment("counting", config, "gl") for _ in range(STREAMS)]
        spec = self.envs[0].spec
        arrays = {**spec.observation, "state": ArraySpec((3,), "float32")}
        self.spec = dataclasses.replace(spec, observation=arrays)
        self.random, self.numbers, self.going = np.random.default_rng(0), itertools.count(), set()

    def play(self, replay, ticks):
        def add(stream, action, timestep):
            timestep.observation["state"] = timestep.observation["pixels"][0, 0].astype("f")
            replay.add(stream, action, timestep)

        for _, (stream, env) in itertools.product(range(ticks), enumerate(self.envs)):
            if stream not in self.going or self.random.random() < 0.03:  # Some are cut short.
                add(stream, None, env.reset_with_seed(int(self.random.integers(2**31))))
            action = np.full(2, next(self.numbers), np.float32)
            add(stream, action, timestep := env.step(action))
            (self.going.discard if timestep.last() else self.going.add)(stream)


def opened(folder, spec, window, position=None, streams=STREAMS, **settings):
    support.load()
    from drqv2.replay.reverb.online import ReverbReplay

    position, config = position or empty_position(spec, {}), ReplayConfig(**settings)
    replay = ReverbReplay(folder, position, spec, BatchSpec(500, window), config, streams)
    return contextlib.closing(replay)


def by_step(batches):
    """The distinct windows, as bytes."""
    windows = {}
    for batch in batches:
        for leaves in zip(*jax.tree.leaves(jax.device_get(batch)), strict=True):
            window = jax.tree.unflatten(jax.tree.structure(batch), leaves)
            content = b"".join(leaf.tobytes() for leaf in leaves)
            assert windows.setdefault(int(window.action[0, 0]), content) == content
    return windows


def sampled(replay):
    """With 20 draws for each of 400 items, one is missed in a million tests."""
    return by_step(jax.tree.map(lambda x: x[0], replay.take(1)["batch"].batch) for _ in range(16))


def stored(replay, folder, stack, window):
    replay.commit()
    with contextlib.closing(Store(folder)) as store:
        sampler = Sampler(store, BatchSpec(64, window), stack, 10**6, 0, STREAMS)
        return by_step(sampler.in_order(store.steps.stop))


@pytest.mark.parametrize(("stack", "window"), [(3, 3), (1, 1), (4, 12)])
def test_the_table_gives_just_the_stores_windows(stack, window, tmp_path):
    counters = Counters(stack)
    with opened(tmp_path, counters.spec, window) as replay:
        counters.play(replay, 130)
        expected = stored(replay, tmp_path, stack, window)
        assert len(expected) >= (130 - window + 1) * STREAMS
        assert sampled(replay) == expected
        assert replay.take(2)["batch"].batch.mask.shape == (2, 500, window)


@pytest.mark.parametrize(
    "dropped", [1, *(pytest.param(n, marks=pytest.mark.full) for n in (None, 2))]
)
def test_a_refilled_table_goes_on_in_the_middle_of_episodes(dropped, tmp_path):
    counters = Counters(3)
    with opened(tmp_path, counters.spec, 3) as replay:
        for _ in range(3):
            counters.play(replay, 33)
            position = replay.commit()
        Counters(3).play(replay, 10)  # After the checkpoint, so they are lost.
    if dropped:
        drop_chunk(sorted(tmp_path.glob("chunk-*"))[dropped])
    assert counters.going
    with opened(tmp_path, counters.spec, 3, position) as replay:
        counters.play(replay, 30)
        assert sampled(replay) == stored(replay, tmp_path, 3, 3)


def test_the_table_and_the_disk_keep_the_newest_steps(tmp_path):
    counters, position, expected = Counters(3), None, {}
    for _ in range(2):
        with opened(tmp_path, counters.spec, 1, position, capacity=90) as replay:
            for _ in range(1 if position else 10):
                counters.play(replay, 20)
                expected |= stored(replay, tmp_path, 3, 1)
                position = replay.commit()
                replay.retain([position])
            windows = sampled(replay)
        assert len(windows) == 90 and windows.items() <= expected.items()
        # Each stream's items go to the server a chunk at a time.
        assert min(windows) > max(expected) - 90 - 40 * STREAMS and max(windows) == max(expected)
        assert len(list(tmp_path.glob("chunk-*"))) <= 3


def test_each_frame_is_stored_once(reverb_server, tmp_path):
    server, address = reverb_server()
    spec, random = Spec({"pixels": ArraySpec((84, 84, 3), "uint8")}, 1, 3), np.random.default_rng(0)
    frames = random.integers(256, size=(40, 6, 84, 84, 3), dtype=np.uint8)  # They cannot shrink.
    with opened(tmp_path / "replay", spec, 3, streams=1, address=address) as replay:
        for first, *rest in frames:
            replay.add(0, None, dm_env.restart({"pixels": first}))
            for frame in rest:
                replay.add(0, np.zeros(1), dm_env.transition(0.0, {"pixels": frame}))
    server.localhost_client().checkpoint()
    # Now and then a chunk or two, of 30, are held twice. Whole stacks would give 3 or more.
    assert 1 < next(tmp_path.rglob("chunks.tfrecord")).stat().st_size / frames.nbytes < 1.3


def test_a_signature_fits_whatever_its_columns_are_called(reverb_server):
    import tensorflow as tf

    from drqv2.replay.reverb import items
    from drqv2.replay.reverb.table import Table

    spec = Counters(3).spec
    named = tf.nest.map_structure(lambda c: tf.TensorSpec.from_spec(c, "x"), items.signature(spec))
    assert Table(reverb_server(signature=named)[1]).check_fits(spec).signature == named


def test_a_slow_client_is_not_taken_for_a_blocked_table(reverb_server, monkeypatch):
    from drqv2.replay.reverb import table

    monkeypatch.setattr(table, "_CHECKING_SECONDS", 0)
    attempts = itertools.count()

    def attempt():
        if next(attempts) < 10:
            raise TimeoutError
        return "done"

    assert table.Table(reverb_server()[1]).wait_for(attempt) == "done"


@pytest.mark.parametrize("backend", ["local", "reverb"])
def test_the_benchmark_runs(backend, tmp_path, monkeypatch):
    from benchmarks import frames, replay_backends

    episode = np.zeros((frames.STEPS + 1, 84, 84, 3), np.uint8)
    monkeypatch.setattr(frames, "episode", lambda _: episode)
    for name, value in {"SCRATCH": tmp_path, "ROUNDS": 1, "BATCHES": 2}.items():
        monkeypatch.setattr(replay_backends, name, value)
    figures = replay_backends.measure(backend, 2 * frames.STEPS)
    assert (figures["server_mb"] > 0) == (backend == "reverb")
    assert figures["updates_per_second_prefetched"]["median"] > 0
