"""Burn-in, first steps and later steps, against the plain model of a store."""

import collections
import contextlib
import itertools

import jax
import numpy as np
import pytest
from scipy import stats

from drqv2 import Draw, Spec
from drqv2.config.schema import ReplayConfig
from drqv2.replay import episodes
from drqv2.replay.feedback import open_feed
from drqv2.replay.fixed import FixedReplay, StorePart
from drqv2.replay.store.reading import Store
from drqv2.replay.store.writer import StoreWriter
from drqv2.sampling.draws import Draws, abstract_samples, mix
from tests.support.stores import EMPTY, OBSERVATION, Model, filled

STACK = 2
SPEC = Spec(OBSERVATION, 1, STACK)


def check(model, sample, as_of, capacity):
    """Returns each window's step, and its later one."""
    sample = jax.tree.map(lambda x: np.asarray(x[0]), sample)
    numbers = model.check(sample.batch, STACK, as_of, capacity)
    later, burn_in = model.check(sample.later, STACK, as_of, capacity), sample.before.mask.shape[1]
    for row, number in enumerate(numbers):
        episode, index = model.steps[number]
        assert sample.first[row] == (index == 0)
        assert episode.steps[index + sample.later_by[row]][0] == later[row]
        times = np.arange(index - burn_in, index)
        assert sample.before.mask[row].tolist() == (times >= 0).tolist()
        wanted = [episode.steps[time][0] for time in times if time >= 0]
        assert sample.before.action[row, times >= 0, 0].tolist() == wanted
        seen = np.clip(range(index - burn_in + 1 - STACK, index + 1), 0, None)
        frames = [episode.observations[time]["pixels"] for time in seen]
        np.testing.assert_array_equal(sample.before.frames["pixels"][row], frames)
    return numbers, later


@pytest.mark.parametrize("seed", range(4))
def test_they_are_of_the_windows_episode_while_streams_come_and_go(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(episodes, "_ROWS_BETWEEN_SWEEPS", 5)
    store, model, streams = StoreWriter(tmp_path, EMPTY), Model(seed, 0.1), 1 + seed % 3
    draws = Draws({"a": Draw(30, 3, burn_in=4, later=True), "b": Draw(2, 5)}, {})
    config = ReplayConfig(capacity=60, lag=1, prefetch_depth=1)
    feed = open_feed(store, draws, STACK, config, seed, streams, 0, 100 * (seed % 2))
    with contextlib.closing(store), contextlib.closing(feed):
        for number in range(300):
            model.advance(store, int(model.random.integers(streams)))
            if number > 80 and number % 20 == 0:
                store.commit()
                store.evict(feed.sampler.oldest_needed(number))
                feed.plan(1, [number + 1])
                samples = feed.take(1)
                check(model, samples["a"], number + 1, 60)
        assert store.rows.start > 0
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), samples)
    assert shapes == abstract_samples(SPEC, draws, (1,))
    assert mix(samples, samples)["a"].before.mask.shape == (1, 60, 4)


def test_the_later_step_is_drawn_evenly_and_the_same_after_a_resume(tmp_path):
    store, model = filled(tmp_path, 25, streams=2)
    store.close()
    draws = Draws({"a": Draw(4000, 1, burn_in=1, later=True)}, {})

    def drawn(first, count):
        arguments = [StorePart(tmp_path, store.manifest)], SPEC, draws, ReplayConfig(), 1, first
        with contextlib.closing(FixedReplay(*arguments)) as replay:
            return [replay.take(1)["a"] for _ in range(count)][-1]

    jax.tree.map(np.testing.assert_array_equal, sample := drawn(0, 2), drawn(1, 1))
    pairs = collections.Counter(zip(*check(model, sample, 25, 25), strict=True))
    shares = {
        (number, later[0]): 1 / (len(episode.steps) - index)
        for number, (episode, index) in enumerate(model.steps)
        for later in episode.steps[index:]
    }
    expected = np.array([*shares.values()]) * 4000 / 25
    assert stats.chisquare([pairs[pair] for pair in shares], expected).pvalue > 1e-3


def test_several_stores_give_each_of_their_windows_evenly_and_none_across_two(tmp_path):
    parts, windows = [], set()
    for seed, steps in enumerate((20, 45, 30)):
        store, _ = filled(tmp_path / str(seed), steps, 2, commit_every=7, seed=seed)
        if seed:  # As a run's replay that has been full.
            store.evict(15)
        parts.append(StorePart(store.directory, store.commit()))
        store.close()

    def drawn(parts):
        draws = Draws({"a": Draw(6000, 3)}, {})
        with contextlib.closing(FixedReplay(parts, SPEC, draws, ReplayConfig(), 1)) as replay:
            batch = jax.device_get(replay.take(1)["a"].batch)
        rows = np.hstack([x.reshape(6000, -1) for x in jax.tree.leaves(batch)])
        return collections.Counter(row.tobytes() for row in rows)

    assert Store(parts[1].directory).rows.start > 0
    windows.update(itertools.chain.from_iterable(drawn([part]) for part in parts))
    joined = drawn(parts)
    assert joined.keys() == windows and stats.chisquare([*joined.values()]).pvalue > 1e-3
