"""The simulated arm, its operators and the adapter for LeRobot."""

import contextlib
import importlib
import os
import subprocess
import sys

import numpy as np
import pytest

from examples.robot import lerobot_arm, operators
from tests.support.paths import ROOT

STILL = np.zeros(3, np.float32)


def play(env, seed):
    env.reset(seed=seed)
    infos, over = [], False
    while not over:
        _, reward, terminated, truncated, info = env.step(STILL)
        infos, over = [*infos, info], terminated or truncated
    return reward, infos


def the_teacher_succeeds_and_the_clumsy_one_does_not(peg):
    for operator, wanted in (("teacher", 1), ("clumsy", 0)):
        with contextlib.closing(peg.make(operator, steps=30)) as env:
            for seed in range(5):
                reward, infos = play(env, seed)
                assert reward == wanted == any(info["success"] for info in infos)


def the_socket_shows_only_in_the_images(peg):
    with contextlib.closing(peg.Peg()) as env:
        before, _ = env.reset(seed=0)
        env.data.mocap_pos[0, :2] *= -1
        after = env.step(STILL)[0]
        same = {name for name in before if np.allclose(before[name], after[name], atol=1e-6)}
        assert same == {"tip"}


def the_helper_waits_keeps_to_its_share_and_goes_home(peg):
    operators.Helper.LAST_STEP = 200
    with contextlib.closing(peg.make("helper", rewarded=False)) as env:
        helps = ["intervene_action" in info for seed in range(3) for info in play(env, seed)[1]]
    assert not any(helps[:13] + helps[200:]) and 20 < sum(helps) <= 60


def the_keyboard_acts_while_a_key_is_held(peg):
    with contextlib.closing(peg.make("keyboard")) as env:
        pygame = env.pygame

        def step(kind, key):
            pygame.event.post(pygame.event.Event(kind, key=key))
            _, reward, terminated, _, info = env.step(STILL)
            return list(info.get("intervene_action", ())), reward, terminated

        pygame.event.post(pygame.event.Event(pygame.KEYDOWN, key=pygame.K_RETURN))  # No success.
        env.reset(seed=0)
        assert step(pygame.KEYDOWN, pygame.K_s) == ([0, 0, -1], 0, False)
        assert step(pygame.KEYDOWN, pygame.K_RIGHT) == ([0, 1, -1], 0, False)
        assert step(pygame.KEYUP, pygame.K_s) == ([0, 1, 0], 0, False)
        assert step(pygame.KEYUP, pygame.K_RIGHT) == ([], 0, False)
        assert step(pygame.KEYDOWN, pygame.K_RETURN) == ([], 1, True)


@pytest.mark.gl
@pytest.mark.parametrize("check", [name for name in globals() if name.startswith("the_")])
def test_on_the_peg(check):
    """In a process of its own, since MuJoCo chooses its OpenGL when it is first imported."""
    variables = os.environ | {"MUJOCO_GL": "egl", "SDL_VIDEODRIVER": "dummy"}
    subprocess.run([sys.executable, "-m", __name__, check], cwd=ROOT, env=variables, check=True)


class Follower:
    """The members of LeRobot's `Robot` that the adapter uses, with motors that obey at once."""

    def __init__(self):
        self.positions, self.is_connected = {"pan.pos": 10.0, "grip.pos": 50.0}, False
        self.action_features = dict.fromkeys(self.positions, float)
        cameras = {"top": (480, 640, 3), "top_depth": (480, 640, 1)}
        self.observation_features = self.action_features | cameras

    def connect(self, calibrate=True):
        self.is_connected = True

    def disconnect(self):
        self.is_connected = False

    def get_observation(self):
        image = np.zeros((480, 640, 3), np.uint8)
        image[:, 320:] = 200
        return self.positions | {"top": image}

    def send_action(self, action):
        self.positions = action
        return action


def test_the_lerobot_adapter_keeps_within_reach_and_goes_home(monkeypatch):
    monkeypatch.setattr("builtins.input", lambda _: "")
    env = lerobot_arm.LeRobotArm(robot := Follower(), [10, 50], rate=1000, reach=5)
    robot.connect()
    env.reset()
    for _ in range(4):
        seen = env.step(np.float32([1, -0.5]))[0]
    assert robot.positions == {"pan.pos": 15, "grip.pos": 46} and seen in env.observation_space
    assert seen["top"][0, :, 0].tolist() == [0] * 16 + [200] * 16
    assert env.reset()[0]["joints"].tolist() == [0, 0]
    robot.positions["pan.pos"] = 40
    with pytest.raises(ValueError, match="within reach"):
        env.reset()
    env.close()
    assert not robot.is_connected


if __name__ == "__main__":
    globals()[sys.argv[1]](importlib.import_module("examples.robot.peg"))
