"""Trains again on the steps of a run in real time, each of which comes when it came there."""

import contextlib
from collections.abc import Mapping
from typing import Any

import dm_env
import numpy as np

from drqv2.config.schema import Config
from drqv2.envs.corrections import corrected
from drqv2.errors import UserError
from drqv2.modes.real_time.mode import AtItsOwnPace
from drqv2.modes.real_time.source import UPDATES_BEFORE
from drqv2.replay.base import Replay
from drqv2.replay.store.chunk import FIRST, LAST, MISSING
from drqv2.replay.store.manifest import Manifest
from drqv2.replay.store.reading import Store
from drqv2.reporting.timer import StageTimer
from drqv2.runs.checkpoints import Checkpoints, Saved
from drqv2.runs.folder import RunFolder
from drqv2.sampling.draws import Draws
from drqv2.specs import CORRECTED, Spec
from drqv2.training.clock import Clock
from drqv2.training.source import Episode, Source


class RecordedSteps(Source):
    """A tick stores one step, and makes the updates that came before the next."""

    def __init__(self, config: Config, clock: Clock, store: Store, updates: int) -> None:
        """`updates` is how many that run had made in the end."""
        super().__init__(config, clock, StageTimer())
        self._store, self._rows = store, store.steps.get("row", np.arange(store.steps.stop))
        self._updates = [*store.rows.get(f"extra/{UPDATES_BEFORE}", self._rows).tolist(), updates]
        self._episode = Episode(0, -1)

    @property
    def schedule_step(self) -> int:
        return self.step + 1

    @property
    def episodes_ended(self) -> int:
        return max(self._episode.number, 0)

    def start(self, replay: Replay, saved: Saved | None) -> list[Episode]:
        self._replay = replay
        if saved:
            self._episode = Episode(0, **saved.header["episode"])
        return []

    def begin(self) -> bool:
        first = self._rows[self.step - 1] + 1 if self.step else 0
        with self.timer.stage("storing"):
            for row in range(first, self._rows[self.step] + 1):
                self._copy(np.array(row))
        return True

    def updates_due(self, done: int) -> int:
        return self.updates_by(self.step + 1) - done

    def updates_by(self, step: int) -> int:
        updates: int = self._updates[min(step, len(self._rows))]
        return updates

    def finish(self) -> list[Episode]:
        self.step += 1
        return [self._episode] * self._has_ended

    def snapshot(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return super().snapshot()[0] | {"episode": self._episode.progress}, {}

    def _copy(self, row: Any) -> None:
        store, get = self._store, self._store.rows.get
        observation = {name: store.observations(name, row) for name in store.manifest.observation}
        if (kind := get("kind", row)) == FIRST:
            self._episode = Episode(0, self._episode.number + 1)
            self._replay.add(0, None, dm_env.restart(observation))
            return
        extras = {name: get(f"extra/{name}", row) for name in store.manifest.extras}
        reward, action = float(get("reward", row)), get("action", row)
        self._has_ended = bool(kind == LAST)
        step_type = dm_env.StepType.LAST if self._has_ended else dm_env.StepType.MID
        timestep = dm_env.TimeStep(step_type, reward, get("discount", row), observation)
        executed = action if extras.get(CORRECTED) else None
        self._replay.add(0, action, corrected(timestep, executed), extras)
        self._episode.steps += 1
        self._episode.reward += reward


class Replaying(AtItsOwnPace):
    """It never opens the environment."""

    @classmethod
    def check(cls, config: Config) -> None:
        super().check(config)
        if config.eval_episodes:
            raise UserError("steps_from opens no environment to evaluate in. Use `drqv2 evaluate`.")

    @classmethod
    def on_host(cls, config: Config) -> Config:
        return config.updated({"steps_from": ""})

    def open(self) -> Spec:
        folder, self._state = RunFolder(self.config.steps_from), last_state(self.config.steps_from)
        manifest = Manifest.from_json(self._state["replay"]["store"])
        self._store = store = Store(folder.replay, manifest)
        self.stack.enter_context(contextlib.closing(store))
        kinds = store.rows.get("kind", np.arange(store.rows.start, store.rows.stop))
        if store.rows.start or (kinds == MISSING).any():
            raise UserError(
                f"{folder.path} no longer holds all of its steps, so it cannot be replayed. "
                "That needs a run whose --replay.capacity is at least its length."
            )
        if self.config.frames > self._state["frame"]:
            raise UserError(f"{folder.path} has {self._state['frame']} frames. Lower --frames.")
        self.renderer = folder.recorded_provenance()["renderer"]
        return Spec.from_json(Checkpoints(folder.checkpoints).load_policy("latest").header["spec"])

    def source(self, agent: Any, spec: Spec, draws: Draws) -> Source:
        config = self.config
        return RecordedSteps(config, self.clock(config), self._store, self._state["updates"])

    def subject(self) -> str:
        return f"the steps of {self.config.steps_from}"


def last_state(run_dir: str) -> Mapping[str, Any]:
    """The header of that run's newest checkpoint."""
    states = Checkpoints(RunFolder(run_dir).checkpoints).headers("state")
    if not (states and max(states) and "journal_row" in states[max(states)]):
        raise UserError(
            f"{run_dir} is not a run that has taken steps at a --control_rate. Name one that has. "
            "Any other run repeats from its seed."
        )
    return states[max(states)]
