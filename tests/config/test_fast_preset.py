import json

import numpy as np
import pytest

import drqv2 as package
from drqv2.agents.registry import AGENTS
from drqv2.launch.presets import FAST, FAST_PIXELS
from drqv2.replay.store.chunk import FIRST
from drqv2.replay.store.reading import Store
from tests.support import runs
from tests.support.agents import RUNS_ON_THE_DEVICE
from tests.support.runs import TINY, flags, signal_at, table, train


def values_of(**settings):
    return {each.name: each.value for each in package.make_config(settings).walk()}


@pytest.mark.parametrize("agent", [*AGENTS, "examples.auxiliary_loss:InverseDrQV2"])
def test_fast_is_each_agents_paper_with_its_own_few_settings(agent):
    paper, fast = (values_of(agent=agent, task="walker_walk", preset=p) for p in ("paper", "fast"))
    changes = FAST | (FAST_PIXELS if paper["observation"] == "pixels" else {})
    assert fast == paper | changes | {"preset": "fast"}


@pytest.mark.parametrize("agent", RUNS_ON_THE_DEVICE)
def test_on_the_device_fast_spreads_the_papers_updates_over_more_frames(agent):
    paper, fast = (values_of(agent=agent, simulator="device", preset=p) for p in ("paper", "fast"))
    assert (fast["num_envs"], fast["frames"]) == (64, 4 * paper["frames"])
    assert fast["updates_per_step"] * 4 == paper["updates_per_step"]
    assert fast.get("agent.noise_steps", 0) == 4 * paper.get("agent.noise_steps", 0)


def test_fast_leaves_out_what_would_stop_a_run_or_do_nothing():
    own = values_of(
        preset="fast", task="tests.support.custom_tasks:Robot", eval_in_training_env=True
    )
    assert (own["eval_mode"], own["env.shadow_size"], own["num_envs"]) == ("auto", 0, 16)


@pytest.mark.full
def test_a_fast_run_prints_what_it_changed(drqv2, tmp_path):
    small = TINY | {"preset": "fast", "num_envs": 1, "frames": 60, "eval_episodes": 0}
    status, _, err = drqv2("train", *flags(small), f"--run_dir={tmp_path}")
    assert status == 0 and "fast differs from paper in " in err and "num_envs" not in err
    assert "agent.precision=bfloat16 (from float32)" in err and "eval_every" not in err
    assert json.loads((tmp_path / "config.json").read_text())["preset"] == "fast"


@pytest.mark.slow
def test_episodes_too_short_to_stagger_are_warned_of(tmp_path, capfd):
    short = {"task": "tests.support.custom_tasks:Aim", "env.action_repeat": 1, "agent.n_step": 1}
    train(tmp_path, short | {"num_envs": 2, "stagger_frames": 9, "frames": 40, "eval_episodes": 0})
    assert capfd.readouterr().err.count("ended before --stagger_frames could cut it") == 1


@pytest.mark.full
def test_staggered_episodes_start_apart_stay_out_of_the_log_and_resume(tmp_path, monkeypatch):
    robot = {
        "task": "tests.support.custom_tasks:Robot",
        "env.action_repeat": 1,
        "env.arguments.length": 9,
    }
    robot |= {"num_envs": 3, "stagger_frames": 9, "frames": 63, "eval_episodes": 0}
    robot |= {"env.replay_on_resume": True, "agent.shift": 1}
    whole = train(tmp_path / "whole", robot)
    rows = Store(whole / "replay").rows
    streams, kinds = (rows.get(name, np.arange(rows.stop)) for name in ("stream", "kind"))
    lengths = [np.diff(np.flatnonzero(kinds[streams == env] == FIRST)) - 1 for env in range(3)]
    assert [each.tolist() for each in lengths] == [[9, 9], [3, 9, 9], [6, 9]]
    assert [row["episode_length"] for row in table(whole, "train")] == ["9"] * 5

    with monkeypatch.context() as patch, pytest.raises(package.Preempted):
        signal_at(patch, 12)
        train(tmp_path / "parts", robot)
    runs.assert_same_weights(train(tmp_path / "parts", robot), whole)
