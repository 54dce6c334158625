"""Presets, states, and the mistakes that come with having several agents."""

import json
import os
import re
import subprocess

import imageio.v3 as imageio
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from drqv2 import UserError, make_config
from drqv2.agents.parts.presets import domain_of
from drqv2.agents.registry import AGENTS
from drqv2.config.files import write_config
from drqv2.config.schema import EnvConfig
from drqv2.envs import control, tasks
from drqv2.envs.factory import make_environment
from drqv2.evaluation.pictures import Glimpses
from drqv2.launch import presets
from tests.support.agents import own
from tests.support.paths import DATA
from tests.support.runs import DRQV2, TINY, flags, table

SHORT = ["--frames=1200", "--seed_frames=1000", "--eval_episodes=1", "--preset=quick"]


def idle_settings(config):
    return presets.idle_settings(config, presets.changed_settings(config))


@pytest.mark.parametrize(
    ("agent", "batch", "width", "rate", "random_steps", "capacity"),
    [
        ("drq", 512, 1024, 1e-3, 1000, 100_000),
        ("sac_ae", 128, 1024, 1e-3, 1000, 1_000_000),
        ("sac", 1024, 1024, 1e-4, 5000, 1_000_000),
        ("td3", 256, 256, 3e-4, 25_000, 1_000_000),
        ("ddpg", 64, 400, 1e-3, 1000, 1_000_000),
    ],
)
def test_the_published_settings(agent, batch, width, rate, random_steps, capacity):
    config = make_config({"agent": agent})
    found = config.agent
    assert (found.batch_size, found.hidden_size, found.learning_rate) == (batch, width, rate)
    assert (found.n_step, found.discount, config.updates_per_step) == (1, 0.99, 1)
    assert config.seed_frames == random_steps * config.env.action_repeat
    assert config.replay.capacity == capacity


@pytest.mark.parametrize(
    ("agent", "observation", "updates", "batch", "width", "rate"),
    [
        ("td3_bc", "state", 1_000_000, 256, 256, 3e-4),
        ("iql", "state", 1_000_000, 256, 256, 3e-4),
        ("awac", "state", 50_000, 1024, 256, 3e-4),
        *((agent, "pixels", 550_000, 256, 1024, 3e-4) for agent in ("bc", "td3_bc", "cql")),
    ],
)
def test_the_published_offline_settings(agent, observation, updates, batch, width, rate):
    config = make_config({"agent": agent, "observation": observation})
    found = config.agent
    assert (found.batch_size, found.hidden_size, found.learning_rate) == (batch, width, rate)
    assert config.updates == updates
    if observation == "pixels":
        assert (found.noise_steps, found.noise_clip, found.shift) == (125_000, 0.3, 4)


def test_an_agent_that_is_two_algorithms_names_the_other_ones_settings():
    settings = {"agent": "td3_bc", "agent.target_noise": 0.7, "agent.noise_end": 0.7}
    assert idle_settings(make_config(settings)) == {"agent.noise_end": "--observation=pixels"}
    from_pixels = make_config(settings | {"observation": "pixels"})
    assert idle_settings(from_pixels) == {"agent.target_noise": "--observation=state"}


@pytest.mark.parametrize("agent", ["drq", "sac_ae"])
def test_the_planet_benchmarks_repeats_and_a_thousand_random_steps(agent):
    repeats = {"cartpole_swingup": 8, "reacher_easy": 4, "cheetah_run": 4, "ball_in_cup_catch": 4}
    for task, repeat in (repeats | {"finger_spin": 2, "walker_walk": 2, "reacher_hard": 2}).items():
        config = make_config({"agent": agent, "task": task})
        assert (config.env.action_repeat, config.seed_frames) == (repeat, 1000 * repeat)
        assert config.first_updates == (1000 if agent == "sac_ae" else 1)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("--agent=sac_ae --observation=state", "sac_ae cannot .*: drqv2, .*sac, .*td3, .*bc, "),
        ("--agent=td3 --observation=pixels", "td3 cannot .*: drq, drqv2, .*sac_ae, .*bc, "),
        (
            "--agent=td3 --agent.shift 2",
            "agent.shift is a setting of drq, drqv2, .*not of td3",
        ),
        ("--agent.noise=ou", r"of ddpg, and not of drqv2.*\ndrqv2 has: .*noise_clip"),
        ("--agent=ddpg --agent.noise=pink", "agent.noise must be one of ou, gaussian"),
        ("--agent=sac --agent.batch_size=0", "agent.batch_size must be at least 1"),
        ("--agent=sac --agent.temperatur=1", "Did you mean --agent.temperature"),
    ],
)
def test_what_does_not_go_with_the_agent_is_refused_by_name(refused, arguments, said):
    assert re.search(said, refused("train", *arguments.split()))


