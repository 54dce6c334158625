import copy
import os
import resource

import jax
import numpy as np
import pytest

from drqv2.errors import UserError
from drqv2.replay.sampler import Sampler
from drqv2.replay.store import writer
from drqv2.replay.store.inspection import describe
from drqv2.replay.store.reading import Store
from drqv2.replay.store.writer import StoreWriter
from drqv2.sampling.draws import with_images
from drqv2.specs import BatchSpec
from tests.support.stores import EMPTY, Model, filled


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_the_store_agrees_with_a_plain_model(seed, tmp_path, monkeypatch):
    """Through appends from several streams, evictions, commits, crashes and samples."""
    random = np.random.default_rng(seed)
    streams, stack, window = (int(n) for n in random.integers(1, 5, 3))
    capacity = int(random.integers(30, 90))
    monkeypatch.setattr(writer, "CHUNK_ROWS", int(random.integers(3, 40)))
    monkeypatch.setattr(writer, "_DICTIONARY_ROWS", (60, 300))
    store, model = StoreWriter(tmp_path, EMPTY), Model(seed, random.choice([0, 0.15, 0.9]))
    commits, checked = [(store.commit(), copy.deepcopy(model))], 0

    for index in range(150):
        sampler = Sampler(store, BatchSpec(6, window), stack, capacity, seed, streams)
        for _ in range(random.integers(1, 12)):
            model.advance(store, int(random.integers(streams)))
        store.evict(sampler.oldest_needed(len(model.steps) - 10))
        if len(model.steps) >= 30:
            as_of = len(model.steps) - int(random.integers(11))
            checked += len(model.check(sampler.sample(index, as_of), stack, as_of, capacity))
        if random.random() < 0.15:
            commits = [commits[-1], (store.commit(), copy.deepcopy(model))]
            store.retain(manifest for manifest, _ in commits)
        elif random.random() < 0.06:  # A crash, and a return to either commit.
            store.close()
            commits = commits[: random.integers(1, 3)]
            store, model = StoreWriter(tmp_path, commits[-1][0]), copy.deepcopy(commits[-1][1])
            store.retain(manifest for manifest, _ in commits)
        assert store.steps.stop == len(model.steps)

    store.commit()
    store.retain([])
    assert checked > 500 and store.steps.start > 0
    assert len(list(tmp_path.glob("chunk-*"))) == len(store.manifest.chunks)
    assert store.steps.stop - store.steps.start < capacity + stack * streams + 10 + 2 * 40


def test_sampling_is_uniform_over_the_newest_complete_steps(tmp_path):
    store, model = filled(tmp_path, steps=500, streams=3, commit_every=70)
    sampler = Sampler(store, BatchSpec(500, 3), 3, capacity=200, seed=0, streams=3)
    numbers = np.concatenate([sampler.sample(k, 480).action[:, 0, 0] for k in range(100)])
    found, counts = np.unique(numbers, return_counts=True)
    assert found.tolist() == [n for n in range(280, 480) if model.is_complete(n, 3, 480)]
    expected, freedom = counts.mean(), len(counts) - 1
    chi_square = np.sum((counts - expected) ** 2 / expected)
    assert abs(chi_square - freedom) < 4 * np.sqrt(2 * freedom)


def test_a_batch_does_not_depend_on_what_was_stored_since(tmp_path):
    store, model = filled(tmp_path, steps=50, streams=2)
    sampler = Sampler(store, BatchSpec(200, 3), 3, capacity=40, seed=0, streams=2)
    before = sampler.sample(7, as_of=50)
    for number in range(2000):  # Enough to train a dictionary, and to make the index grow.
        model.advance(store, number % 2)
    np.testing.assert_equal(sampler.sample(7, as_of=50), before)
    assert np.any(sampler.sample(8, as_of=50).action != before.action)


def test_steps_are_sampled_before_their_episode_ends_but_not_before_their_window(tmp_path):
    store, model = StoreWriter(tmp_path, EMPTY), Model(0, end_chance=0)
    sampler = Sampler(store, BatchSpec(4, 3), 3, capacity=10, seed=0)
    for as_of in range(3):
        with pytest.raises(UserError, match="no complete window"):
            sampler.sample(0, as_of)
        model.advance(store, 0)
    assert model.check(sampler.sample(0, 3), 3, 3, 10).tolist() == [0] * 4


def test_bad_rows_are_refused_and_not_stored(tmp_path):
    store, observation = StoreWriter(tmp_path, EMPTY), Model(0).observation()
    with pytest.raises(ValueError, match="add a reset first"):
        store.add_step(0, [0], 0, 1, observation, False)
    with pytest.raises(ValueError, match="pixels is float64"):
        store.add_reset(0, observation | {"pixels": np.zeros((6, 5, 3))})
    assert store.rows.stop == 0


@pytest.mark.slow
def test_more_chunks_than_descriptors(tmp_path):
    store, model = filled(tmp_path, steps=600, commit_every=2)
    store.close()
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    in_use = len(os.listdir("/dev/fd"))
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(256, 2 * in_use + 20), limits[1]))
    try:
        store = Store(tmp_path)
        model.check(Sampler(store, BatchSpec(500, 3), 3, 600, 0).sample(0, 600), 3, 600, 600)
        store.close()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert len(store.manifest.chunks) == 300 and len(os.listdir("/dev/fd")) <= in_use


def test_describe_counts_what_the_model_holds(tmp_path):
    _, model = filled(tmp_path, steps=300, streams=3, commit_every=50)
    report = describe(tmp_path)
    assert report["steps"] == 300
    assert report["episodes"] == len({id(episode) for episode, _ in model.steps})
    assert report["total_reward"] == sum(episode.steps[i][1] for episode, i in model.steps)
    assert report["bytes"] == sum(path.stat().st_size for path in tmp_path.glob("*.npz"))


@pytest.mark.parametrize("size", [1, 500])
def test_batches_planned_together_are_those_planned_alone(size, tmp_path):
    store, _ = filled(tmp_path, steps=400, commit_every=130)
    sampler = Sampler(store, BatchSpec(size, 3), 3, 200, seed=0)
    requests = list(enumerate(range(12, 400, 31)))
    plan = sampler.plan(requests)
    together = with_images(plan.batches, plan.rows, store.images)["batch"].batch
    alone = jax.tree.map(lambda *x: np.stack(x), *(sampler.sample(*r) for r in requests))
    jax.tree.map(np.testing.assert_array_equal, together, alone)
