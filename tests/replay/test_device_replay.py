import contextlib
import shutil

import jax
import numpy as np
import pytest

from drqv2 import make_config
from drqv2.envs.factory import make_environment
from drqv2.modes import placement
from drqv2.replay import device
from drqv2.replay.device import DeviceBatches
from drqv2.replay.online import empty_position
from drqv2.replay.sampler import Sampler
from drqv2.replay.store import writer
from drqv2.replay.store.inspection import drop_chunk
from drqv2.replay.store.reading import Store
from drqv2.replay.store.writer import StoreWriter
from drqv2.sampling.draws import Draws
from drqv2.specs import BatchSpec
from tests.support import runs
from tests.support.runs import TINY, flags, train
from tests.support.stores import EMPTY, Model, filled


def assert_same_batches(batches, sampler, requests):
    batches.request(sampler.plan(requests))
    expected = jax.tree.map(lambda *x: np.stack(x), *(sampler.sample(*r) for r in requests))
    found = jax.tree.map(np.asarray, batches.take(len(requests))["batch"].batch)
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), found, expected)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_the_device_gives_the_disks_batches(seed, tmp_path, monkeypatch):
    """Through several streams, a copy that wraps and is outgrown, evictions and restarts."""
    random = np.random.default_rng(seed)
    streams, stack, window = (int(n) for n in random.integers(1, 4, 3))
    capacity = int(random.integers(30, 90))
    monkeypatch.setattr(writer, "CHUNK_ROWS", int(random.integers(10, 60)))
    monkeypatch.setattr(device, "BLOCK", int(random.integers(1, 20)))
    monkeypatch.setattr(device, "_FRESH_BLOCKS", int(random.integers(1, 4)))
    store, model = StoreWriter(tmp_path, EMPTY), Model(seed, (0, 0.15, 0.9)[seed % 3])
    sampler = Sampler(store, BatchSpec(40, window), stack, capacity, seed, streams)
    for _ in range(2):
        room = int(random.integers(1, capacity + 30))
        with contextlib.closing(DeviceBatches(store, room, threads=2)) as batches:
            for index in range(40):
                for _ in range(random.integers(1, 12) if index else 30):
                    stop = store.rows.stop
                    model.advance(store, len(model.steps) % streams)
                    for row in np.arange(stop, store.rows.stop):
                        seen = {n: store.observations(n, row) for n in store.manifest.images}
                        batches.remember(row, seen)
                as_of = len(model.steps) - 10
                store.evict(sampler.oldest_needed(as_of))
                later = [(1000 + index, as_of + 1)] * int(random.integers(2))
                assert_same_batches(batches, sampler, [(index, as_of), *later])
    assert store.steps.start > capacity


def test_a_dropped_chunk_is_left_out_of_the_copy(tmp_path):
    filled(tmp_path, steps=400, commit_every=130)[0].close()
    drop_chunk(sorted(tmp_path.glob("chunk-*"))[1])
    store = Store(tmp_path)
    sampler = Sampler(store, BatchSpec(500, 3), 3, 400, seed=0)
    with contextlib.closing(DeviceBatches(store, 400, threads=1)) as batches:
        assert_same_batches(batches, sampler, [(0, 400)])


@pytest.mark.slow
def test_device_and_disk_learn_the_same_and_store_the_same(drqv2, tiny_run, tmp_path):
    command = ["train", *flags(TINY), "--replay.location=device", f"--run_dir={tmp_path}"]
    status, _, err = drqv2(*command)
    assert status == 0 and "Replay: on the device" in err
    runs.assert_same_run(tmp_path, tiny_run)
    assert drqv2("dataset", "info", tmp_path, "--json") == drqv2(
        "dataset", "info", tiny_run, "--json"
    )


def test_a_damaged_image_never_reaches_the_device(drqv2, tiny_run, tmp_path):
    folder = shutil.copytree(tiny_run, tmp_path / "run")
    chunk = max(folder.glob("replay/chunk-*"))
    runs.flip_byte(chunk, chunk.read_bytes().index(b"images/pixels") + 200)
    status, _, err = drqv2(
        "train", f"--run_dir={folder}", "--frames=410", "--replay.location=device"
    )
    assert status == 1 and f"{chunk.name} is damaged" in err


@pytest.mark.slow
def test_a_long_episodes_copy_is_allocated_once(tmp_path, monkeypatch):
    sizes, allocate = [], DeviceBatches._allocate
    monkeypatch.setattr(DeviceBatches, "_allocate", lambda *a: sizes.append(a[1]) or allocate(*a))
    monkeypatch.setattr("drqv2.envs.counting.Counting.__init__.__defaults__", (10**6,))
    train(tmp_path, {"replay.location": "device", "frames": 1500, "eval_episodes": 0})
    assert len(sizes) == 1 and sizes[0] < 100


@pytest.mark.slow
def test_a_copy_that_outgrows_the_device_gives_way_to_the_disk(
    drqv2, tiny_run, tmp_path, monkeypatch
):
    allocate, sizes = DeviceBatches._allocate, []

    def only_once(self, rows):
        sizes.append(rows)
        allocate(self, 2**45 if sizes[1:] else 60)

    monkeypatch.setattr(device, "BLOCK", 4)
    monkeypatch.setattr(DeviceBatches, "_allocate", only_once)
    status, _, err = drqv2(
        "train", *flags(TINY), "--replay.location=device", f"--run_dir={tmp_path}"
    )
    assert status == 0 and len(sizes) == 2 and "now come from the disk" in err
    runs.assert_same_run(tmp_path, tiny_run)


HUGE = {"frames": 2 * 10**9, "replay.capacity": 10**9, "env.image_size": 512, "agent.channels": 1}


@pytest.mark.slow
def test_a_copy_that_cannot_fit_names_the_setting(drqv2, tmp_path):
    command = ["train", *flags(TINY | HUGE), "--replay.location=device", f"--run_dir={tmp_path}"]
    status, _, err = drqv2(*command)
    assert status == 1 and "ran out of memory" in err and "--replay.location=disk" in err


@pytest.mark.parametrize(
    ("backend", "free", "settings", "said"),
    [
        ("cpu", 10**12, {}, "on the device"),
        ("cpu", 10**12, {"frames": 900_000, "replay.capacity": 10**6}, "decoded by 2 threads"),
        ("gpu", 5 * 10**9, {}, "on the device"),
        ("gpu", 3 * 10**9, {}, "which has 3.0 GB free). That may keep the GPU waiting"),
        ("gpu", 10**12, {"replay.location": "disk"}, "on disk, decoded by 5 threads"),
        ("gpu", 10**18, HUGE, "another process was quicker"),
    ],
)
def test_auto_goes_by_free_memory_and_says_so(backend, free, settings, said, tmp_path, monkeypatch):
    """The card is a stand-in, but the copy is real."""
    config, messages = make_config(TINY | {"replay.location": "auto"} | settings), []
    spec = make_environment("counting", config.env, "gl").spec
    monkeypatch.setattr(placement.jax, "default_backend", lambda: backend)
    monkeypatch.setattr(placement.device, "free_bytes", lambda: free)
    monkeypatch.setattr(placement.device, "usable_cores", lambda: 5)
    for level in ("info", "warning"):
        monkeypatch.setattr(placement._log, level, messages.append)
    replay = placement.open_replay(
        tmp_path, empty_position(spec, {}), spec, Draws.of_one(BatchSpec(2, 1)), config, 1, 1
    )
    replay.close()
    assert len(messages) == 1 and said in messages[0]
    assert replay.location == ("device" if said == "on the device" else "disk")
