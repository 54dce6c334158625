import contextlib
import json
import signal
import subprocess
import sys

import imageio.v2 as imageio
import numpy as np
import pytest

import drqv2 as package
from drqv2.observations import channels_last
from tests.support import custom_tasks
from tests.support.agents import own
from tests.support.custom_tasks import Robot
from tests.support.runs import TINY, assert_same_run, flags, signal_at, table, train

ROBOT = TINY | {"task": "tests.support.custom_tasks:Robot", "env.action_repeat": 1, "frames": 120}
ROBOT |= {"eval_every": 60, "checkpoint_every": 50, "replay.capacity": 1000, "agent.shift": 1}
STATES = own("td3", ROBOT) | {"agent": "td3", "env.image_size": 84}


def environment(task, **settings):
    return contextlib.closing(
        package.environment_of(package.make_config({"task": task} | settings))
    )


def from_states(folder, changes):
    return package.train(package.make_config(STATES | {"run_dir": folder} | changes))


@pytest.fixture(scope="module")
def robot(tmp_path_factory):
    changes = {"env.arguments.terminates": True, "video_size": 32}
    return train(tmp_path_factory.mktemp("robot"), ROBOT | changes)


@pytest.mark.full
def test_cameras_and_proprioception_reach_the_store_as_they_were(robot):
    reader = package.StoreReader(robot, batch_size=120, frame_stack=1)
    (batch,) = reader.in_order()
    counts = np.arange(120)[:, None] % 10 + [0, 1]
    front, wrist = batch.frames["cameras_front_view"], batch.frames["cameras_wrist"]
    assert (front.shape[2:], wrist.shape[2:]) == ((16, 20, 3), (18, 16, 1))
    for found in (front[:, :, 0, 0, 0], wrist[:, :, 0, 0, 0], batch.frames["joints"][..., 0]):
        np.testing.assert_array_equal(found, counts)
    assert (front[:, :, 2, 3, 1] == 255).all()
    np.testing.assert_array_equal(batch.discount[:, 0], counts[:, 1] < 10)


def test_values_reach_the_logs_and_evaluate(robot, drqv2):
    wanted = {"success": 0, "success_max": 1, "success_sum": 1}
    wanted |= {"count": 10, "count_max": 10, "count_sum": 55}
    wanted |= {"parts_reach": 0.5, "parts_reach_max": 0.5, "parts_reach_sum": 5}
    for row in table(robot, "train") + table(robot, "eval"):
        assert {name: float(row[name]) for name in wanted} == wanted and "note" not in row
    report = json.loads(drqv2("evaluate", f"--run_dir={robot}", "--episodes=2", "--json")[1])
    assert report["values"] == wanted
    assert report["mean_return"] == float(table(robot, "eval")[-1]["episode_reward"])
    assert "count: 4\n" in drqv2("evaluate", f"--run_dir={robot}", "--env.arguments.length=4")[1]


@pytest.mark.slow
def test_a_run_says_what_its_agent_sees(drqv2, tmp_path):
    err = drqv2("train", *flags(ROBOT | {"frames": 40}), f"--run_dir={tmp_path}")[2]
    assert "cameras_wrist as an image of 18x16x1, joints as a vector of 4, and nothing else" in err


def test_the_cameras_are_filmed_and_the_source_is_recorded(robot, drqv2, tmp_path):
    assert len(list(robot.glob("videos/*.mp4"))) == 3
    output = tmp_path / "a.mp4"
    assert drqv2("video", f"--run_dir={robot}", f"--output={output}", "--agent_view")[0] == 0
    frames = np.array(imageio.mimread(output))
    assert len(frames) == 11 and frames.shape[2] > 3 * 256
    recorded = json.loads((robot / "config.json").read_text())
    assert recorded["env"]["arguments"] == {"terminates": True}
    assert list(recorded["provenance"]["sources"]) == ["tests.support.custom_tasks", "drqv2.agents"]


@pytest.mark.parametrize("agent", ["drq", "sac_ae"])
@pytest.mark.full
def test_the_other_pixel_agents_take_such_cameras(agent, tmp_path):
    settings = own(agent, ROBOT) | {"agent": agent, "first_updates": 1, "run_dir": tmp_path}
    package.train(package.make_config(settings))
    assert np.isfinite(float(table(tmp_path, "metrics")[-1]["critic_loss"]))


@pytest.mark.parametrize(
    ("given", "seen"),
    [((9, 8), (9, 8, 1)), ((3, 9, 8), (9, 8, 3)), ((9, 84, 84), (84, 84, 9))]
    + [(shape, shape) for shape in ((9, 8, 3), (84, 84, 9), (2, 9, 4))],
)
def test_channels_are_told_by_their_number(given, seen):
    assert channels_last(np.zeros(given, np.uint8)).shape == seen