def test_the_same_holds_for_files_and_for_python(tiny_run, tmp_path):
    (tmp_path / "mine.json").write_text('{"agent": {"shift": 2}}')
    with pytest.raises(UserError, match=r"agent\.shift is a setting of"):
        make_config({"agent": "sac"}, tmp_path / "mine.json")
    with pytest.raises(UserError, match="cannot change agent from 'drqv2' to 'sac'"):
        make_config({"agent": "sac", "run_dir": tiny_run})
    for change in ({"agent": "drq"}, {"observation": "state"}):
        with pytest.raises(UserError, match="has every setting for"):
            make_config(change, tiny_run / "config.json")


def test_a_config_from_before_there_were_states_is_for_pixels():
    stored = DATA / "run_v1/config.json"
    config = make_config({"seed": 7}, stored)
    assert (config.observation, config.exploration, config.first_updates) == ("pixels", "none", 1)
    with pytest.raises(UserError, match="has every setting for observation pixels"):
        make_config({"observation": "state"}, stored)


def test_a_runs_config_serves_for_an_ablation_without_re3(tmp_path):
    config = make_config({"agent": "sac", "exploration": "re3", "re3.beta": 1})
    write_config(tmp_path / "config.json", config, {"device": "cpu"})
    assert make_config({"exploration": "none"}, tmp_path / "config.json").exploration == "none"


def test_changed_settings_that_the_run_ignores_are_named():
    settings = {"preset": "quick", "env.frame_stack": 5, "agent.shift": 3, "seed": 4}
    assert idle_settings(make_config(settings)) == {}
    from_states = make_config(settings | {"observation": "state"})
    assert idle_settings(from_states) == dict.fromkeys(
        ["env.frame_stack", "agent.shift"], "--observation=pixels"
    )
    ddpg = {"agent": "ddpg", "agent.noise_reversion": 0.9}
    assert idle_settings(make_config(ddpg)) == {}
    gaussian = make_config(ddpg | {"agent.noise": "gaussian"})
    assert idle_settings(gaussian) == {"agent.noise_reversion": "--agent.noise=ou"}


def test_help_names_the_agents_and_what_the_chosen_one_can_see(drqv2):
    text = " ".join(drqv2("train", "--agent=ddpg", "--help")[1].split())
    assert f"One of {', '.join(AGENTS)}." in text and {"drqv2", "td3_bc"} <= AGENTS.keys()
    assert "pixels, state" not in text


def test_a_state_is_the_tasks_own_observation_in_its_own_order():
    env = make_environment("walker_walk", EnvConfig(), "gl", "state")
    bare = control.DmControl("walker_walk", "gl")
    bare.seed(3)
    parts = bare.reset().observation
    wanted = np.float32([*parts["orientations"], parts["height"], *parts["velocity"]])
    np.testing.assert_array_equal(env.reset_with_seed(3).observation["state"], wanted, strict=True)


@pytest.mark.full
def test_every_task_gives_its_state_with_no_renderer(monkeypatch):
    names = tasks.all_tasks()
    monkeypatch.setattr(control.DmControl, "_renderer", None)
    monkeypatch.setattr("dm_control._render.Renderer", None)
    for task in names:
        env = make_environment(task, EnvConfig(), "gl", "state")
        env.reset_with_seed(0)
        state = env.step(np.zeros(env.spec.action_size)).observation["state"]
        assert state.shape == env.spec.observation["state"].shape and np.isfinite(state).all(), task
        env.close()


