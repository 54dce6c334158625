"""Selectors, and the feed that they choose for, against plain models."""

import contextlib
import dataclasses
import itertools

import jax
import numpy as np
import pytest

from drqv2 import Draw, Fading, Prioritized, Selector, UserError
from drqv2.config.schema import ReplayConfig
from drqv2.replay.feedback import open_feed
from drqv2.replay.store.writer import StoreWriter
from drqv2.runs.checkpoints import named_leaves
from drqv2.sampling.draws import Draws, mix
from drqv2.sampling.report import Report
from drqv2.sampling.sum_tree import SumTree
from examples.recent_replay import Recent
from tests.support.stores import EMPTY, Model, filled

STACK = 3


def assert_fits(steps, masses):
    """By chi-squared, within five of its standard deviations. `masses` is by step."""
    possible = {step: mass for step, mass in masses.items() if mass}
    assert set(steps.tolist()) <= possible.keys()
    wanted = len(steps) * np.array(list(possible.values())) / sum(possible.values())
    counts = np.bincount(steps, minlength=max(possible) + 1)[list(possible)]
    assert ((counts - wanted) ** 2 / wanted).sum() < len(wanted) + 5 * (2 * len(wanted)) ** 0.5


def test_the_worked_example_of_probabilities_and_weights():
    selector, random = Prioritized(0.5, 1), np.random.default_rng(0)
    selector.choose(random, range(3), 1, 0)
    selector.update(np.arange(3), np.float32([1, 4, 16]))
    steps, weights = selector.choose(random, range(3), 70_000, 0)
    assert_fits(steps, {0: 1, 1: 2, 2: 4})
    np.testing.assert_allclose(weights, np.array([1, 0.5, 0.25])[steps])


@pytest.mark.parametrize("seed", range(6))
def test_frequencies_and_weights_fit_the_priorities_through_growth_eviction_and_restoring(seed):
    random, selector = np.random.default_rng(seed), Prioritized(0.6, 0.4)
    capacity, stop, largest, priorities = [5, 16, 17, 100, 300, 700][seed], 0, 1.0, {}
    for _ in range(25):
        stop += int(random.choice([1, 3, 40, 350]))
        held = range(max(stop - capacity, 0), stop)
        priorities = {step: priorities.get(step, largest) for step in held}
        steps, weights = selector.choose(random, held, 40_000, 0)
        assert_fits(steps, {step: p**0.6 for step, p in priorities.items()})
        least = min(p for p in priorities.values() if p)
        wanted = [(priorities[step] / least) ** (-0.6 * 0.4) for step in steps[:99]]
        np.testing.assert_allclose(weights[:99], wanted)

        new = np.float32(random.lognormal(size=60) * (random.random(60) > 0.1))
        selector.update(steps[:60], new)
        priorities |= dict(zip(steps[:60].tolist(), new.tolist(), strict=True))
        largest, saved = max(largest, float(new.max())), selector.snapshot()
        if random.random() < 0.3:
            selector = Prioritized(0.6, 0.4)
            selector.restore({name: np.array(value) for name, value in saved.items()})
    assert held.start > 0


def test_no_share_lands_on_an_empty_slot():
    random = np.random.default_rng(0)
    for size in (1, 2, 16, 4096, 2**13, 2**17):
        tree, slots = SumTree(size), random.integers(size, size=9)
        tree.set(np.arange(size), 1e30)
        tree.set(np.arange(size), 0.0)
        tree.set(slots, 10 ** random.uniform(-20, 20, 9))
        edges = tree.get(np.arange(size)).cumsum() / tree.total
        shares = np.r_[0, edges, np.nextafter(edges, 0)].clip(0, np.nextafter(1, 0))
        assert set(tree.find(shares)) <= set(slots)


@pytest.mark.parametrize("size", [64, 2**13, 2**17])
def test_a_tree_of_any_depth_finds_what_a_running_sum_finds(size):
    random, tree, masses = np.random.default_rng(0), SumTree(size), np.zeros(size)
    for count in (size, 40, 1):
        slots = random.permutation(size)[:count]
        masses[slots] = random.integers(5, size=count) * (0.5 if count == 1 else 1)
        tree.set(slots, masses[slots])
        shares = random.random(300)
        expected = masses.cumsum().searchsorted(shares * masses.sum(), "right")
        assert np.array_equal(tree.find(shares), expected)
        assert tree.smallest == masses[masses > 0].min()


@pytest.mark.parametrize(("steps", "floor"), [(20, 0.1), (1, 0.5), (500, 0.01), (20, 1.0)])
def test_a_fading_priority_is_drawn_by_the_formula(steps, floor):
    selector, random = Fading(0.5, steps, floor), np.random.default_rng(0)
    for held in (range(10), range(50), range(30, 94), range(90, 140)):
        selector.choose(random, held, 1, 0)
        priorities = random.choice(np.float32([0, 1, 4, 25]), len(held))
        selector.update(np.array(held), priorities)
        masses = {
            step: priority**0.5 * max(floor, (floor ** (1 / steps)) ** (held[-1] - step))
            for step, priority in zip(held, priorities.tolist(), strict=True)
        }
        chosen, weights = selector.choose(random, held, 100_000, 0)
        assert_fits(chosen, masses)
        assert (weights == 1).all()