def test_any_box_is_spanned_and_a_repeat_stops_at_the_end(tmp_path):
    arguments = {"diary": str(tmp_path / "diary"), "length": 3}
    with environment(ROBOT["task"], env={"arguments": arguments, "action_repeat": 2}) as env:
        first = env.reset()
        _, last = (env.step(env.spec.scale_action(action)) for action in ([-1, 1], [1, 0]))
    low, high = f"step {[0.0, 5.0]}", f"step {[float(np.float32(0.1)), 1.0]}"
    assert (tmp_path / "diary").read_text().splitlines() == [
        "make",
        "reset",
        low,
        low,
        high,
        "close",
    ]
    assert last.last() and last.discount == 1 and first.observation["joints"][0] == 0


def test_render_supplies_pixels_only_where_there_are_none():
    with environment("Pendulum-v1", preset="quick") as env:
        assert env.spec.observation == {"pixels": ((32, 32, 3), "uint8")}
        assert env.reset().observation["pixels"].std() > 5 and env.spec.action_repeat == 1
    with environment("Pendulum-v1", agent="sac", env={"arguments": {"g": 0}}) as env:
        one, again, other = (
            env.reset_with_seed(s).observation["state"].tolist() for s in (1, 1, 2)
        )
        assert one == again != other
        assert env.spec.action_bounds == ((-2, 2),)
    with environment("tests.support.custom_tasks:Aim") as env:
        assert env.spec.observation == {"image": ((20, 32, 1), "uint8")}


@pytest.mark.gl
def test_a_dm_control_environment_of_ones_own_is_seeded_and_rendered():
    with environment("tests.support.custom_tasks:cartpole") as env:
        one, again, other = (env.reset_with_seed(s).observation["pixels"] for s in (1, 1, 2))
    assert one.shape == (84, 84, 3) and (one == again).all() and (one != other).any()


@pytest.mark.full
def test_episodes_of_one_step_in_workers_log_their_values(tmp_path):
    train(tmp_path, ROBOT | {"task": "tests.support.custom_tasks:Aim", "num_envs": 2})
    rows = table(tmp_path, "train")
    assert len(rows) == 120 and {row["episode_length"] for row in rows} == {"1"}
    assert all((float(row["episode_reward"]) > 0.8) == float(row["hit"]) for row in rows)
    assert {row["hit"] for row in rows} == {"0.0", "1.0"}


@pytest.mark.slow
def test_an_endless_episode_trains_and_its_evaluation_is_cut(tmp_path):
    from_states(tmp_path, {"env.arguments.length": 0, "eval_max_frames": 25})
    assert table(tmp_path, "train") == [] and table(tmp_path, "metrics")[-1]["updates"] != "0"
    assert {row["episode_length"] for row in table(tmp_path, "eval")} == {"25.0"}


@pytest.mark.slow
@pytest.mark.parametrize("evaluation", [{"eval_episodes": 0}, {"eval_in_training_env": True}])
def test_a_robot_exists_once_and_is_never_made_to_repeat_itself(evaluation, tmp_path, monkeypatch):
    diary, folder = tmp_path / "diary", tmp_path / "run"
    changes = evaluation | {"env.arguments": {"diary": str(diary), "length": 7}}
    signal_at(monkeypatch, 75, signal.SIGTERM)
    with pytest.raises(package.Preempted):
        from_states(folder, changes)
    from_states(folder, changes)
    calls = [line.split()[0] for line in diary.read_text().splitlines()]
    evaluated = 3 * 2 * 7 * ("eval_in_training_env" in evaluation)
    assert [call for call in calls if call in ("make", "close")] == ["make", "close"] * 2
    assert calls.count("step") == 120 + evaluated
    assert {row["episode_length"] for row in table(folder, "train")} == {"7"}
    (batch,) = package.StoreReader(folder, batch_size=200).in_order()
    assert len(batch.mask) == 120 and (np.diff(batch.frames["state"][..., 0]) == 1).all()


@pytest.mark.full
def test_replaying_on_resume_is_exact(tmp_path, monkeypatch):
    changes = {"env.replay_on_resume": True}
    whole = from_states(tmp_path / "whole", changes)
    signal_at(monkeypatch, 75)
    with pytest.raises(package.Preempted):
        from_states(tmp_path / "cut", changes)
    assert_same_run(whole, from_states(tmp_path / "cut", changes))


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("reward", "reward is nan"),
        ("nan", "has NaN or infinity in joints"),
        ("shape", "has 3 numbers in joints, not 4"),
        ("type", "has cameras_front_view as float64(3, 16, 20), not uint8"),
        ("key", "lacks joints"),
    ],
)
def test_what_breaks_the_spec_is_named_with_its_step(fault, said):
    with environment(ROBOT["task"], env={"arguments": {"fault": fault}}) as env:
        env.reset()
        with pytest.raises(package.UserError, match="at step 7 of an episode") as caught:
            for _ in range(7):
                env.step(np.zeros(2))
    assert said in str(caught.value)


