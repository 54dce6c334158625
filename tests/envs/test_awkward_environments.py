"""What real simulators do gives the right data, or a warning that names it."""

import contextlib
import json
import os
import re
import subprocess
import sys
import venv
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from packaging.version import Version

import drqv2 as package
from drqv2.analysis.columns import read_column
from drqv2.observations import convert
from tests.support import awkward_tasks
from tests.support.runs import DRQV2, flags, table

SMALL = {"agent": "td3", "preset": "quick", "frames": 43, "seed_frames": 40, "eval_every": 12}
SMALL |= {"eval_episodes": 2, "video_size": 0, "agent.batch_size": 4, "agent.hidden_size": 8}


def task(name):
    return f"tests.support.awkward_tasks:{name}"


def train(folder, name, **changes):
    settings = SMALL | {"task": task(name), "run_dir": folder} | changes
    return package.train(package.make_config(settings))


def environment(name, **settings):
    config = package.make_config({"task": task(name), "observation": "state"} | settings)
    return contextlib.closing(package.environment_of(config))


def states(folder):
    """[steps, before and after, 2]"""
    (batch,) = package.StoreReader(folder, batch_size=1000).in_order()
    return batch.frames["state"]


@pytest.fixture
def findings(drqv2):
    def check(name, *more):
        status, out, err = drqv2(
            "doctor", f"--task={task(name)}", "--observation=state", "--play", *more
        )
        assert status == 0, err
        return [line for line in out.splitlines() if line.startswith("WARNING")]

    return check


@pytest.mark.slow
def test_evaluation_does_not_touch_training(tmp_path):
    steps = states(train(tmp_path, "SharesItsProcess"))[..., 0]
    np.testing.assert_array_equal(steps, np.arange(43)[:, None] % 5 + [0, 1])


@pytest.mark.slow
def test_a_task_that_only_this_process_knows_is_evaluated_here(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(awkward_tasks, "Local", awkward_tasks.Walk, raising=False)
    assert len(table(train(tmp_path, "Local"), "eval")) == 5
    assert "evaluation shares this one" in capfd.readouterr().err


@pytest.mark.slow
def test_a_value_that_the_script_changed_reaches_evaluation(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(awkward_tasks.Walk, "x_at_most", 0)
    assert {row["episode_reward"] for row in table(train(tmp_path, "Walk"), "eval")} == {"0.0"}
    assert "evaluation shares this one" not in capfd.readouterr().err


@pytest.mark.full
def test_a_seed_method_is_called(tmp_path):
    by_method, by_reset = (train(tmp_path / name, name) for name in ("SeededByMethod", "Walk"))
    np.testing.assert_array_equal(states(by_method), states(by_reset))
    assert len({row["episode_reward"] for row in table(by_method, "eval")}) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("Walk", []),
        ("SeededByMethod", []),
        ("SeedsTheGlobalGenerator", []),
        ("Restarting --env.arguments.key=final_obs", []),
        ("Far --env.normalize=bounds", []),
        ("Unseeded", ["starts differently"]),
        ("Unseeded --env.arguments.source=numpy", ["of numpy.random,", "starts differently"]),
        ("Unseeded --env.arguments.source=random", ["of random,", "starts differently"]),
        ("Far", ["Use --env.normalize"]),
        ("Walk --env.camera=side", ["env.camera=side has no effect"]),
        ("Walk --eval_max_frames=3", ["did not end in 3 frames"]),
    ],
)
def test_the_doctor_names_each_habit_and_nothing_else(words, expected, findings):
    found = findings(*words.split())
    assert len(found) == len(expected), found
    assert all(part in line for part, line in zip(expected, found, strict=True)), found


@pytest.mark.full
@pytest.mark.parametrize("envs", [1, 2])
def test_a_run_gives_each_warning_once(envs, tmp_path, capfd):
    train(
        tmp_path, "Unseeded", num_envs=envs, env={"arguments": {"source": "numpy"}, "timeout": 99}
    )
    err = capfd.readouterr().err
    assert err.count("global generator") == err.count("starts differently") == 1
    assert err.count("env.timeout has no effect") == (envs == 1)


@pytest.mark.parametrize("wrapper", ["NormalizeReward", "NormalizeObservation"])
def test_running_statistics_that_no_checkpoint_holds_are_refused(wrapper, refused):
    words = f"--task={task('with_statistics')}", f"--env.arguments.wrapper={wrapper}", "--agent=sac"
    assert f"{wrapper} keeps running statistics" in refused("train", *words)


