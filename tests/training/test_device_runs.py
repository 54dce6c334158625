"""Runs with --simulator=device."""

import contextlib
import signal
import subprocess
import time

import jax
import numpy as np
import pytest

import drqv2
from drqv2.agents.registry import AGENTS
from drqv2.envs.device.own import Functions
from drqv2.launch.assembly import bare_loop
from drqv2.modes.device import source
from drqv2.modes.device.mode import OnDevice
from drqv2.modes.device.source import DeviceWorlds
from drqv2.replay.store.chunk import FIRST, LAST
from drqv2.replay.store.reading import Store
from examples.jax_environment import Reach
from tests.support.agents import RUNS_ON_THE_DEVICE
from tests.support.runs import (
    DRQV2,
    TINY,
    assert_same_run,
    final_state,
    flags,
    frames_of,
    signal_at,
    table,
    train_on_states,
    wait_for_checkpoint,
)

ON_DEVICE = {name: x for name, x in TINY.items() if not name.startswith(("replay.", "env.im"))} | {
    "task": "tests.support.jax_tasks:Counting",
    "env.arguments": {"pixels": True, "breaks": True},
    "simulator": "device",
    "num_envs": 5,
    "stagger_frames": 6,
    "replay.capacity": 60,
}


def train(folder, changes=None):
    return drqv2.train(drqv2.make_config(ON_DEVICE | {"run_dir": folder} | (changes or {})))


def stored(folder):
    with contextlib.closing(Store(folder / "replay")) as store:
        rows = np.arange(store.rows.start, store.rows.stop)
        names = "kind", "stream", "action", "reward", "discount"
        columns = {name: store.rows.get(name, rows) for name in names}
        return columns | {
            name: store.observations(name, rows) for name in store.manifest.observation
        }


