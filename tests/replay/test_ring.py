"""The replay of a run on the device, beside the host's sampler on the same steps."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import drqv2
from drqv2.replay.mirror import Mirror
from drqv2.replay.online import empty_position
from drqv2.replay.ring import Ring, _choose
from drqv2.replay.sampler import Sampler
from drqv2.replay.store.chunk import FIRST, LAST, MID
from drqv2.sampling.draws import Draws

KEY = jax.random.PRNGKey(0)
ARRAYS = {"pixels": drqv2.ArraySpec((2, 2, 1), "uint8"), "state": drqv2.ArraySpec((1,), "float32")}


def filled(ring, ticks, random, mirror=None):
    """Each reward is its row's number."""
    columns, add = ring.columns(), jax.jit(ring.add)
    arrays = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), columns)
    masses, kinds = ring.no_masses(), np.full(ring.worlds, LAST)
    for tick in range(ticks):
        rows = {k: random.uniform(0, 200, x.shape[1:]).astype(x.dtype) for k, x in columns.items()}
        drawn = random.choice([FIRST, MID, LAST], ring.worlds, p=[0.1, 0.7, 0.2])
        rows["kind"] = kinds = np.where(kinds == LAST, FIRST, drawn).astype(np.uint8)
        rows["reward"] = np.float32(tick * ring.worlds + np.arange(ring.worlds))
        arrays, masses = add(arrays, masses, tick, rows)
        if mirror:
            mirror.add_rows({name: x[None] for name, x in rows.items()})
    return arrays, masses