@pytest.mark.parametrize(("observation", "key"), [("state", ""), ("pixels", "final_obs")])
def test_the_next_episodes_start_is_never_an_episodes_last_observation(observation, key):
    with environment("Restarting", observation=observation, env={"arguments": {"key": key}}) as env:
        for seed in (0, 1):
            env.reset_with_seed(seed)
            seen = [env.step([0.0]).observation[observation].flat[0] for _ in range(5)]
            assert seen == [1, 2, 3, 4, 4]


def test_a_test_of_a_camera_that_the_task_ignores_is_refused(drqv2, tmp_path):
    words = f"--task={task('Walk')}", "--agent=sac", "--eval_tasks=env.camera=side"
    status, _, said = drqv2("train", *words, f"--run_dir={tmp_path}/a")
    assert status == 1 and "env.camera would change nothing" in said


@pytest.mark.parametrize("key", ["final_obs", "final_observation", "terminal_observation"])
def test_the_final_observation_is_the_one_that_is_stored(key):
    with environment("Restarting", env={"arguments": {"key": key}}) as env:
        env.reset_with_seed(0)
        steps = [env.step([0.0]) for _ in range(5)]
        assert [step.observation["state"][0] for step in steps] == [1, 2, 3, 4, 5]
        assert steps[-1].discount == 1 and env.episode_values()["goal"] == 1


@pytest.mark.parametrize(
    ("name", "observation"),
    [("Wrapped-v3", "pixels"), ("Wrapped", "state"), ("Suite/Walk", "state"), ("Bare", "state")],
)
def test_any_id_that_gymnasium_takes_works(name, observation):
    if name.startswith("Wrapped") and Version(gymnasium.__version__) < Version("1.4"):
        pytest.skip("This Gymnasium cannot make an id whose entry point is a wrapper.")
    for spelled in (name, task(name)):
        config = package.make_config({"task": spelled, "observation": observation})
        with contextlib.closing(package.environment_of(config)) as env:
            assert list(env.reset_with_seed(2**32 - 1).observation) == [observation]
    assert package.make_config({"task": "Pendulum"}).task == "Pendulum-v1"


CELL = spaces.Tuple([spaces.Discrete(9)] * 2)
SQUARE = spaces.Box(0, 9, (2, 2))