@pytest.mark.slow
def test_the_store_and_the_logs_hold_what_the_worlds_did(tmp_path, drqv2):
    whole = train(tmp_path, {"video_size": 32, "replay.capacity": 1000})
    rows, episodes, broken = stored(whole), [], 0
    ticks = len(rows["stream"]) // 5 - 1
    assert rows["stream"].tolist() == list(range(5)) * (ticks + 1)
    np.testing.assert_array_equal(rows["pixels"][:, 3, 3, :2], rows["state"][:, :2] * [16, 256])
    for world in range(5):
        own = {name: x[world::5] for name, x in rows.items()}
        starts = np.flatnonzero(own["kind"] == FIRST)
        for number, (first, stop) in enumerate(zip(starts, [*starts[1:], None], strict=True)):
            episode = {name: x[first:stop] for name, x in own.items()}
            counts, tags = np.int64(episode["state"][:, :2] * [16, 256]).T
            length = max(tags[0] % 7, 1) if tags[0] % 2 else 9
            assert counts.tolist() == [min(2 * i, length) for i in range(len(counts))]
            assert (tags == tags[0]).all() and episode["reward"].sum() == sum(range(counts[-1] + 1))
            np.testing.assert_allclose(episode["state"][1:, 2:], episode["action"][1:], atol=1e-6)
            ended = counts[-1] == length
            assert (episode["kind"][-1] == LAST) == ended
            assert episode["discount"][-1] == 1 - (ended and tags[0] % 2)
            is_cut = number == 0 and world and len(counts) - 1 == np.ceil(world * 0.6)
            if failed := bool(stop and not ended and not is_cut):
                assert tags[0] % 10 == 4 and counts[-1] == 2
            broken += failed
            episodes += [(world, float(episode["reward"].sum()))] * bool(ended or failed)
    logged = [(int(row["env"]), float(row["episode_reward"])) for row in table(whole, "train")]
    assert sorted(logged) == sorted(episodes)
    last = table(whole, "metrics")[-1]
    assert int(last["physics_errors"]) == broken > 0
    assert int(last["updates"]) == (5 * (ticks - 1) - 20) // 2 + 1
    assert int(last["step"]) == (rows["kind"] != FIRST).sum()
    assert [int(row["frame"]) // 10 for row in table(whole, "eval")] == [0, 20, 40]
    assert len(list(whole.glob("videos/*.mp4"))) == 3
    assert drqv2("dataset", "verify", whole)[0] == 0
    assert drqv2("evaluate", f"--run_dir={whole}", "--episodes=2")[0] == 0


@pytest.mark.slow
def test_a_run_that_is_stopped_and_then_made_longer_is_the_same_run(tmp_path, monkeypatch):
    whole, tmp_path = train(tmp_path / "whole"), tmp_path / "parts"
    with monkeypatch.context() as patch, pytest.raises(drqv2.Preempted):
        signal_at(patch, 60)
        train(tmp_path, {"frames": 80})  # So its ring is smaller.
    with monkeypatch.context() as patch, pytest.raises(drqv2.Preempted):
        signal_at(patch, 240)
        train(tmp_path)
    begin, calls = DeviceWorlds.begin, []
    monkeypatch.setattr(DeviceWorlds, "begin", lambda self: calls.append(self.frame) or begin(self))
    assert_same_run(train(tmp_path), whole)
    assert calls[0] // 10 == 24 and len(calls) < 12  # A few for each log, and not one a tick.
    held = (
        jax.tree.map(lambda x: x[-75:], stored(run)) for run in (tmp_path, whole)
    )  # The ring's.
    jax.tree.map(np.testing.assert_array_equal, *held)


@pytest.mark.full
@pytest.mark.parametrize("agent", RUNS_ON_THE_DEVICE)
def test_every_online_agent_learns_there_and_resumes_exactly(agent, tmp_path, monkeypatch):
    settings = {k: x for k, x in ON_DEVICE.items() if not k.startswith("agent.")}
    settings |= {"agent": agent, "preset": "quick", "observation": AGENTS[agent].observes[-1]}
    settings |= {"agent.batch_size": 8, "agent.hidden_size": 8, "first_updates": 3}
    settings |= {"exploration": "re3", "env.normalize": "running"} if agent == "sac" else {}
    settings |= {"agent.prioritized_replay": True} if agent == "td3" else {}
    runs = [drqv2.make_config(settings | {"run_dir": tmp_path / name}) for name in "ab"]
    with monkeypatch.context() as patch, pytest.raises(drqv2.Preempted):
        signal_at(patch, 240)
        drqv2.train(runs[0])
    before = final_state(tmp_path / "a")
    assert_same_run(*map(drqv2.train, runs))
    after = final_state(tmp_path / "a")
    assert any((after[k] != before[k]).any() for k in after if "/actor/" in k or "/model/" in k)


@pytest.mark.full
def test_a_killed_run_of_a_walker_from_pixels_resumes_exactly(tmp_path):
    settings = {name: x for name, x in ON_DEVICE.items() if name != "env.arguments"}
    settings |= {"task": "walker_walk", "env.image_size": 16, "eval_max_frames": 20, "frames": 1500}
    command = [*DRQV2, "train", *flags(settings)]
    with subprocess.Popen([*command, f"--run_dir={tmp_path / 'a'}"]) as process:
        try:
            wait_for_checkpoint(process, tmp_path / "a", 400)
        finally:
            process.send_signal(signal.SIGKILL)
    assert frames_of(tmp_path / "a", "state")[-1] < 1500
    for name in "ab":
        subprocess.run([*command, f"--run_dir={tmp_path / name}"], check=True)
    assert_same_run(tmp_path / "a", tmp_path / "b")


@pytest.mark.parametrize(
    ("stagger", "frames", "said"),
    [(0, 10**6, "start together"), (1000, 192_000, "only 3,000 frames"), (1000, 256_000, "")],
)
def test_many_worlds_that_may_not_learn_are_warned_of(stagger, frames, said):
    config = drqv2.make_config({"num_envs": 64, "stagger_frames": stagger, "frames": frames})
    warnings = OnDevice(config, contextlib.ExitStack(), None).doubts()
    assert [said in warning for warning in warnings] == [True] * bool(said)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--task=quadruped_walk", "or one of: acrobot_swingup, "),
        ("--task=Pendulum-v1", "cannot run on the device"),
        ("--task=tests.support.probes:Probe --env.arguments.diary={0}", "is not written in JAX"),
        ("--num_envs=4097", "4096"),
        ("--num_envs=129 --simulator=host", "at most 128 on the host"),
        ("--distributed.actors=2", "does not go with --simulator=device"),
        ("--renderer=gl", "Warp draws the images"),
        ("--replay.location=disk", "does not go with --simulator=device"),
        ('--task={1} --env.arguments.info=["first_obs"]', "resets itself"),
        ("--task={1} --observation=state --video_size=8", "has no image to film"),
        ("--task=cheetah_run --frames=2000000000 --replay.capacity=1000000000", "Lower --replay.c"),
    ],
)
def test_what_cannot_run_there_is_refused_before_a_folder_is_made(words, said, refused, tmp_path):
    words = words.format(tmp_path, ON_DEVICE["task"]).split()
    error = refused("train", "--simulator=device", *words, f"--run_dir={tmp_path / 'run'}")
    assert said in error and not (tmp_path / "run").exists()