@pytest.mark.slow
@pytest.mark.parametrize("envs", [1, 2])
def test_a_nan_reward_stops_the_run_unstored(envs, drqv2, tmp_path):
    changes = {"env.arguments.fault": "reward", "eval_episodes": 0, "checkpoint_every": 2}
    settings = STATES | changes | {"num_envs": envs, "run_dir": tmp_path}
    status, _, err = drqv2("train", *flags(settings))
    assert status == 1 and f"step 7 of an episode. The run was at frame {6 * envs}," in err
    (batch,) = package.StoreReader(tmp_path).in_order()
    assert len(batch.reward) == 6 * envs and np.isfinite(batch.reward).all()


@pytest.mark.full
@pytest.mark.parametrize("envs", [1, 2])
def test_an_error_in_the_users_code_keeps_its_traceback(envs, tmp_path):
    settings = STATES | {"env.arguments.fault": "file", "num_envs": envs, "run_dir": tmp_path}
    command = [sys.executable, "-m", "drqv2.scripts.train", *flags(settings)]
    err = subprocess.run(command, capture_output=True, text=True).stderr
    assert 'Path("/no/such/calibration").read_text()' in err and "Free space" not in err


@pytest.mark.slow
def test_an_error_in_a_filmed_step_is_not_taken_for_the_videos(tmp_path, monkeypatch):
    faults, step = [KeyError("joint")], Robot.step

    def fail_once(self, action):
        if faults:
            raise faults.pop()
        return step(self, action)

    monkeypatch.setattr(Robot, "step", fail_once)
    with pytest.raises(KeyError, match="joint"):
        train(tmp_path, ROBOT | {"video_size": 32})


def test_a_factory_cannot_change_the_configs_arguments(monkeypatch):
    monkeypatch.setattr(custom_tasks, "greedy", lambda sizes: Robot(sizes.pop()), raising=False)
    config = package.make_config(
        {"task": "tests.support.custom_tasks:greedy", "env.arguments.sizes": [3]}
    )
    package.environment_of(config).close()
    assert config.env.arguments == {"sizes": [3]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("no_such_module:make", "there is no no_such_module.py in"),
        ("tests.no_such:make", "there is no tests/no_such.py in"),
        ("tests.support.custom_tasks:Robt", "Did you mean Robot?"),
        ("tests/custom_tasks.py:Robot", "is not module:name"),
        ("os:getcwd", "one of Python's own modules"),
        ("tests.support.custom_tasks:nothing", "returned a builtins.int"),
        ("tests.support.custom_tasks:np", "should be a function or a class"),
        (
            "tests.support.custom_tasks:Robot --env.arguments.size=3",
            "unexpected keyword argument 'size'",
        ),
        ("tests.support.custom_tasks:Robot --env.arguments=[1]", "must be a JSON object"),
        ("tests.support.custom_tasks:Robot --renderer=warp", "draws its own images"),
        ("cartpole_swingup --env.arguments.size=3", "takes none"),
        ("Pendulum-v9", "Gymnasium cannot make Pendulum-v9"),
        ("CartPole-v1", "discrete"),
        ("~ --env.arguments.actions=integers --agent=sac", "discrete"),
        ("~ --env.arguments.actions=dict --agent=sac", "not one array"),
        ("~ --env.arguments.actions=unbounded --agent=sac", "unbounded"),
        ("~ --env.arguments.actions=huge --agent=sac", "unbounded"),
        ("~", "Use --observation=state"),
        ("~ --env.arguments.observation=image --agent=sac", "images alone"),
        ("~ --env.arguments.observation=floats", "neither an image nor a vector"),
        ("~ --env.arguments.observation=large", "720x1280"),
        ("~ --env.arguments.observation=text", "goal is not an array of numbers"),
    ],
)
def test_mistakes(words, said, refused, tmp_path):
    words = words.replace("~", "tests.support.custom_tasks:with_spaces")
    assert said in refused("train", *f"--task={words}".split(), f"--run_dir={tmp_path / 'run'}")
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_is_named(refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    assert 'pip install -e ".[gymnasium]"' in refused("train", "--task=Pendulum-v1")


def test_arguments_are_overridden_one_by_one_and_define_the_run(robot, refused, tmp_path):
    file = tmp_path / "mine.json"
    file.write_text('{"task": "a:b", "env": {"arguments": {"x": {"y.z": [1], "e": {}}, "n": 1}}}')
    config = package.make_config({"env.arguments": {"n": 2}, "env.arguments.m": None}, file)
    assert config.env.arguments == {"x": {"y.z": [1], "e": {}}, "n": 2, "m": None}
    assert config in {config} and (config.env.action_repeat, config.frames) == (1, 3_100_000)
    assert "cannot change env.arguments" in refused(
        "train", f"--run_dir={robot}", "--env.arguments.length=3"
    )
