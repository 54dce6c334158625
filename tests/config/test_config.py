import json
import os

import pytest

import drqv2 as package
from drqv2.config.paper_tasks import PAPER_TASKS
from tests.support.runs import TINY, contents, flags


def values(**settings):
    return {setting.name: setting.value for setting in package.make_config(settings).walk()}


def test_the_default_is_the_paper():
    assert {
        "preset": "paper",
        "renderer": "gl",
        "seed_frames": 4000,
        "updates_per_step": 0.5,
        "eval_every": 10_000,
        "eval_episodes": 10,
        "env.action_repeat": 2,
        "env.frame_stack": 3,
        "env.image_size": 84,
        "agent.discount": 0.99,
        "agent.target_rate": 0.01,
        "agent.shift": 4,
        "agent.noise_start": 1.0,
        "agent.noise_end": 0.1,
        "agent.noise_clip": 0.3,
        "agent.channels": 32,
        "agent.hidden_size": 1024,
        "agent.reward_per_frame": False,
        "agent.motion_gain": 0,
        "agent.head_layer_norm": False,
        "agent.saturation_penalty": 0,
    }.items() <= values().items()


@pytest.mark.parametrize("task", sorted(PAPER_TASKS))
def test_each_task_has_its_published_settings(task):
    easy = "cartpole_balance cartpole_balance_sparse cartpole_swingup cup_catch finger_spin "
    easy += "hopper_stand pendulum_swingup walker_stand walker_walk"
    humanoid, walker = task.startswith("humanoid"), task.startswith("walker")
    frames, noise = (1.1e6, 1e5) if task in easy.split() else (3.1e6, 5e5)
    assert len(PAPER_TASKS) == 24
    assert {
        "frames": 30.1e6 if humanoid else frames,
        "replay.capacity": 1e5 if task == "quadruped_run" else 1e6,
        "agent.noise_steps": 2e6 if humanoid else noise,
        "agent.learning_rate": 8e-5 if humanoid else 1e-4,
        "agent.trunk_size": 100 if humanoid else 50,
        "agent.n_step": 1 if walker else 3,
        "agent.batch_size": 512 if walker else 256,
    }.items() <= values(task=task).items()


def test_dm_controls_names_get_the_same_preset():
    assert values(task="ball_in_cup_catch") == values(task="cup_catch")
    assert values(task="reach_duplo_vision") == values(task="reach_duplo")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_later_wins_preset_then_file_then_settings(tmp_path, encoding):
    file = tmp_path / "mine.json"
    text = {"task": "walker_walk", "frames": 2e5, "seed": 5, "agent": {"batch_size": 100}}
    file.write_text(json.dumps(text), encoding)
    config = package.make_config({"seed": 6}, file)
    assert (config.agent.n_step, config.agent.batch_size, config.seed) == (1, 100, 6)
    assert repr(config.frames) == "200000"


def test_a_runs_config_file_gives_the_same_config(tiny_run):
    assert package.make_config(file=tiny_run / "config.json") == package.make_config(TINY)
    for other in ({"task": "humanoid_run"}, {"preset": "quick"}):
        with pytest.raises(package.UserError, match="would override"):
            package.make_config(other, tiny_run / "config.json")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--task=cheeta_run", "Did you mean cheetah_run"),
        ("--task=Walker-Walk", "Did you mean walker_walk"),
        ("--task=zzz", "drqv2 doctor --tasks"),
        ("--agent=drq2", "Did you mean drqv2"),
        ("--preset=slow", "one of paper, quick, fast"),
        ("--agent.learnig_rate=1", "Did you mean --agent.learning_rate"),
        ("--lr=1e-3", "Did you mean --agent.learning_rate"),
        ("--agent=ddpg --agent.actor_lr=1e-3", "Did you mean --agent.actor_learning_rate"),
        ("--deterministic=maybe", "--deterministic=maybe: it must be true or false."),
        ("--agent.learning_rate=nan", "agent.learning_rate must be a finite number"),
        ("--agent.learning_rate=0", "must be above 0"),
        ("--agent.discount=1.5", "must be at most 1"),
        ("--agent.learning_rate=1e30", "at most 1, not 1e+30"),
        ("--frames=-5", "frames must be at least 1"),
        ("--frames=1e30", "frames must be at most"),
        ("--frames=5000.5", "frames must be a whole number"),
        ("--frames=many", "frames must be a whole number"),
        ("--frames", "Missing value"),
        ("cheetah_run", "Unexpected argument 'cheetah_run'"),
        ("--frames=100", "less than seed_frames"),
        ("--replay.prefetch_depth=99", "more than replay.lag"),
        ("--task=dog_run --renderer=warp", "does not support dog_run"),
        ("--task=counting --seed_frames=2", "--seed_frames to at least 3"),
        ("--task=counting --replay.capacity=2", "--replay.capacity to at least 3"),
        ("--task=counting --env.image_size=10", "too small for the encoder"),
        ("--task=counting --agent.shift=50", "Lower agent.shift"),
        ("--preset=quick --env.camera=side", "Unknown camera 'side'"),
        ("--config=absent.json", "Cannot read absent.json"),
    ],
)
def test_mistakes_get_a_short_error_and_leave_nothing(
    arguments, message, refused, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert message in refused("train", *arguments.split())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"agent": {"batchsize": 1}}', "Did you mean agent.batch_size"),
        ('{"agent": {"learning_rate": NaN}}', "finite"),
        ('{"agent": "sac2"}', "Unknown agent"),
        ('{"seed": true}', "seed must be a whole number"),
        ('{"seed": null}', "seed must be a whole number"),
        ('{"run_dir": 5}', "run_dir must be text"),
        ('{"task": ["a"]}', "task must be text"),
        ('{"seed": 1, "seed": 2}', "sets 'seed' twice"),
        ('{"agent.shift": 1, "agent": {"shift": 2}}', "agent.shift is set twice"),
        ("seed: 1", "line 1 column 1"),
        ("[1]", "not an object"),
        pytest.param("[" * 100_000, "recursion", id="deep"),
        pytest.param(" " * 2**21, "larger than 1 MB", id="large"),
    ],
)
def test_mistakes_in_a_file(text, message, refused, tmp_path):
    (tmp_path / "mine.json").write_text(text)
    assert message in refused("train", f"--config={tmp_path}/mine.json")


def test_a_pipe_serves_as_the_file(refused):
    reader, writer = os.pipe()
    os.write(writer, b'{"frames": 7}')
    os.close(writer)
    assert "frames (7) is less than" in refused("train", f"--config=/dev/fd/{reader}")
    os.close(reader)


def test_folders_that_cannot_take_a_run_are_left_untouched(refused, tmp_path):
    for name, file, text in (
        ("notes", "thesis.tex", "mine"),
        ("other", "config.json", '{"seed": 1}'),
        ("newer", "config.json", '{"format_version": 2, "provenance": {"a": 1}}'),
    ):
        (tmp_path / name).mkdir()
        (tmp_path / name / file).write_text(text)
    before = contents(tmp_path)
    for folder, message in (
        ("notes", "is not a run, and not empty"),
        ("other", "is not a run"),
        ("newer", "Upgrade drqv2"),
        ("notes/thesis.tex", "Cannot write a run"),
        ("notes/thesis.tex/run", "Cannot write a run"),
    ):
        assert message in refused("train", *flags(TINY), f"--run_dir={tmp_path / folder}")
    assert contents(tmp_path) == before
