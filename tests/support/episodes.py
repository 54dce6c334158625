"""Episodes as plain arrays, and a store's rows as the same."""

import contextlib

import numpy as np

from drqv2.replay.store.chunk import FIRST, LAST, MID
from drqv2.replay.store.reading import Store


def episodes(lengths, shape=(12, 12, 3), actions=2, seed=0):
    """Every second one terminates."""
    random, made = np.random.default_rng(seed), []
    for number, steps in enumerate(lengths):
        episode = {
            "observation": random.integers(0, 256, (steps + 1, *shape), np.uint8),
            "action": random.uniform(-1, 1, (steps + 1, actions)).astype(np.float32),
            "reward": random.normal(size=steps + 1).astype(np.float32),
            "discount": np.float32([1] * steps + [number % 2 == 0]),
        }
        episode["action"][0] = episode["reward"][0] = 0
        made.append(episode)
    return made


def official(episode):
    frames = episode["observation"].transpose(0, 3, 1, 2)
    stacks = [[frames[max(t - age, 0)] for age in (2, 1, 0)] for t in range(len(frames))]
    return episode | {
        "observation": np.array([np.concatenate(stack) for stack in stacks]),
        "reward": episode["reward"][:, None],
        "discount": episode["discount"][:, None],
    }


def stored(directory, name="pixels"):
    """The episodes of a dataset, which must have that one observation, and end each episode."""
    with contextlib.closing(Store(directory)) as store:
        assert list(store.manifest.observation) == [name]
        rows = np.arange(store.rows.stop)
        found = []
        for part in np.split(rows, rows[store.rows.get("kind", rows) == FIRST][1:]):
            assert store.rows.get("kind", part).tolist() == [FIRST, *[MID] * (len(part) - 2), LAST]
            columns = {key: store.rows.get(key, part) for key in ("action", "reward", "discount")}
            found.append({"observation": store.observations(name, part)} | columns)
        return found


def assert_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        assert list(one) == list(other)
        for key in one:
            np.testing.assert_array_equal(one[key], other[key], err_msg=key, strict=True)


def assert_holds(directory, expected, name="pixels"):
    assert_same(stored(directory, name), expected)