@pytest.mark.slow
def test_resets_are_no_frames_and_the_worlds_are_staggered_unasked(tmp_path):
    changes = {"simulator": "device", "num_envs": 4, "eval_episodes": 0}
    run = train_on_states(tmp_path, "tests.support.jax_tasks:Chase", changes)
    kinds = stored(run)["kind"]
    assert 120 <= int(table(run, "metrics")[-1]["frame"]) == (kinds != FIRST).sum() < 124
    seconds = [np.flatnonzero(column == FIRST)[1] for column in kinds.reshape(-1, 4).T]
    assert seconds[1] == 4 and len(set(seconds)) > 2  # A quarter of 12 steps, and the first reset.
    assert drqv2.make_config({"simulator": "device"}).stagger_frames == 1000


def test_a_tasks_own_action_repeat_is_not_ignored(refused, tmp_path):
    words = (
        "train",
        "--task=tests.support.jax_tasks:Repeating",
        "--agent=sac",
        f"--run_dir={tmp_path}",
    )
    for simulator in ("host", "device"):
        assert "Give --env.action_repeat=4" in refused(*words, f"--simulator={simulator}")


@pytest.mark.full
@pytest.mark.parametrize("first_updates", [1, 2, 7])
def test_a_cards_program_for_steady_ticks_gives_the_same_run(first_updates, tmp_path, monkeypatch):
    settings = {"updates_per_step": 0.4, "first_updates": first_updates}
    usual, evenly, used = train(tmp_path / "usual", settings), DeviceWorlds._evenly, []
    monkeypatch.setattr(source, "steady_updates", lambda config: 2)
    monkeypatch.setattr(DeviceWorlds, "_evenly", lambda *x: used.append(evenly(*x)) or used[-1])
    steady = train(tmp_path / "steady", settings)
    ticks = [each for each, planned in used for _ in range(planned.count)]
    assert ticks.count(None) == 4 + (first_updates != 2) and ticks[5:] == [2] * len(ticks[5:])
    for name, array in final_state(usual).items():
        np.testing.assert_allclose(final_state(steady)[name], array, 1e-3, 2e-5, err_msg=name)
    jax.tree.map(np.testing.assert_array_equal, *(stored(x)["kind"][-60:] for x in (usual, steady)))


@pytest.mark.slow
def test_rows_are_stored_while_the_call_of_the_loop_holds_its_thread(tmp_path):
    with bare_loop(drqv2.make_config(ON_DEVICE), tmp_path) as loop:
        store, run = loop.replay._store, loop.source._runs[None]

        def as_on_a_card(*inputs):
            deadline = time.monotonic() + 30
            while store.rows.stop < rows_before and time.monotonic() < deadline:
                time.sleep(0.01)
            held.append(store.rows.stop)
            return run(*inputs)

        loop.tick()
        rows_before, held = 5 * (loop.source._tick + 1), []
        loop.source._runs[None] = as_on_a_card
        loop.tick()
    assert held == [rows_before] and rows_before > 50


def test_a_users_physics_multiplies_in_full_precision():
    class Turning(Reach):
        def step(self, state, action):
            return super().step(state, jax.numpy.eye(2) @ action)

    functions = Functions(Turning())
    state = functions.reset(jax.random.PRNGKey(0))
    assert "HIGHEST" in jax.jit(functions.advance).lower(state, np.ones(2, "f")).as_text()


@pytest.mark.parametrize(("rate", "each"), [(0.2, None), (0.5, None), (0.4, 2), (8, 40)])
def test_a_card_gets_that_program_for_a_whole_number_of_updates_above_one(rate, each, monkeypatch):
    config = drqv2.make_config(ON_DEVICE | {"updates_per_step": rate})
    assert source.steady_updates(config) is None
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert source.steady_updates(config) == each