def test_a_restored_rule_fades_as_it_did():
    saved, other = Fading(0.4, 100, 0.1), Fading(0.9, 50, 0.5)
    saved.choose(np.random.default_rng(0), range(500), 1, 0)
    other.restore({name: np.array(value) for name, value in saved.snapshot().items()})
    np.testing.assert_equal(
        *(x.choose(np.random.default_rng(1), range(500), 99, 1) for x in (saved, other))
    )


def test_with_a_floor_of_1_nothing_fades():
    rules = Fading(0.4, 20, 1.0), Prioritized(0.4, 0)
    np.testing.assert_equal(*(x.choose(np.random.default_rng(0), range(50), 99, 0) for x in rules))


def test_windows_have_the_same_start_only_if_they_are_the_same_step(tmp_path):
    store, _ = filled(tmp_path, 30)
    with contextlib.closing(store), feed_of(store, {"a": Draw(50, 2)}) as feed:
        samples = take(feed, itertools.repeat(30))
    start, numbers = mix(samples, samples)["a"].start[0], numbers_of(samples["a"])[0]
    numbers = np.r_[numbers, numbers + 100]  # As if the others came from demonstrations.
    np.testing.assert_array_equal(start[:, None] == start, numbers[:, None] == numbers)


def test_the_examples_rule_halves_a_steps_chance_with_its_age():
    steps, _ = Recent(10).choose(np.random.default_rng(0), range(70, 95), 50_000, 0)
    assert_fits(steps, {step: 2 ** (step / 10) for step in range(70, 95)})


def feed_of(store, draws, lag=3, capacity=10**6, device_steps=0, first=0, streams=1):
    config = ReplayConfig(capacity=capacity, lag=lag, prefetch_depth=2)
    feed = open_feed(store, Draws(draws, {}), STACK, config, 7, streams, first, device_steps)
    return contextlib.closing(feed)


def take(feed, as_of, count=1):
    feed.plan(count, as_of)
    return jax.device_get(feed.take(count))


def numbers_of(sample):
    return sample.batch.action[..., 0, 0].astype(int)


def report(feed, **priorities):
    count = len(next(iter(priorities.values())))
    feed.prioritize(Report("mine", feed.taken - count, count, priorities), {})


def test_a_feed_draws_complete_windows_by_the_priorities_that_it_heard_also_after_eviction(
    tmp_path,
):
    store, model, shared = StoreWriter(tmp_path, EMPTY), Model(0), Prioritized(1, 1)
    draws = {"long": Draw(500, 5, shared), "short": Draw(500, 1, shared), "plain": Draw(500, 2)}
    with contextlib.closing(store), feed_of(store, draws, 1, capacity=60, streams=2) as feed:
        for stop in (50, 130, 400):
            while len(model.steps) < stop:
                model.advance(store, len(model.steps) % 2)
                if len(model.steps) % 25 == 0:
                    store.commit()
            store.evict(feed.sampler.oldest_needed(stop))
            rounds = []
            for _ in range(40):
                rounds.append(take(feed, [stop]))
                report(feed, short=1.0 + numbers_of(rounds[-1]["short"]) % 7)
            held = range(max(stop - 60, 0), stop)
            for name, draw in draws.items():
                last = jax.tree.map(lambda x: x[0], rounds[-1][name])
                found = model.check(last.batch, STACK, stop, 60)
                mass = (lambda step: 1 + step % 7) if draw.select else np.ones_like
                whole = [step for step in held if model.is_complete(step, draw.steps, stop)]
                steps = np.concatenate([numbers_of(each[name])[0] for each in rounds[10:]])
                assert_fits(steps, {step: mass(step) for step in whole})
                np.testing.assert_allclose(last.weight * mass(found), 1, rtol=1e-6)
            rewards = [episode.steps[i][1] for episode, i in model.steps[held.start :]]
            assert last.reward_scale == pytest.approx(np.mean(rewards))
        assert store.steps.start > 0


@pytest.mark.parametrize("lag", [1, 4])
def test_a_priority_takes_effect_exactly_lag_updates_later(lag, tmp_path):
    store, _ = filled(tmp_path, 100)
    with contextlib.closing(store), feed_of(store, {"a": Draw(9, 1, Prioritized(1))}, lag) as feed:
        first = numbers_of(take(feed, itertools.repeat(100))["a"])
        report(feed, a=np.full((1, 9), 1e9))
        later = [numbers_of(take(feed, itertools.repeat(100))["a"]) for _ in range(lag)]
    assert [np.isin(each, first).all() for each in later] == [False] * (lag - 1) + [True]