@pytest.mark.slow
@pytest.mark.gl
def test_a_renderer_that_starts_late_draws_each_episodes_terrain():
    early, late = (make_environment("quadruped_escape", EnvConfig(), "gl", "state") for _ in "12")
    early.render(48)
    for seed in (1, 2):
        for env in (early, late):
            env.reset_with_seed(seed)
        np.testing.assert_array_equal(early.render(48), late.render(48))


@pytest.mark.full
def test_states_need_no_gl(tmp_path):
    command = [*DRQV2, "train", *SHORT, "--agent=td3", "--task=cup_catch", f"--run_dir={tmp_path}"]
    done = subprocess.run(command, env=os.environ | {"MUJOCO_GL": "off"}, capture_output=True)
    assert done.returncode == 0 and b"Warning" not in done.stderr, done.stderr
    assert len(table(tmp_path, "eval")) == 2
    command += ["--frames=2000", "--video_size=64", "--renderer=gl"]
    done = subprocess.run(command, env=os.environ | {"MUJOCO_GL": "off"}, capture_output=True)
    assert done.returncode == 1 and done.stderr.startswith(b"Error: OpenGL is not available")


@pytest.mark.full
def test_a_renderer_starts_only_for_a_video(drqv2, refused, tmp_path, monkeypatch):
    started, draw = [], control.DmControl.render
    monkeypatch.setattr(control.DmControl, "render", lambda *x: started.append(x[1]) or draw(*x))
    run = f"--run_dir={tmp_path}"
    assert drqv2("train", *SHORT, "--observation=state", run)[0] == drqv2("evaluate", run)[0] == 0
    info = json.loads(drqv2("dataset", "info", tmp_path, "--json")[1])
    assert info["observation"] == {"state": {"shape": [5], "dtype": "float32"}} and not started
    assert "--agent_view" in refused("video", run, f"--output={tmp_path}/a.gif", "--agent_view")
    assert drqv2("train", run, "--frames=1300", "--video_size=16")[0] == 0
    assert set(started) == {16} and len(list(tmp_path.glob("videos/*.mp4"))) == 1


@pytest.mark.full
def test_reconstructions_go_to_files_and_to_tensorboard(drqv2, tmp_path):
    command = flags(own("sac_ae", TINY) | {"agent": "sac_ae", "run_dir": tmp_path})
    assert drqv2("train", *command)[0] == 0
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    images = events.Images("images/pixels_reconstruction")
    assert [image.step for image in images] == [0, 200, 400]
    png = (tmp_path / "images/pixels_reconstruction-0000000400.png").read_bytes()
    assert png == images[-1].encoded_image_string
    picture = imageio.imread(png)
    assert picture.shape == (32, 8 * 16, 3) and len(set(picture[0, :, 0])) > 3


@pytest.mark.parametrize("count", [1, 5, 16, 1000])
def test_glimpses_are_spread_over_all_that_was_seen(count):
    glimpses = Glimpses()
    for number in range(count):
        glimpses.offer(lambda number=number: {"x": np.array([[number]])})
    np.testing.assert_allclose(
        glimpses.batch()["x"][:, 0], np.arange(8) * count / 8, atol=max(1, count / 8)
    )


def test_presets_know_every_task_of_dm_control_and_no_other():
    for task in (*tasks.all_tasks(), "Pendulum-v1", "own_environment:Reach", ""):
        assert bool(domain_of(task)) == tasks.is_dm_control(task), task
    for task in ("humanoid_run", "humanoid_CMU_run"):
        assert not make_config({"agent": "tdmpc2", "task": task}).agent.episodic


def test_drqv2s_quick_depends_on_the_task():
    def quick(task):
        config = make_config({"preset": "quick", "task": task})
        return config.frames // config.env.action_repeat, config.agent.motion_gain

    assert quick("walker_walk") == quick("humanoid_CMU_run") == (75_000, 4)
    assert quick("reacher_hard") == (75_000, 2)
    assert quick("Pendulum-v1") == quick("ball_in_cup_catch") == (23_750, 6)
