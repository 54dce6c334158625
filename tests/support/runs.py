"""Small runs, and ways to compare them."""

import csv
import signal
import sys
import time

import numpy as np

import drqv2
from drqv2.training.loop import Loop

DRQV2 = [sys.executable, "-m", "drqv2.scripts.cli"]
TINY = {
    "task": "counting",
    "frames": 400,
    "seed_frames": 40,
    "eval_every": 200,
    "eval_episodes": 2,
    "log_every": 60,
    "checkpoint_every": 100,
    "video_size": 0,
    "env.action_repeat": 2,
    "env.image_size": 16,
    "replay.capacity": 60,
    "replay.lag": 4,
    "replay.location": "disk",  # As a run of full size has it.
    "agent.batch_size": 8,
    "agent.channels": 4,
    "agent.trunk_size": 4,
    "agent.hidden_size": 8,
}
TINY_STATES = {
    "agent": "sac",
    "preset": "quick",
    "frames": 120,
    "seed_frames": 40,
    "eval_every": 1000,
    "eval_episodes": 3,
    "agent.batch_size": 8,
    "agent.hidden_size": 8,
}


def flags(settings):
    return [f"--{name}={value}" for name, value in settings.items()]


def train(folder, changes=None):
    return drqv2.train(drqv2.make_config(TINY | {"run_dir": folder} | (changes or {})))


def train_on_states(folder, task, changes=None):
    settings = TINY_STATES | {"task": task, "run_dir": folder} | (changes or {})
    if "dataset" in settings:
        settings = {k: x for k, x in settings.items() if k not in ("frames", "seed_frames")}
    return drqv2.train(drqv2.make_config(settings))


def scores(folder):
    return [float(row["episode_reward"]) for row in table(folder, "eval")]


def signal_at(monkeypatch, frame, number=signal.SIGTERM):
    finish = Loop.finish

    def signalling(self):
        before, ended = self.frame, finish(self)
        if before < frame <= self.frame:
            signal.raise_signal(number)
        return ended

    monkeypatch.setattr(Loop, "finish", signalling)


def table(folder, name):
    with (folder / f"{name}.csv").open() as file:
        return list(csv.DictReader(file))


def frames_of(folder, kind):
    return [int(path.stem[-10:]) for path in sorted(folder.glob(f"checkpoints/{kind}-*.npz"))]


def final_state(folder):
    with np.load(max(folder.glob("checkpoints/state-*.npz"))) as saved:
        return {name: saved[name] for name in saved if name != "header.json"}


def timeless(rows):
    rates = ("fps", "updates_per_second")
    return [{k: v for k, v in row.items() if "time" not in k and k not in rates} for row in rows]


def assert_same_weights(one, other):
    first, second = final_state(one), final_state(other)
    assert first.keys() == second.keys() and any(name.startswith("agent/") for name in first)
    for name in first:
        np.testing.assert_array_equal(first[name], second[name], err_msg=name)


def assert_same_run(one, other):
    assert_same_weights(one, other)
    for name in ("train", "metrics", "eval"):
        assert timeless(table(one, name)) == timeless(table(other, name)), name


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def flip_byte(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 0x10
    path.write_bytes(data)


def wait_for_checkpoint(process, folder, frame):
    deadline = time.monotonic() + 300
    while max(frames_of(folder, "state"), default=-1) < frame:
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.002)