@pytest.mark.parametrize(
    ("worlds", "stack", "steps", "held", "ticks"),
    [(3, 3, 3, 8, 30), (1, 1, 1, 5, 9), (4, 2, 5, 50, 12)],
)
def test_it_draws_evenly_the_very_windows_that_the_store_has(
    worlds, stack, steps, held, ticks, tmp_path
):
    spec, needs = drqv2.Spec(ARRAYS, 2, stack), drqv2.BatchSpec(3000, steps)
    ring = Ring(spec, Draws.of_one(needs), worlds, held * worlds, ticks)
    with contextlib.closing(Mirror(tmp_path, empty_position(spec, {}), ring)) as mirror:
        arrays, masses = filled(ring, ticks, np.random.default_rng(0), mirror)
        batch = jax.jit(ring.sample)(arrays, masses, KEY, ticks - 1)[0]["batch"].batch
        mirror.commit()
        store, drawn = mirror._store, np.asarray(batch.reward[:, 0], int)
        step_rows = store.steps.get("row", np.arange(store.steps.stop))
        sampler = Sampler(store, needs, stack, 10**6, 0, worlds)
        (rows, mask), _ = sampler.windows(np.searchsorted(step_rows, drawn), len(step_rows))
        theirs = sampler.without_images(rows, mask)
        theirs = theirs._replace(frames=theirs.frames | store.images(rows))
    jax.tree.map(np.testing.assert_array_equal, batch, theirs)
    ripe = (step_rows // worlds >= ticks - held) & (step_rows // worlds <= ticks - steps)
    found, counts = np.unique(drawn, return_counts=True)
    assert found.tolist() == step_rows[ripe].tolist() and stats.chisquare(counts).pvalue > 1e-3


def test_priorities_set_the_frequencies_and_the_weights_of_the_draws_that_share_them():
    rule = drqv2.Prioritized(exponent=0.5, correction=1)
    draws = {"a": drqv2.Draw(5000, 1, rule), "b": drqv2.Draw(2, 2, rule), "c": drqv2.Draw(5000)}
    ring = Ring(drqv2.Spec(ARRAYS, 2), Draws(draws, {}), 2, 12, 20)
    arrays, masses = filled(ring, 20, np.random.default_rng(1))
    live = np.flatnonzero(masses["by_a"].of_rows)
    masses = ring.prioritize(masses, {"b": live[:2]}, {"b": jnp.array([16.0, 0.0])})
    samples, places = jax.jit(ring.sample)(arrays, masses, KEY, 19)
    wanted = np.array([4.0] + [1.0] * (len(live) - 2))
    found, counts = np.unique(places["a"], return_counts=True)
    assert found.tolist() == np.delete(live, 1).tolist() and masses["by_a"].largest == 4
    assert stats.chisquare(counts, wanted * 5000 / wanted.sum()).pvalue > 1e-3
    np.testing.assert_allclose(samples["a"].weight, np.where(places["a"] == live[0], 0.25, 1))
    assert np.unique(places["c"]).tolist() == live.tolist()


@pytest.mark.parametrize("ticks", [9, 14, 30])
def test_priorities_fade_with_the_steps_of_all_worlds(ticks):
    draws = {"a": drqv2.Draw(50_000, 2, drqv2.Fading(0.5, steps=9, floor=0.1))}
    ring = Ring(drqv2.Spec(ARRAYS, 2), Draws(draws, {}), 3, 33, ticks)
    arrays, masses = filled(ring, ticks, random := np.random.default_rng(ticks))
    live = np.flatnonzero(masses["by_a"].of_rows)
    priorities = random.uniform(1, 9, len(live))
    masses = ring.prioritize(masses, {"a": live}, {"a": jnp.array(priorities)})
    sample = jax.jit(ring.sample)(arrays, masses, KEY, ticks - 1)[0]["a"]
    numbers, is_step = np.ravel(arrays["reward"]), np.ravel(arrays["kind"]) >= MID
    ages = np.array([(is_step & (numbers > numbers[row])).sum() for row in live])
    wanted = np.sqrt(priorities) * np.maximum(0.1, (0.1 ** (1 / 9)) ** ages)
    found, counts = np.unique(sample.start, return_counts=True)
    assert found.tolist() == live.tolist() and (sample.weight == 1).all()
    assert (numbers[sample.start] == sample.batch.reward[:, 0]).all()
    assert stats.chisquare(counts, 50_000 * wanted / wanted.sum()).pvalue > 1e-3


def test_a_choice_among_many_follows_the_masses_and_never_takes_a_zero():
    masses, spots = np.zeros(40_000, np.float32), [0, 31, 32, 1024, 39_999]
    masses[spots] = 1, 2, 3, 4, 10
    found, counts = np.unique(_choose(jax.random.PRNGKey(0), masses, 4000), return_counts=True)
    assert found.tolist() == spots and stats.chisquare(counts, 200 * masses[spots]).pvalue > 1e-3


def test_burn_in_and_first_steps_are_the_stores_too(tmp_path):
    spec, draws = drqv2.Spec(ARRAYS, 2, 2), Draws({"a": drqv2.Draw(500, 2, burn_in=3)}, {})
    ring = Ring(spec, draws, 3, 24, 30)
    with contextlib.closing(Mirror(tmp_path, empty_position(spec, {}), ring)) as mirror:
        arrays, masses = filled(ring, 30, np.random.default_rng(0), mirror)
        sample = jax.jit(ring.sample)(arrays, masses, KEY, 29)[0]["a"]
        mirror.commit()
        store = mirror._store
        step_rows = store.steps.get("row", np.arange(store.steps.stop))
        steps = np.searchsorted(step_rows, np.asarray(sample.batch.reward[:, 0], int))
        sampler = Sampler(store, drqv2.BatchSpec(500, 2), 2, 10**6, 0, 3, 3)
        earlier = sampler.windows(steps, len(step_rows), 3)[0].rows[:, :-2]
        is_step = store.rows.get("kind", earlier[:, 2:]) != FIRST
        np.testing.assert_array_equal(
            sample.before.frames["pixels"], store.images(earlier)["pixels"]
        )
    np.testing.assert_array_equal(sample.before.mask, is_step)
    np.testing.assert_array_equal(sample.before.reward[is_step], earlier[:, 2:][is_step])
    assert (sample.first == ~is_step[:, -1]).all() and 0 < sample.first.mean() < 1
