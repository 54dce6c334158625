"""The parts of a run with actors that need no Ray."""

import contextlib
import pickle
import sys

import jax
import numpy as np
import pytest

import drqv2
from drqv2.agents.registry import make_agent
from drqv2.errors import TaskError
from drqv2.modes.actors import shipping
from drqv2.modes.actors.actor import Actor
from drqv2.modes.actors.messages import Order, Recipe, Rollout, decode
from drqv2.modes.actors.traffic import Traffic
from drqv2.scripts.profile_fps import describe_actors
from tests.support.processes import free_port
from tests.support.runs import TINY, flags

ACTORS = TINY | {"distributed.actors": 2}


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"distributed.actors": 0, "distributed.address": "auto"}, "Add --distributed.actors"),
        ({"distributed.actors": 0, "distributed.send_every": 2}, "Add --distributed.actors"),
        ({"actors": 2}, "Did you mean --distributed.actors?"),
        ({"distributed.actors": 2000}, "at most 1024"),
        ({"distributed.address": "ray://127.0.0.1:10001"}, "HOST:PORT or auto"),
        ({"distributed.address": "127.0.0.1"}, "HOST:PORT or auto"),
        ({"eval_in_training_env": True}, "cannot reach the environments of actors"),
        ({"env.replay_on_resume": True}, "cannot reach the environments of actors"),
        ({"task": "__main__:make"}, "module of its own"),
        ({"distributed.actors": 8}, "--seed_frames to at least 48"),
    ],
)
def test_settings_that_cannot_work_are_refused(changes, said, refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)  # So that a lapse here starts none.
    assert said in refused("train", *flags(ACTORS | changes))


def test_a_closed_port_a_long_folder_and_a_missing_extra_are_named(refused, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    address = f"127.0.0.1:{free_port()}"
    error = refused("train", *flags(ACTORS), f"--distributed.address={address}")
    assert f"Nothing answers at {address}" in error
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path / "missing"))
    assert "RAY_TMPDIR is too long" in refused("train", *flags(ACTORS))
    monkeypatch.setitem(sys.modules, "ray", None)
    assert 'pip install -e ".[ray]"' in refused("train", *flags(ACTORS))
    assert not list(tmp_path.iterdir())


def collected(changes, number=0, step=0, first_episode=0, base=ACTORS):
    """An actor's first rollout."""
    config = drqv2.make_config(base | changes)
    recipe = Recipe(number, {s.name: s.value for s in config.walk()}, [first_episode], {})
    with contextlib.closing(Actor()) as actor:
        agent = make_agent(config, decode(actor.start(pickle.dumps(recipe))).spec)
        leaves = jax.tree.leaves(agent.policy_params(agent.init(jax.random.PRNGKey(0))))
        params = pickle.dumps(jax.device_get(leaves))
        return decode(actor.collect(pickle.dumps(Order(step, 0)), lambda: params))


@pytest.mark.slow
@pytest.mark.parametrize("step", [0, 1000])
def test_no_two_actors_share_their_episodes_or_their_noise(step):
    def start(**options):
        reset, (stream, action, *_) = collected({}, step=step, **options).rounds[0].rows[:2]
        return stream, tuple(reset[2].observation["pixels"][0, 0]), tuple(action)

    first, again, second, later = start(), start(), start(number=1), start(first_episode=1)
    assert first == again and all(np.array(first, object) != np.array(second, object))
    assert later[1] != first[1]


@pytest.mark.slow
def test_what_would_stop_a_local_run_is_fatal_and_a_users_exception_is_not():
    robot = {"task": "tests.support.custom_tasks:Robot", "env.action_repeat": 8}
    failure = collected(robot | {"env.arguments.fault": "reward"})
    assert failure.fatal is TaskError and "reward" in failure.cause
    failure = collected(robot | {"env.arguments.fault": "file"})
    assert failure.fatal is None and "custom_tasks.py" in failure.cause


@pytest.mark.slow
def test_an_actor_sends_what_its_agent_records():
    settings = {k: v for k, v in ACTORS.items() if not k.startswith("agent.")}
    rounds = collected({"agent": "tests.support.listeners:Listener"}, step=99, base=settings).rounds
    steps = [row for each in rounds for row in each.rows if row[1] is not None]
    assert len(steps) > 1
    for _, action, _, extras in steps:
        assert extras["chosen"] and np.array_equal(extras["action"], action)


def test_the_figures_of_a_lap_as_worked_out_by_hand():
    traffic = Traffic(frames_per_round=6)
    traffic.note_rollout(Rollout([None] * 5, 0, 4.0, {"physics": 1.0, "waiting_for_learner": 3.0}))
    for lag in (10, 20):
        traffic.note_lag(lag)
    lap = traffic.lap(2.5, {"waiting_for_actors": 0.625, "evaluating": 0.375}, actors=2)
    assert lap.figures == {
        "learner_fps": 8,
        "actors_fps": 60,
        "learner_waiting": 0.25,
        "actors_waiting": 0.75,
        "policy_lag": 15,
    }
    text = describe_actors(lap.figures | {"actor_stages": lap.stages})
    assert "could take 8.0 FPS, and waits 25%" in text and "physics 25%" in text
    assert (
        traffic.lap(1.0, {"waiting_for_actors": 0, "evaluating": 0}, 2).figures["actors_fps"]
        is None
    )


def shipped(tmp_path, monkeypatch, task, files):
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("# code\n")
    (tmp_path / "work").mkdir(exist_ok=True)
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.syspath_prepend(tmp_path / "library")
    target = tmp_path / "sent"
    found = shipping.copy_user_code(drqv2.Config(task=task), target)
    names = {str(path.relative_to(target)) for path in target.rglob("*") if path.is_file()}
    assert found == bool(names)
    return names


def test_the_working_folder_is_sent_without_runs_data_or_hidden_files(tmp_path, monkeypatch):
    code = {"rig/__init__.py", "rig/arm.py", "helpers.py", "assets/arm.xml", "config.json"}
    rest = {".env", ".git/HEAD", "data/store.json", "venv/pyvenv.cfg", "venv/lib/big.py"}
    rest |= {"runs/a/config.json", "runs/a/train.csv", "runs/a/checkpoints/state.npz"}
    files = [f"work/{name}" for name in code | rest]
    assert shipped(tmp_path, monkeypatch, "rig.arm:make", files) == code


@pytest.mark.parametrize(
    ("task", "sent"),
    [
        ("lone:make", {"lone.py", "kit/__init__.py", "kit/arm.xml"}),
        ("kit:make", {"kit/__init__.py", "kit/arm.xml"}),
        ("gymnasium.envs:make", set()),
        ("cheetah_run", set()),
    ],
)
def test_from_elsewhere_a_modules_folder_or_a_package(task, sent, tmp_path, monkeypatch):
    files = ["work/notes.txt", "library/lone.py", "library/kit/__init__.py", "library/kit/arm.xml"]
    assert shipped(tmp_path, monkeypatch, task, files) == sent


def test_a_folder_that_is_too_large_is_refused_before_it_is_copied(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    with (tmp_path / "work/scan.bin").open("wb") as file:
        file.truncate(10**9)
    with pytest.raises(drqv2.UserError, match=r"passes 100 MB .* at scan\.bin"):
        shipped(tmp_path, monkeypatch, "bulky:make", ["work/bulky.py"])
    assert not (tmp_path / "sent").exists()
