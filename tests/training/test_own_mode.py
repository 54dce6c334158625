"""A new way of training takes a module and one line."""

import contextlib

import numpy as np
import pytest

import drqv2
from drqv2 import modes
from drqv2.modes.base import Mode
from drqv2.reporting.timer import StageTimer
from drqv2.training.source import Episode, Source
from tests.compat import same_weights
from tests.support.runs import table, train

ACTION = np.float32([0.25, -0.5])


class Scripted(Source):
    """A tick is a whole episode of one action."""

    def start(self, replay, saved):
        self.replay = replay
        return []

    def finish(self):
        episode = Episode(env=0, number=self.step)
        self.replay.add(0, None, timestep := self.env.reset_with_seed(self.step))
        while not timestep.last():
            self.replay.add(0, ACTION, timestep := self.env.step(ACTION))
            episode.reward, episode.steps = episode.reward + timestep.reward, episode.steps + 1
        self.step += episode.steps
        return [episode]


class OnScript(Mode):
    def source(self, agent, spec, draws):
        source = Scripted(self.config, self.clock(self.config), StageTimer())
        source.env = self.stack.enter_context(contextlib.closing(drqv2.environment_of(self.config)))
        return source


@pytest.mark.slow
def test_a_mode_of_ones_own_trains_resumes_and_evaluates(tmp_path, monkeypatch):
    monkeypatch.setattr(modes, "MODES", [(OnScript, lambda config: config.label == "script")])
    whole = train(tmp_path / "whole", {"label": "script", "frames": 300})
    train(tmp_path / "parts", {"label": "script", "frames": 150})
    parts = train(tmp_path / "parts", {"label": "script", "frames": 300})
    assert same_weights.compare(whole, parts)[0]
    assert float(table(whole, "metrics")[-1]["updates"]) > 50
    assert table(whole, "eval")[-1]["frame"] == table(whole, "train")[-1]["frame"]
    with contextlib.closing(drqv2.StoreReader(parts)) as stored:
        assert (stored.sample(0).action == ACTION).all()