@pytest.mark.parametrize("seed", range(3))
def test_the_disk_the_device_groups_and_a_resume_all_give_the_same_samples(seed, tmp_path):
    store, _ = filled(tmp_path, 300, streams=3, commit_every=70, seed=seed)
    shared, lengths = Prioritized(), [100 + 8 * index for index in range(24)]
    draws = {"a": Draw(6, 4, shared), "b": Draw(5, 2, shared), "c": Draw(4, 1, Counting())}
    draws |= {"d": Draw(3, 1, Annealed()), "e": Draw(5, 2, Fading(steps=30))}

    def run(first, stop, group, device_steps, saved=None):
        with feed_of(store, draws, 4, 90, device_steps, first, streams=3) as feed:
            if saved:
                feed.restore(saved)
            taken = []
            for index in range(first, stop, group):
                taken.append(take(feed, lengths[index:], group))
                report(feed, **{name: taken[-1][name].batch.reward[..., 0] for name in "be"})
            return taken, named_leaves(feed.snapshot(lengths[stop:]))

    def whole(taken):
        return jax.tree.map(lambda *arrays: np.concatenate(arrays), *taken)

    with contextlib.closing(store):
        wanted, end = run(0, 20, 1, 0)
        start, saved = run(0, 8, 4, 300)
        rest, other_end = run(8, 20, 2, 300 * (seed % 2), saved)
    jax.tree.map(
        np.testing.assert_array_equal, (whole(start + rest), other_end), (whole(wanted), end)
    )
    assert end["selectors/d/correction"] == pytest.approx(0.4 + sum(range(24)) / 1000)
    assert end["selectors/c/calls"] >= 24 and draws["c"].select.calls == 0


class Annealed(Prioritized):
    def __len__(self):
        return 0

    def choose(self, random, held, count, index):
        self.correction += index / 1000
        return super().choose(random, held, count, index)


class Counting(Selector):
    """It has a state, and leaves that to the base class to save."""

    def __init__(self):
        self.calls, self.name = 0, "counting"

    def choose(self, random, held, count, index):
        self.calls += 1
        return held.start + (self.calls + np.arange(count)) % len(held), np.ones(count)


@dataclasses.dataclass
class Giving(Selector):
    offer: object

    def choose(self, random, held, count, index):
        return self.offer(np.zeros(count, int), np.ones(count))


@pytest.mark.parametrize(
    ("offer", "words"),
    [
        (lambda steps, weights: steps, "Giving.choose does not return a pair"),
        (lambda steps, weights: (steps[1:], weights), r"steps of shape \(67,\)"),
        (lambda steps, weights: (steps + 0.5, weights), "float64 steps"),
        (lambda steps, weights: (steps - 1, weights), "steps from -1"),
        (lambda steps, weights: (steps + 30, weights), r"in range\(0, 30\)"),
        (lambda steps, weights: (steps, weights * np.nan), "weights from nan"),
        (lambda steps, weights: (steps, -weights), "weights from -1"),
        (lambda steps, weights: (steps + 29, weights), "Giving chose .* complete window of 3"),
    ],
)
def test_a_rule_that_chooses_wrongly_is_named(offer, words, tmp_path):
    store, model = filled(tmp_path, 30)
    assert not model.is_complete(29, 3, 30)
    with (
        contextlib.closing(store),
        feed_of(store, {"a": Draw(4, 3, Giving(offer))}) as feed,
        pytest.raises(UserError, match=words),
    ):
        take(feed, [30])


def test_priorities_that_are_all_zero_and_a_state_that_cannot_be_saved_are_refused():
    selector, random = Prioritized(exponent=0), np.random.default_rng(0)
    selector.choose(random, range(2), 1, 0)
    selector.update(np.arange(2), np.zeros(2, np.float32))
    with pytest.raises(UserError, match="Every step has the priority 0"):
        selector.choose(random, range(2), 1, 0)
    with pytest.raises(UserError, match=r"Giving.offer is a list"):
        Giving([]).snapshot()
    with pytest.raises(UserError, match="exponent must be at most 1"):
        Prioritized(2)


def test_a_rules_strings_and_nones_are_kept_and_a_swapped_function_is_refused():
    class Phases(Selector):
        def __init__(self):
            self.phase, self.until, self.since, self.shape = "warmup", 5, None, abs

    rule, restored = Phases(), Phases()
    rule.phase, rule.until, rule.since = "récent", None, 3
    restored.restore({name: np.array(x) for name, x in rule.snapshot().items()})
    assert vars(restored) == vars(rule)
    rule.shape = round
    with pytest.raises(UserError, match="shape had become round"):
        Phases().restore({name: np.array(x) for name, x in rule.snapshot().items()})