@pytest.mark.parametrize(
    ("space", "value"),
    [
        (spaces.Dict(a=CELL, b=CELL), {"b": [3, 4], "a": (1, 2)}),
        (spaces.Tuple([CELL, CELL]), [np.array([1, 2]), (3, 4)]),
        (
            spaces.Tuple([spaces.Dict(a=CELL), spaces.MultiDiscrete([9, 9])]),
            [{"a": (1, 2)}, [3, 4]],
        ),
        (spaces.Dict(a=SQUARE), {"a": ((1, 2), (3, 4))}),
        (SQUARE, [[1, 2], [3, 4]]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*Casting input")
def test_any_value_that_a_space_takes_works(space, value, monkeypatch):
    monkeypatch.setattr(awkward_tasks.Walk, "observation_space", space)
    monkeypatch.setattr(awkward_tasks.Walk, "seen", lambda _: value)
    with environment("Walk") as env:
        assert space.contains(value) and env.reset().observation["state"].tolist() == [1, 2, 3, 4]
        assert convert(value, env.spec)["state"].tolist() == [1, 2, 3, 4]  # As a saved policy does.


def test_depth_and_floats_become_images_by_the_setting_that_is_named(refused, drqv2, tmp_path):
    command = ["train", f"--task={task('Depth')}", f"--run_dir={tmp_path}"]
    assert "finite range for depth" in refused(*command, "--env.as_images=depth")
    assert "Did you mean depth?" in refused(*command, "--env.as_images=dept")
    err = drqv2(*command)[2]  # The flat one could be a vector, and only gets a warning.
    assert re.search("Warning: .*as_images=depth:LOW:HIGH.*Error: .*as_images=rgb:", err, re.S)
    out = drqv2("doctor", f"--task={task('Depth')}", "--env.as_images=rgb,depth:0:0.5")[1]
    assert "WARNING The first image of depth is blank" in out
    with environment("Depth", observation="pixels", env={"as_images": "rgb, depth:1:6"}) as env:
        env.reset()
        seen = env.step([0.0]).observation
    assert seen["rgb"].shape == (16, 16, 3) and (seen["rgb"] == 51).all()
    assert seen["depth"].ravel().tolist() == [255] + [51] * 255
    spec = package.Spec.from_json(json.loads(json.dumps(env.spec.to_json())))
    raw = awkward_tasks.Depth()
    raw.t = 1
    np.testing.assert_equal([convert(raw.seen(), spec), convert(seen, spec)], [seen, seen])


def test_logged_names_never_collide(tmp_path):
    folder = train(tmp_path, "Chatty")
    expected = {"cost": 1, "cost_sum": 5, "cost_sum_": 5, "cost_sum_sum": 15, "cost_": 2, "a_b": 3}
    expected |= {"a_b_": 4, "env_env_frame": 5, "env_frame": 6}
    for log in ("train", "eval"):
        found = {name: read_column(folder / f"{log}.csv", name).values[-1] for name in expected}
        assert found == expected


@pytest.mark.slow
def test_a_physics_error_truncates_the_episode(tmp_path):
    folder = train(tmp_path, "diverging", eval_episodes=0, frames=60)
    assert table(folder, "metrics")[-1]["physics_errors"] == "1"
    assert [row["episode_length"] for row in table(folder, "train")] == ["20", "9", "20"]


@pytest.mark.full
@pytest.mark.parametrize(
    "changes", [{"num_envs": 1}, {"num_envs": 2}, {"env.python": sys.executable}]
)
def test_an_environment_can_end_its_own_children(changes, tmp_path):
    settings = SMALL | {"task": task("WithChildren"), "run_dir": tmp_path / "run", "frames": 40}
    settings |= {"env.arguments.diary": tmp_path / "diary", "eval_episodes": 0} | changes
    subprocess.run([*DRQV2, "train", *flags(settings)], check=True)
    assert (tmp_path / "diary").read_text() == "-15 -15\n" * changes.get("num_envs", 1)


@pytest.mark.full
@pytest.mark.gl
def test_gymnasiums_mujoco_draws_with_no_display_and_says_when_it_cannot():
    variables = {k: v for k, v in os.environ.items() if not k.endswith(("_GL", "DISPLAY", "FORM"))}
    command = [*DRQV2, "doctor", "--task=InvertedPendulum-v5", "--env.arguments.width=32", "--play"]
    assert b"\nok " in subprocess.check_output(command, env=variables)
    failed = subprocess.run(command, env=variables | {"MUJOCO_GL": "glfw"}, capture_output=True)
    assert failed.returncode == 1 and b"MUJOCO_GL chooses" in failed.stderr
    assert b"Traceback" not in failed.stderr


NEEDS_ONLY_NUMPY = """
import importlib.util, types, numpy as np

class Lean:
    def observation_spec(self): return {"x": np.zeros(2), "log_has_jax": np.zeros(())}
    def action_spec(self): return types.SimpleNamespace(shape=(1,), dtype="f", minimum=0, maximum=8)
    def reset(self):
        self.t = 0
        return self.seen(0)
    def step(self, action):
        self.t += 1
        return self.seen(action[0])
    def seen(self, action):
        seen = {"x": np.array([self.t, action])}
        seen["log_has_jax"] = bool(importlib.util.find_spec("jax"))
        fields = dict(step_type=1, observation=seen, reward=np.float32(1), discount=1)
        return types.SimpleNamespace(last=lambda: self.t == 5, **fields)
"""


@pytest.mark.full
@pytest.mark.parametrize("envs", [1, 2])
def test_another_python_needs_only_numpy(envs, tmp_path, monkeypatch, refused):
    monkeypatch.chdir(tmp_path)
    Path("lean.py").write_text(NEEDS_ONLY_NUMPY)
    venv.create("bare", symlinks=True)
    settings = SMALL | {"task": "lean:Lean", "num_envs": envs, "run_dir": "run"}
    for python, cause in (("bare/bin", "no program"), ("/bin/true", "not Python 3.10")):
        assert cause in refused("train", *flags(settings), f"--env.python={python}")
    (packages,) = Path("bare").glob("lib/*/site-packages")
    for path in Path(np.__file__).parents[1].glob("numpy*"):
        (packages / path.name).symlink_to(path)

    folder = package.train(package.make_config(settings | {"env.python": "bare/bin/python"}))
    (batch,) = package.StoreReader(folder, batch_size=100).in_order()
    np.testing.assert_allclose(batch.frames["state"][:, 1, 1], 4 * batch.action[:, 0, 0] + 4, 1e-5)
    assert {(r["episode_reward"], r["has_jax"]) for r in table(folder, "eval")} == {("5.0", "0.0")}


def test_a_run_that_has_begun_with_such_statistics_goes_on(tmp_path, monkeypatch, capfd):
    with monkeypatch.context() as patch:
        patch.setattr("drqv2.envs.custom.watch._STATISTICS", {})
        run = train(tmp_path, "with_statistics", **{"env.arguments.wrapper": "NormalizeReward"})
    package.train(package.make_config({"run_dir": run, "frames": 70}))
    assert table(run, "eval")[-1]["frame"] == "70"
    assert "keeps running statistics" in capfd.readouterr().err
