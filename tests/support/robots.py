"""A robot that notes all that it is told in a file, and fails on demand."""

import enum
import json
import os
import resource
import signal
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

from drqv2.replay.store.reading import Store

ROBOT = "tests.support.robots:Robot"
LOW, HIGH, PERSONS = np.float32([0, -4]), np.float32([2, 4]), np.float32([1.5, -3])
PERSONS_SCALED = [0.5, -0.75]
LENGTH, TAKEN_OVER = 8, (2, 3, 6)  # Of an episode's frames, from 1.


class Events(enum.Enum):
    IS_INTERVENTION = "is_intervention"


REPORTS = {
    "hil_serl": lambda helps, action: {"intervene_action": action} if helps else {},
    "gym_hil": lambda helps, action: {"is_intervention": helps, "teleop_action": action},
    "lerobot": lambda helps, action: {Events.IS_INTERVENTION: helps, "teleop_action": list(action)},
    "short": lambda helps, action: {"intervene_action": action[:1]},
    "nan": lambda helps, action: {"intervene_action": action * np.nan},
    "wild": lambda helps, action: {"intervene_action": action + 10},
    "unflagged": lambda helps, action: {"teleop_action": action},
    "silent": lambda helps, action: {"is_intervention": True},
}


class Robot(gymnasium.Env):
    """Its image is bright from an episode's frame `shines` on. `fault` strikes in step `at`."""

    observation_space = spaces.Dict(
        front=spaces.Box(0, 255, (16, 16, 3), np.uint8), joints=spaces.Box(-9, 9, (2,))
    )

    def __init__(
        self, log="", person="", fault="", at=0, shines=99, length=LENGTH, terminates=False, reach=1
    ):
        self.log, self.person, self.fault, self.at = log, person, fault, at
        self.shines, self.length, self.terminates = shines, length, terminates
        self.steps = len(calls_in(log, "step")) if log else 0
        self.action_space = spaces.Box(reach * LOW, reach * HIGH)
        self.note("open")

    def note(self, call, **facts):
        if self.log:
            saved = sorted(p.name for p in Path(self.log).parent.glob("run/checkpoints/state-*"))
            line = {"call": call, "time": time.monotonic(), "saved": saved, **facts}
            with open(self.log, "a") as file:
                file.write(json.dumps(line) + "\n")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.note("reset")
        if self.fault == "kill_learner_in_reset" and self.steps == self.at and self.first_time():
            os.kill(os.getppid(), signal.SIGKILL)
            time.sleep(600)
        self.frame, self.joints = 0, np.zeros(2, np.float32)
        return self.observe(), {}

    def step(self, action):
        self.frame += 1
        helps = bool(self.person) and self.frame in TAKEN_OVER
        self.joints = PERSONS if helps else action
        info = REPORTS[self.person](helps, self.joints) if self.person else {}
        if self.steps + 1 == self.at and "reset" not in self.fault and self.first_time():
            self.strike()
        self.steps += 1
        self.note("step", action=self.joints.tolist())
        last = self.frame == self.length
        return self.observe(), float(self.joints[0]), last and self.terminates, last, info

    def observe(self):
        image = self.np_random.integers(0, 100, (16, 16, 3), np.uint8)
        image[4:9, 4:9] += np.uint8(150 * (self.frame >= self.shines))
        return {"front": image, "joints": self.joints}

    def first_time(self):
        self.note("fault")
        return len(calls_in(self.log, "fault")) == 1

    def strike(self):
        learner = os.getppid()
        {
            "kill_learner": lambda: os.kill(learner, signal.SIGKILL),
            "freeze_learner": lambda: os.kill(learner, signal.SIGSTOP),
            "interrupt": lambda: os.kill(learner, signal.SIGINT),
            "interrupt_self": lambda: signal.raise_signal(signal.SIGINT),
            "hang_up": lambda: signal.raise_signal(signal.SIGHUP),
            "kill_controller": lambda: os.kill(os.getpid(), signal.SIGKILL),
            "stall": lambda: time.sleep(600),
            "dawdle": lambda: time.sleep(0.5),
            "raise": lambda: 1 / 0,
            "raise_and_close_slowly": lambda: 1 / 0,
            # Enough for a file of the journal's rows, and too little for its reserve.
            "fill_disk": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000)),
        }[self.fault]()

    def close(self):
        if "slowly" in self.fault and self.steps + 1 == self.at:
            time.sleep(8)
        self.note("close")


def calls_in(log, *kinds):
    lines = Path(log).read_text().splitlines() if Path(log).exists() else []
    return [call for call in map(json.loads, lines) if not kinds or call["call"] in kinds]


def stored_steps(folder):
    """Each step's action in the robot's units, the joints that followed, and any mark."""
    store = Store(folder)
    rows = store.steps.get("row", np.arange(store.steps.start, store.steps.stop))
    actions = LOW + (store.rows.get("action", rows) + 1) / 2 * (HIGH - LOW)
    marks = store.manifest.extras and store.rows.get("extra/action.corrected", rows)
    joints = store.observations("joints", rows)
    store.close()
    return actions, joints, marks
