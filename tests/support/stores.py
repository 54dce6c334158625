"""A plain in-memory model of a store, fed beside the real one."""

import dataclasses

import numpy as np

from drqv2.replay.store.manifest import Manifest
from drqv2.replay.store.writer import StoreWriter
from drqv2.specs import ArraySpec

OBSERVATION = {"pixels": ArraySpec((6, 5, 3), "uint8"), "state": ArraySpec((2,), "float32")}
EMPTY = Manifest(OBSERVATION, action_size=1, source={"task": "test"})


@dataclasses.dataclass
class Episode:
    observations: list
    steps: list = dataclasses.field(default_factory=list)  # (number, reward, discount)
    closed_at: float = np.inf  # The least `as_of` that knows of its end.


class Model:
    """Each step's action is its own number, so a sample says which step it is."""

    def __init__(self, seed, end_chance=0.15):
        self.random, self.end_chance = np.random.default_rng(seed), end_chance
        self.current, self.steps = {}, []  # By stream; (episode, index) by number.

    def observation(self):
        return {
            "pixels": self.random.integers(0, 4, (6, 5, 3), np.uint8),
            "state": self.random.normal(size=2).astype(np.float32),
        }

    def advance(self, store, stream):
        """Adds one step, after a reset if the episode has ended or is now cut short."""
        episode, number = self.current.get(stream), len(self.steps)
        if not episode or episode.closed_at < np.inf or self.random.random() < self.end_chance / 4:
            if episode:
                episode.closed_at = min(episode.closed_at, number + 1)
            episode = self.current[stream] = Episode([self.observation()])
            store.add_reset(stream, episode.observations[0])
        last = self.random.random() < self.end_chance
        reward, discount = int(self.random.integers(100)), float(not last or number % 2)
        episode.observations.append(self.observation())
        store.add_step(stream, [number], reward, discount, episode.observations[-1], last)
        self.steps.append((episode, len(episode.steps)))
        episode.steps.append((number, reward, discount))
        if last:
            episode.closed_at = number + 1

    def is_complete(self, number, window, as_of):
        episode, index = self.steps[number]
        arrived = [step for step in episode.steps[index : index + window] if step[0] < as_of]
        return len(arrived) == window or episode.closed_at <= as_of

    def check(self, batch, stack, as_of, capacity):
        """Holds each sample against the model, and returns their steps' numbers."""
        numbers, window = batch.action[:, 0, 0].astype(int), batch.mask.shape[1]
        for sample, number in enumerate(numbers):
            assert as_of - capacity <= number < as_of and self.is_complete(number, window, as_of)
            episode, index = self.steps[number]
            steps = episode.steps[index : index + window]
            assert batch.mask[sample].tolist() == [i < len(steps) for i in range(window)]
            found = (batch.action[sample, :, 0], batch.reward[sample], batch.discount[sample])
            np.testing.assert_array_equal(np.stack(found, 1)[: len(steps)], steps)
            for name, depth in (("pixels", stack), ("state", 1)):
                times = np.clip(range(index + 1 - depth, index + 1 + window), 0, index + len(steps))
                expected = [episode.observations[time][name] for time in times]
                np.testing.assert_array_equal(batch.frames[name][sample], expected)
        return numbers


def filled(directory, steps, streams=1, commit_every=None, seed=0):
    """A committed store, still open, and its model."""
    store, model = StoreWriter(directory, EMPTY), Model(seed)
    for number in range(1, steps + 1):
        model.advance(store, number % streams)
        if number % (commit_every or steps) == 0 or number == steps:
            store.commit()
    return store, model
